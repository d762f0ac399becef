// Several results, through the small library and a generated header. Its argument is a library of `moments`.
#undef NDEBUG
#include "moments.h"
#include <assert.h>
#include <string.h>

int main(int argc, char **argv) {
    einsmith_device *device;
    einsmith_library *library;
    einsmith_kernel *kernel;
    einsmith_call *call;
    assert(argc == 2 && !einsmith_device_open("cpu", &device) && !einsmith_library_read(argv[1], &library));
    assert(!einsmith_kernel_load(library, device, "moments", &kernel));

    float x[3][2] = {{1, 3}, {2, 10}, {-4, -4}}, centre[3], spread[3], pairs[6] = {0};
    assert(!run_moments(kernel, 3, 2, *x, NULL, centre, NULL, spread, NULL));
    assert(!memcmp(centre, (float[]){2, 6, -4}, sizeof centre) && !memcmp(spread, (float[]){1, 16, 0}, sizeof spread));

    const int64_t every_other[] = {2};
    assert(run_moments(kernel, 3, 2, *x, NULL, pairs, NULL, pairs + 2, NULL) == EINSMITH_BAD_ARGUMENT);
    assert(strstr(einsmith_last_error(), "the result `centre` overlaps `spread`") && pairs[0] == 0);
    assert(!prepare_moments(kernel, 3, 2, *x, NULL, pairs, every_other, pairs + 1, every_other, NULL, 0, &call));
    assert(!einsmith_launch(call, NULL) && !memcmp(pairs, (float[]){2, 1, 6, 16, -4, 0}, sizeof pairs));

    einsmith_call_free(call);
    einsmith_kernel_free(kernel);
    einsmith_library_free(library);
    einsmith_device_free(device);
    return 0;
}
