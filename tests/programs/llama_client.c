/* Decodes batches of the sizes in its arguments into 1,024 tokens. A zero clears the cache. */
#include <llama.h>
#include <stdlib.h>

int main(int count, char **words) {
    static llama_token tokens[512];
    llama_backend_init();
    ggml_backend_load_all();
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 1024, options.n_threads = options.n_threads_batch = 1;
    struct llama_model *model = llama_model_load_from_file(words[1], llama_model_default_params());
    struct llama_context *context = llama_init_from_model(model, options);
    for (int i = 2; i < count; i++) {
        if (atoi(words[i])) printf("%d", llama_decode(context, llama_batch_get_one(tokens, atoi(words[i]))));
        else llama_memory_clear(llama_get_memory(context), true);
    }
    llama_free(context);
}
