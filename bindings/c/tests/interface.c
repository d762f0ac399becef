// Prepared calls, strides and every kind of failure, through the full library. Its argument is a library of `affine`.
#undef NDEBUG
#include "affine.h"
#include <assert.h>
#include <einsmith_compile.h>
#include <string.h>

static bool fails(einsmith_status status, einsmith_status expected, const char *message) {
    return status == expected && strstr(einsmith_last_error(), message) != NULL;
}

static void prepared_calls_keep_their_arguments(const einsmith_device *device, const char *path) {
    einsmith_library *library;
    einsmith_kernel *kernel, *missing;
    einsmith_call *call;
    assert(!einsmith_library_read(path, &library));
    assert(fails(einsmith_kernel_load(library, device, "other", &missing), EINSMITH_BAD_ARGUMENT, "it has: affine"));
    assert(!missing && !einsmith_kernel_load(library, device, "affine", &kernel));
    einsmith_library_free(library);

    float x[2] = {1, 2}, w[2][2] = {{1, 10}, {100, 1000}}, bias = 5, y[3] = {-1, -1, -1};
    const int64_t transposed[] = {1, 2}, broadcast[] = {0}, backwards[] = {0, -2};
    assert(fails(run_affine(kernel, 1, 2, 2, 2, x, NULL, *w, NULL, &bias, broadcast, x, NULL), EINSMITH_BAD_ARGUMENT,
                 "the result `Y` overlaps `X`"));
    assert(!prepare_affine(kernel, 1, 2, 2, 2, x, NULL, *w, transposed, &bias, broadcast, y + 2, backwards, NULL, 0, &call));
    einsmith_kernel_free(kernel);
    assert(!einsmith_launch(call, NULL) && y[2] == 407 && y[1] == -1 && y[0] == 4025);
    x[1] = 0;
    assert(!einsmith_launch(call, NULL) && !einsmith_synchronize(device, NULL) && y[2] == 7);
    einsmith_call_free(call);
}

static void source_runs_in_the_callers_workspace(const einsmith_device *device) {
    const char *source = "contraction centre(a: i32[n]) -> b: i32[n] {"
                         "    let total[] = sum[n](a[n])    b[n] = len(n) * a[n] - total[] }";
    int32_t a[] = {1, 2, 6}, b[3];
    const einsmith_argument arguments[] = {{EINSMITH_I32, 1, a, (int64_t[]){3}, NULL},
                                           {EINSMITH_I32, 1, b, (int64_t[]){3}, NULL}};
    einsmith_kernel *kernel;
    einsmith_call *call;
    size_t bytes;
    void *workspace;
    assert(!einsmith_compile(device, source, "centre", &kernel));
    assert(!einsmith_workspace_bytes(kernel, arguments, 2, &bytes) && !einsmith_allocate(device, bytes, &workspace));
    assert(fails(einsmith_prepare(kernel, arguments, 2, workspace, 0, &call), EINSMITH_BAD_ARGUMENT, "workspace"));
    assert(!einsmith_prepare(kernel, arguments, 2, workspace, bytes, &call) && !einsmith_launch(call, NULL));
    assert(b[0] == -6 && b[1] == -3 && b[2] == 9);

    assert(fails(einsmith_run(kernel, arguments, 1), EINSMITH_BAD_ARGUMENT, "2 are needed"));
    assert(fails(einsmith_run(kernel, NULL, 2), EINSMITH_BAD_ARGUMENT, "`arguments` is null"));
    const einsmith_argument strange[] = {{99, 1, a, NULL, NULL}, {EINSMITH_I32, -2, a, NULL, NULL}};
    assert(fails(einsmith_run(kernel, strange, 1), EINSMITH_BAD_ARGUMENT, "argument 0: 99 is not an element type"));
    assert(fails(einsmith_run(kernel, strange + 1, 1), EINSMITH_BAD_ARGUMENT, "-2 is not a rank"));
    einsmith_call_free(call);
    einsmith_deallocate(device, workspace);
    einsmith_kernel_free(kernel);
}

static void an_empty_result_leaves_the_others_to_be_computed(const einsmith_device *device) {
    const char *source = "contraction both(a: i32[n]) -> (count: i32[], twice: i32[n]) {"
                         "    twice[n] = 2 * a[n]    count[] = 1 + sum[n](twice[n] > 0) }";
    int32_t a[] = {4, -2, 6}, twice[3], count;
    int64_t n = 3;
    const einsmith_argument arguments[] = {
        {EINSMITH_I32, 1, a, &n, NULL}, {EINSMITH_I32, 0, &count, NULL, NULL}, {EINSMITH_I32, 1, twice, &n, NULL}};
    einsmith_kernel *kernel;
    assert(!einsmith_compile(device, source, "both", &kernel));
    assert(!einsmith_run(kernel, arguments, 3) && count == 3 && twice[2] == 12);
    n = 0;
    assert(!einsmith_run(kernel, arguments, 3) && count == 1);
    einsmith_kernel_free(kernel);
}

static void failures_have_a_status_and_a_message(const einsmith_device *device) {
    einsmith_device *gpu;
    einsmith_library *library;
    einsmith_kernel *kernel;
    void *memory;
    assert(fails(einsmith_device_open("cuda:99", &gpu), EINSMITH_DEVICE_FAILED, "cannot use `cuda:99`"));
    assert(fails(einsmith_device_open("cpu", NULL), EINSMITH_BAD_ARGUMENT, "null"));
    assert(fails(einsmith_allocate(device, (size_t)1 << 60, &memory), EINSMITH_OUT_OF_MEMORY, "available"));
    assert(fails(einsmith_library_read("no such file", &library), EINSMITH_BAD_LIBRARY, "no such file"));
    assert(fails(einsmith_library_from_bytes("EINSMITH", 8, &library), EINSMITH_BAD_LIBRARY, "damaged"));
    assert(fails(einsmith_compile(device, "contraction f(", "f", &kernel), EINSMITH_BAD_SOURCE, "contraction f("));
    assert(fails(einsmith_compile(device, "\xff", "f", &kernel), EINSMITH_BAD_ARGUMENT, "UTF-8"));
    assert(fails(einsmith_launch(NULL, NULL), EINSMITH_BAD_ARGUMENT, "`call` is null"));
    einsmith_kernel_free(NULL);
}

int main(int argc, char **argv) {
    einsmith_device *device;
    assert(argc == 2 && !einsmith_device_open("cpu", &device));
    prepared_calls_keep_their_arguments(device, argv[1]);
    source_runs_in_the_callers_workspace(device);
    an_empty_result_leaves_the_others_to_be_computed(device);
    failures_have_a_status_and_a_message(device);
    einsmith_device_free(device);
    return 0;
}
