// One kernel of a generic contraction, called with two types and two ranks.
#undef NDEBUG
#include <assert.h>
#include <einsmith_compile.h>

int main(void) {
    einsmith_device *device;
    einsmith_kernel *kernel;
    const char *source = "contraction total<T>(X: T[..., d]) -> Y: T[...] { Y[...] = sum[d](X[..., d]) }";
    assert(!einsmith_device_open("cpu", &device) && !einsmith_compile(device, source, "total", &kernel));

    const int64_t shape[] = {2, 2};
    double reals[] = {0.5, 1, 2, 4}, rows[2];
    const einsmith_argument matrix[] = {{EINSMITH_F64, 2, reals, shape, NULL}, {EINSMITH_F64, 1, rows, shape, NULL}};
    assert(!einsmith_run(kernel, matrix, 2) && rows[0] == 1.5 && rows[1] == 6);

    int32_t wholes[] = {3, 4}, total;
    const einsmith_argument vector[] = {{EINSMITH_I32, 1, wholes, shape, NULL}, {EINSMITH_I32, 0, &total, NULL, NULL}};
    assert(!einsmith_run(kernel, vector, 2) && total == 7);
    assert(einsmith_run(kernel, (einsmith_argument[]){matrix[0], vector[1]}, 2) == EINSMITH_BAD_ARGUMENT);

    einsmith_kernel_free(kernel);
    einsmith_device_free(device);
    return 0;
}
