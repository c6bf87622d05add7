/* Keeps 14 MiB on the card and 1 MiB pinned, through NVIDIA's runtime. */
#include <stddef.h>
#include <unistd.h>

int cudaMalloc(void **, size_t), cudaFree(void *), cudaMallocHost(void **, size_t);
int cudaMallocManaged(void **, size_t, unsigned), cudaMallocAsync(void **, size_t, void *);

int main(void) {
    void *memory;
    int failed = cudaMalloc(&memory, 64 << 20) || cudaFree(memory);
    failed |= cudaMalloc(&memory, 8 << 20);
    failed |= cudaMallocManaged(&memory, 2 << 20, 1);
    failed |= cudaMallocAsync(&memory, 4 << 20, NULL);
    failed |= cudaMallocHost(&memory, 1 << 20);
    /* Past the runtime's exit handler, which would end the context. */
    _exit(failed);
}
