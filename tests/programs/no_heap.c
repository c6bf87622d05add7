/* A preload that runs calls where they may neither use the heap nor wait for the loader: in a signal
 * handler, while another thread holds the loader's lock. A use of the heap ends the process. */
#include "driver.h"
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static __thread volatile int is_forbidden __attribute__((tls_model("initial-exec")));

static void check(void) {
    static const char message[] = "the heap was used\n";
    if (is_forbidden) _exit(write(2, message, sizeof message - 1) > 0 ? 70 : 71);
}

void *malloc(size_t bytes) { return check(), __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return check(), __libc_calloc(count, bytes); }
void *realloc(void *block, size_t bytes) { return check(), __libc_realloc(block, bytes); }
int posix_memalign(void **out, size_t to, size_t bytes) { return check(), !(*out = __libc_memalign(to, bytes)); }
void free(void *block) { check(), __libc_free(block); }

/* The deeds. Each takes a number. */

void use_heap(int bytes) {
    void *volatile block = malloc(bytes);
    free(block);
}

void fail_to_exec(int times) {
    char *words[] = {"/nonexistent", NULL}, *none[] = {NULL};
    while (times--) {
        REQUIRE(execve(words[0], words, none) == -1 && errno == ENOENT);
        REQUIRE(execv(words[0], words) == -1 && execvp(words[0], words) == -1);
        REQUIRE(execl(words[0], "", NULL) == -1 && execle(words[0], "", NULL, none) == -1);
        REQUIRE(fexecve(1, words, none) == -1);
    }
}

void close_one(int descriptor) { REQUIRE(close(descriptor) == 0); }

void close_kill_and_chdir(int pid) {
    REQUIRE(close(dup(1)) == 0 && kill(pid, 0) == 0 && chdir(".") == 0);
}

void look_up(int unused) { REQUIRE(dlsym(RTLD_DEFAULT, "getpid")); }

void start_child(int by_vfork) {
    int status;
    pid_t child = by_vfork ? vfork() : fork();
    if (child == 0) close_kill_and_chdir(getppid()), fail_to_exec(1), execl("/bin/true", "true", NULL), _exit(1);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void (*deed)(int);
static int number;
static sem_t has_lock, is_done;

static void handle(int signal) { is_forbidden = 1, deed(number), is_forbidden = 0; }
static int wait_inside(struct dl_phdr_info *object, size_t size, void *unused) { return sem_post(&has_lock), sem_wait(&is_done), 1; }
static void *hold_loader(void *unused) { return dl_iterate_phdr(wait_inside, NULL), NULL; }

void in_handler(void (*wanted)(int), int given) {
    pthread_t holder;
    deed = wanted, number = given;
    sem_init(&has_lock, 0, 0), sem_init(&is_done, 0, 0);
    REQUIRE(pthread_create(&holder, NULL, hold_loader, NULL) == 0 && sem_wait(&has_lock) == 0);
    signal(SIGUSR1, handle), alarm(60), raise(SIGUSR1), alarm(0);
    sem_post(&is_done), pthread_join(holder, NULL);
}
