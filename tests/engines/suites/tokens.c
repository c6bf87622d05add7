/* Invents vLLM's sampled tokens, because no kernel runs on the simulator.
 *
 * After each step vLLM copies two arrays to the host on one side stream: a 64-bit token for each
 * request, and then a 32-bit count of the tokens that each request gained. With counts of zero, no
 * request would ever finish. This preload recognises that pair of copies by their sizes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { DEVICE_TO_HOST = 2, ANY_WORD = 100 };
typedef int Copy(void *, const void *, size_t, int, void *);

int cudaMemcpyAsync(void *target, const void *source, size_t size, int direction, void *stream) {
    static __thread int64_t *tokens;
    static __thread size_t requests;
    static __thread void *side_stream;
    static Copy *copy;
    if (!copy) copy = (Copy *)dlsym(RTLD_NEXT, "cudaMemcpyAsync");
    int error = copy(target, source, size, direction, stream);
    if (error || direction != DEVICE_TO_HOST) stream = NULL;
    if (stream && stream == side_stream && size == requests * sizeof(int32_t)) {
        int32_t *counts = target;
        while (requests--) tokens[requests] = ANY_WORD, counts[requests] = 1;
    }
    tokens = target, requests = size / sizeof(int64_t), side_stream = stream;
    return error;
}
