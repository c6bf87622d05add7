/* A thread allocates while its cancellation is pending. No driver call is a cancellation point. */
#include "driver.h"
#include <pthread.h>
#include <time.h>

static int has_returned;

/* Sleeping would be a cancellation point. */
static void spin_until_the_title_is_read_again(void) {
    for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 8;) continue;
}

/* Each call takes another of the library's rare paths. */
static void *work(void *unused) {
    uint64_t address, small;
    start();
    pthread_cancel(pthread_self());
    REQUIRE(cuMemAlloc_v2(&address, 512 * MIB) == 0 && cuMemFree_v2(address) == 0);
    REQUIRE(cuMemFree_v2(1) != 0);
    for (int turn = 0; turn < 2; turn++) {
        REQUIRE(cuMemAlloc_v2(&small, MIB) == 0 && cuMemFree_v2(small) == 0);
        spin_until_the_title_is_read_again();
    }
    /* The log grows. */
    for (int turn = 0; turn < 2000; turn++)
        REQUIRE(cuMemAlloc_v2(&small, MIB) == 0 && cuMemFree_v2(small) == 0);
    has_returned = cuMemAlloc_v2(&address, 512 * MIB) == 0;
    pthread_testcancel();
    return NULL;
}

int main(void) {
    pthread_t thread;
    void *result;
    REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, &result) == 0);
    REQUIRE(result == PTHREAD_CANCELED && has_returned);
}
