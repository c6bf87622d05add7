/* crowd processes|threads|frames COUNT: that many at once, each of which keeps one allocation. */
#include "driver.h"
#include <pthread.h>
#include <sys/wait.h>

static pthread_barrier_t together;

static void keep(void) {
    uint64_t kept, brief;
    REQUIRE(cuMemAlloc_v2(&kept, 4096) == 0);
    REQUIRE(cuMemAlloc_v2(&brief, 512) == 0 && cuMemFree_v2(brief) == 0);
}

static void *in_thread(void *unused) {
    start();
    pthread_barrier_wait(&together);
    keep();
    pthread_barrier_wait(&together);
    return unused;
}

__attribute__((noinline)) static int descend(int frames) {
    volatile int after = 0;
    if (frames == 0) keep(); else after = descend(frames - 1);
    return after + 1;
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    int number = atoi(arguments[2]), ready[2], release[2], status;
    char byte;
    if (strcmp(arguments[1], "frames") == 0) {
        start();
        descend(number);
    } else if (strcmp(arguments[1], "threads") == 0) {
        pthread_t threads[number];
        pthread_barrier_init(&together, NULL, number);
        for (int each = 0; each < number; each++) REQUIRE(pthread_create(&threads[each], NULL, in_thread, NULL) == 0);
        for (int each = 0; each < number; each++) pthread_join(threads[each], NULL);
    } else {
        REQUIRE(pipe(ready) == 0 && pipe(release) == 0);
        for (int each = 0; each < number; each++) {
            if (fork() == 0) {
                close(release[1]);
                start();
                keep();
                close(ready[1]);
                exit(read(release[0], &byte, 1));
            }
        }
        close(ready[1]);
        REQUIRE(read(ready[0], &byte, 1) == 0);
        close(release[1]);
        while (wait(&status) > 0) REQUIRE(status == 0);
    }
}
