/* kills COUNT SEED: kills that many children at random moments, and prints what each surely held and
 * what it may have held, at the driver and in tensors. A slot's size is its own bit. */
#include "driver.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { THREADS = 3, SLOTS = 7, FREE = 0, CHANGING, HELD };
typedef struct { volatile char state[2][THREADS * SLOTS]; } Journal;
typedef struct { int8_t kind, index; } Device;
typedef void (*Report)(uint64_t, int64_t, int64_t, int64_t, Device);

static Journal *journal;
static unsigned seed;
static Report report;
static pthread_mutex_t allocator = PTHREAD_MUTEX_INITIALIZER;
static int64_t allocated;

static void tensor(int slot, int64_t change) {
    pthread_mutex_lock(&allocator);
    allocated += change;
    report((uint64_t)(slot + 1) << 32, change, allocated, allocated, (Device){1, 0});
    pthread_mutex_unlock(&allocator);
}

static void *churn(void *number) {
    unsigned chance = seed + (uintptr_t)number;
    uint64_t addresses[THREADS * SLOTS];
    start();
    for (;;) {
        int slot = (uintptr_t)number * SLOTS + rand_r(&chance) % SLOTS, layer = rand_r(&chance) % 16 != 0;
        int was_held = journal->state[layer][slot] == HELD;
        int64_t size = (int64_t)1 << slot;
        journal->state[layer][slot] = CHANGING;
        if (layer) tensor(slot, was_held ? -size : size);
        else REQUIRE((was_held ? cuMemFree_v2(addresses[slot]) : cuMemAlloc_v2(&addresses[slot], size)) == 0);
        journal->state[layer][slot] = was_held ? FREE : HELD;
    }
}

static unsigned mask(int layer, int least) {
    unsigned bits = 0;
    for (int slot = 0; slot < THREADS * SLOTS; slot++) bits |= (journal->state[layer][slot] >= least) << slot;
    return bits;
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    seed = atoi(arguments[2]);
    report = (Report)dlsym(RTLD_DEFAULT, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
    journal = mmap(NULL, sizeof *journal, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = atoi(arguments[1]); round > 0; round--) {
        memset(journal, FREE, sizeof *journal);
        int delay = rand_r(&seed) % 8000, is_early = rand_r(&seed) % 4 == 0, status;
        pid_t child = fork();
        if (child == 0) {
            pthread_t thread;
            for (uintptr_t number = 1; number < THREADS; number++) pthread_create(&thread, NULL, churn, (void *)number);
            churn(0);
        }
        /* Some are killed as they make their logs, and the rest at work, however slow the machine. */
        while (!is_early && !mask(1, HELD) && waitpid(child, &status, WNOHANG) == 0) usleep(100);
        usleep(delay);
        kill(child, SIGKILL);
        REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        printf("%d %u %u %u %u\n", child, mask(0, HELD), mask(0, CHANGING), mask(1, HELD), mask(1, CHANGING));
        fflush(stdout);
    }
}
