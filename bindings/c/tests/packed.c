// 4-bit weights, through a generated header and as wider integers. Its argument is a library of `packed.contraction`.
#undef NDEBUG
#include "packed.h"
#include <assert.h>
#include <string.h>

int main(int argc, char **argv) {
    einsmith_device *device;
    einsmith_library *library;
    einsmith_kernel *kernel;
    assert(argc == 2 && !einsmith_device_open("cpu", &device) && !einsmith_library_read(argv[1], &library));
    assert(!einsmith_kernel_load(library, device, "packed", &kernel));

    const uint8_t pairs[] = {0x21, 0xf3, 0x87}, powers[] = {128, 126, 127};
    float y[6];
    assert(!run_packed(kernel, 3, 2, pairs, NULL, powers, NULL, y, NULL));
    assert(!memcmp(y, (float[]){2, 4, 1.5, -0.5, 7, -8}, sizeof y));
    assert(run_packed(kernel, 1, 3, pairs, NULL, powers, NULL, y, NULL) == EINSMITH_BAD_ARGUMENT);

    const uint16_t word = 0xf321;
    const einsmith_argument arguments[] = {
        {EINSMITH_U16, 2, &word, (int64_t[]){1, 1}, NULL},
        {EINSMITH_U8, 1, powers, (int64_t[]){1}, NULL},
        {EINSMITH_F32, 2, y, (int64_t[]){1, 4}, NULL},
    };
    assert(!einsmith_run(kernel, arguments, 3) && !memcmp(y, (float[]){2, 4, 6, -2}, 4 * sizeof *y));

    einsmith_kernel_free(kernel);
    einsmith_library_free(library);
    einsmith_device_free(device);
    return 0;
}
