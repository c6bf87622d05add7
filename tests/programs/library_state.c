/* Stands in for a library that keeps device memory. Its file name says which library it is. */
#include "driver.h"

static __attribute__((noinline)) int take(size_t bytes) {
    uint64_t address;
    return -cuMemAlloc_v2(&address, bytes);
}

/* As NCCL has them: a communicator's own buffers, and those that a collective connects later. */
int create(void) { return -take(32 * MIB); }
int reduce(void) { return -take(2 * MIB); }
int gather(void) { return -take(4 * MIB); }

/* What PyTorch calls. The simulator's cuFFT and cuDNN take no memory, so these go in front. */
int cufftXtMakePlanMany(int plan, int rank, void *sizes, void *input, long input_stride,
                        long input_distance, int input_type, void *output, long output_stride,
                        long output_distance, int output_type, long batch, size_t *work_bytes) {
    return *work_bytes = 0, -take(2 * MIB);
}

int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { return *bytes = 3 * MIB, 0; }
