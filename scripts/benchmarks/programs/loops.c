/* Allocates under 30 native frames. The bits of a number choose among 1,024 ways down. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

int cuMemAlloc_v2(void **address, size_t bytes), cuMemFree_v2(void *address);

typedef void Work(void *);
#define STAY __asm__ volatile("")
#define PLAIN(name, next) \
    __attribute__((noipa)) static void name(int way, Work *work, void *it) { next(way, work, it); STAY; }
#define FORK(name, next) \
    PLAIN(name##_left, next) PLAIN(name##_right, next) \
    __attribute__((noipa)) static void name(int way, Work *work, void *it) { \
        (way & 1 ? name##_left : name##_right)(way >> 1, work, it); STAY; }
#define LEVEL(name, next) PLAIN(name##_plain, next) FORK(name, name##_plain)

static inline void bottom(int way, Work *work, void *it) { work(it); }
LEVEL(j, bottom) LEVEL(i, j) LEVEL(h, i) LEVEL(g, h) LEVEL(f, g)
LEVEL(e, f) LEVEL(d, e) LEVEL(c, d) LEVEL(b, c) LEVEL(descend, b)

static void pair(void *unused) {
    void *address;
    cuMemAlloc_v2(&address, 256);
    cuMemFree_v2(address);
    STAY;
}

void pairs(long count, int stacks) {
    for (long done = 0; done < count; done++) descend(done % stacks, pair, NULL);
}

static void *in_thread(void *count) { return pairs((long)count, 1), NULL; }

void pairs_in_threads(long count, int threads) {
    pthread_t all[threads];
    for (int at = 0; at < threads; at++) pthread_create(&all[at], NULL, in_thread, (void *)count);
    for (int at = 0; at < threads; at++) pthread_join(all[at], NULL);
}

/* Tensors, told to the library as PyTorch's allocator tells them. */

typedef struct { uint64_t address; int64_t bytes; } Tensor;
static void (*tell)(uint64_t address, int64_t change, int64_t allocated, int64_t reserved, short cuda);
int64_t allocated, peak;

static void change(void *it) {
    Tensor *tensor = it;
    allocated += tensor->bytes;
    peak = allocated > peak ? allocated : peak;
    /* A heap profiler is shown the same events through malloc, all of one size: heaptrack
       keeps a record for each pair of a size and a stack. */
    if (tell) tell(tensor->address, tensor->bytes, allocated, 0, 1);
    else if (tensor->bytes > 0) tensor->address = (uintptr_t)malloc(256);
    else free((void *)tensor->address);
    tensor->bytes = -tensor->bytes;
}

enum { LAYERS = 1000, EVENTS_A_STEP = 6 * LAYERS };

static void make(Tensor *tensor, int way) {
    *tensor = (Tensor){(uintptr_t)tensor << 8, 512 * (1 + random() % 8192)};
    descend(way, change, tensor);
}

/* Steps as of training, with sizes at random: each layer keeps a tensor until the backward pass,
   and has a temporary in each direction. Gives the bytes of one more tensor, which it leaks. */
int64_t train(long events) {
    static Tensor kept[LAYERS], temporary;
    if (getenv("GPUTRACE_DIR"))
        tell = dlsym(RTLD_DEFAULT, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
    pair(NULL);
    Tensor *leaked = malloc(sizeof *leaked);
    for (long step = 0; step * EVENTS_A_STEP < events; step++) {
        for (int layer = 0; layer < LAYERS; layer++)
            make(&temporary, layer), make(&kept[layer], layer), change(&temporary);
        if (step == events / EVENTS_A_STEP / 2) make(leaked, 1023);
        for (int layer = LAYERS; layer--;)
            make(&temporary, layer), change(&kept[layer]), change(&temporary);
    }
    return -leaked->bytes;
}
