/* A library with the calls of a llama.cpp that takes opaque batches, or with OLD, of one too old. */
static int held, length;

int llama_batch_ext_add_token(void *batch, int sequence, int token) { return length++; }
int llama_process(void *context, int kind, void *batch) {
    int is_full = held + length > 8;
    held += is_full ? 0 : length, length = 0;
    return is_full;
}
unsigned llama_n_ctx(void *context) { return 8; }
unsigned llama_n_seq_max(void *context) { return 1; }
#ifndef OLD
void *llama_get_memory(void *context) { return &held; }
int llama_memory_seq_pos_min(void *cache, int sequence) { return held ? 0 : -1; }
int llama_memory_seq_pos_max(void *cache, int sequence) { return held - 1; }
#endif
