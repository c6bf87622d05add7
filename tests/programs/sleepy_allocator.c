/* A pluggable allocator on VMM that can sleep and wake, as vLLM's does. It holds one block. */
#include "driver.h"

int cuMemAddressReserve(uint64_t *, size_t, size_t, uint64_t, uint64_t), cuMemRelease(uint64_t);
int cuMemCreate(uint64_t *, size_t, const unsigned *, uint64_t), cuMemUnmap(uint64_t, size_t);
int cuMemMap(uint64_t, size_t, size_t, uint64_t, uint64_t);

static uint64_t address, handle;
static size_t length;

void wake(void) {
    const unsigned on_first_device[8] = {1, 0, 1, 0};
    REQUIRE(cuMemCreate(&handle, length, on_first_device, 0) == 0);
    REQUIRE(cuMemMap(address, length, 0, handle, 0) == 0);
}

void doze(void) { REQUIRE(cuMemUnmap(address, length) == 0 && cuMemRelease(handle) == 0); }

uint64_t take(size_t bytes, int device, void *stream) {
    REQUIRE(cuMemAddressReserve(&address, length = bytes, 0, 0, 0) == 0);
    return wake(), address;
}

void give_back(uint64_t block, size_t bytes, int device, void *stream) { doze(); }
