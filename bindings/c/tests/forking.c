// Forks while other threads compile and run a kernel. Each child makes their call, and must get its result.
#define _POSIX_C_SOURCE 200809L
#undef NDEBUG
#include <assert.h>
#include <einsmith_compile.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

enum { SIDE = 300, THREADS = 2, FORKS = 12 };

static einsmith_kernel *kernel;
static float ones[SIDE * SIDE];
static atomic_int length;

// Each `k` needs code of its own, or that of its power of two.
static bool is_right(int64_t k) {
    float sums[SIDE];
    const einsmith_argument arguments[] = {{EINSMITH_F32, 2, ones, (int64_t[]){SIDE, k}, NULL},
                                           {EINSMITH_F32, 1, sums, (int64_t[]){SIDE}, NULL}};
    return !einsmith_run(kernel, arguments, 2) && sums[0] == k && sums[SIDE - 1] == k;
}

static int keep_calling(void *unused) {
    (void)unused;
    for (int k; (k = length);) assert(is_right(k));
    return 0;
}

int main(void) {
    for (int i = 0; i < SIDE * SIDE; i++) ones[i] = 1;
    einsmith_device *device;
    const char *source = "contraction rows(A: f32[m, k]) -> y: f32[m] { y[m] = sum[k](A[m, k]) }";
    assert(!einsmith_device_open("cpu", &device) && !einsmith_compile(device, source, "rows", &kernel));
    length = SIDE;
    thrd_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert(thrd_create(&threads[i], keep_calling, NULL) == thrd_success);
    for (int round = 0; round < FORKS; round++) {
        const int k = length = SIDE - 27 * round;
        thrd_sleep(&(struct timespec){.tv_nsec = (round + 1) * 2000000}, NULL);
        const pid_t child = fork();
        if (child == 0) {
            alarm(60);
            _exit(!is_right(k));
        }
        int status;
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    length = 0;
    for (int i = 0; i < THREADS; i++) thrd_join(threads[i], NULL);
    einsmith_kernel_free(kernel);
    einsmith_device_free(device);
    return 0;
}
