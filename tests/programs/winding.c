/* Allocates along random ways through functions with frames of every kind. A way is its size's
   digits in base 4, so a test can tell a wrong stack from the right one. */
#include "driver.h"

#include <alloca.h>
#include <link.h>
#include <pthread.h>

#define DEPTH 3
#define STEP(name, kind, room) \
    __attribute__((noipa, optimize(kind))) static void name(size_t size, int depth) { \
        volatile char *pad = room; \
        pad[0] = 0; \
        next(size, depth + 1); \
        pad[0] = 1; \
    }

static inline void next(size_t size, int depth);

/* The frames of the last two vary, so other ways end at the same stack pointer, below stale
   return addresses. */
STEP(step_0, "omit-frame-pointer", (char[8]){0})
STEP(step_1, "no-omit-frame-pointer", (char[40]){0})
STEP(step_2, "omit-frame-pointer", alloca(16 * (1 + random() % 8)))
STEP(step_3, "no-omit-frame-pointer", alloca(16 * (1 + random() % 8)))

__attribute__((always_inline)) static inline void next(size_t size, int depth) {
    static void (*const steps[])(size_t, int) = {step_0, step_1, step_2, step_3};
    uint64_t address;
    if (depth < DEPTH) steps[(size - 1) >> 2 * depth & 3](size, depth);
    else REQUIRE(cuMemAlloc_v2(&address, size) == 0);
}

static void wander(void) {
    for (int round = 0; round < 10000; round++) next(1 + random() % (1 << 2 * DEPTH), 0);
}

static pthread_barrier_t turn;

static int stay(struct dl_phdr_info *info, size_t size, void *unused) {
    pthread_barrier_wait(&turn), pthread_barrier_wait(&turn);
    return 1;
}

static void *hold_the_loaders_lock(void *unused) { return dl_iterate_phdr(stay, NULL), NULL; }

/* The third round has the stack of the first two, while another thread holds the loader's lock. */
static void pass_the_lock(void) {
    pthread_t holder;
    pthread_barrier_init(&turn, NULL, 2);
    alarm(60);
    for (volatile int round = 0; round < 3; round++) {
        if (round == 2) pthread_create(&holder, NULL, hold_the_loaders_lock, NULL), pthread_barrier_wait(&turn);
        uint64_t address;
        REQUIRE(cuMemAlloc_v2(&address, MIB) == 0 && cuMemFree_v2(address) == 0);
    }
    pthread_barrier_wait(&turn);
}

int main(int count, char **words) {
    start();
    count > 1 ? pass_the_lock() : wander();
}
