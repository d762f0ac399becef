// Loads and launches einsmith kernel libraries. Link with `pkg-config --libs einsmith`.
//
// - A function that can fail returns a status, and `einsmith_last_error` gives the message.
// - A pointer must be valid for what it describes. One that is null where that is not allowed is an error.
// - A function that makes a handle sets it to null when it fails. Those that free one accept null.
// - Any thread may use any handle. A call that has a workspace must not be running twice at once.
// - A stream is a `cudaStream_t`, a `CUstream` or a `hipStream_t`, or null for the default stream.
//
// cbindgen writes this file from bindings/c/launch.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The `rank` of an argument that is a scalar.
#define EINSMITH_SCALAR -1

// What became of a call. Later releases may add failures.
typedef enum einsmith_status {
    // It succeeded.
    EINSMITH_OK = 0,
    // An argument is not valid, or does not fit the contraction. Nothing was written.
    EINSMITH_BAD_ARGUMENT = 1,
    // The device is missing or has failed.
    EINSMITH_DEVICE_FAILED = 2,
    // The device has too little memory.
    EINSMITH_OUT_OF_MEMORY = 3,
    // A kernel library cannot be read.
    EINSMITH_BAD_LIBRARY = 4,
    // A source text, an einsum string or a schedule was refused.
    EINSMITH_BAD_SOURCE = 5,
    // A bug in einsmith.
    EINSMITH_INTERNAL = 6,
} einsmith_status;

// The element types, named as in the language.
typedef enum einsmith_element {
    EINSMITH_F64 = 0,
    EINSMITH_F32 = 1,
    EINSMITH_F16 = 2,
    EINSMITH_BF16 = 3,
    EINSMITH_F8E4M3 = 4,
    EINSMITH_F8E5M2 = 5,
    EINSMITH_F8E4M3FNUZ = 6,
    EINSMITH_F8E5M2FNUZ = 7,
    EINSMITH_C64 = 8,
    EINSMITH_C128 = 9,
    EINSMITH_I64 = 10,
    EINSMITH_U64 = 11,
    EINSMITH_I32 = 12,
    EINSMITH_U32 = 13,
    EINSMITH_I16 = 14,
    EINSMITH_U16 = 15,
    EINSMITH_I8 = 16,
    EINSMITH_U8 = 17,
    EINSMITH_BOOL = 18,
    EINSMITH_F8E8M0 = 19,
    EINSMITH_I4 = 20,
    EINSMITH_U4 = 21,
    EINSMITH_F4E2M1 = 22,
} einsmith_element;

// A kernel with its arguments, ready to be launched any number of times.
typedef struct einsmith_call einsmith_call;

// A GPU or the CPU.
typedef struct einsmith_device einsmith_device;

// One contraction on one device.
typedef struct einsmith_kernel einsmith_kernel;

// The contents of a file that `einsmith compile --emit library` wrote.
typedef struct einsmith_library einsmith_library;

// What a call passes for one parameter. The results come last, in their declared order.
typedef struct einsmith_argument {
    // An `einsmith_element`. A scalar is converted to its parameter's type; a tensor must have it.
    // But `f8e8m0` may be passed as `u8`, and a 4-bit type as any wider integer type, packed along the last axis.
    // The shape and the strides of a tensor whose `element` has 4 bits count bytes.
    int32_t element;
    // The number of axes, or `EINSMITH_SCALAR`.
    int32_t rank;
    // A tensor's element 0, in the device's memory, or a scalar, in the host's.
    const void *data;
    // The extent of each axis.
    const int64_t *shape;
    // The step along each axis, in elements. Null means dense, in the order that the contraction declares.
    const int64_t *strides;
} einsmith_argument;

// An element of type `c64`.
typedef struct einsmith_c64 {
    float real;
    float imaginary;
} einsmith_c64;

// An element of type `c128`.
typedef struct einsmith_c128 {
    double real;
    double imaginary;
} einsmith_c128;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens `cuda[:N]`, `hip[:N]` or `cpu`. A null `name` means the first GPU, or else the CPU.
enum einsmith_status einsmith_device_open(const char *name, struct einsmith_device **device);

// Frees the handle. Kernels made for the device keep working; deallocate its memory first.
void einsmith_device_free(struct einsmith_device *device);

// The device's name, such as `cuda:0`, valid as long as the handle.
const char *einsmith_device_name(const struct einsmith_device *device);

// Allocates device memory at a multiple of 256. Memory from CUDA, HIP or, for the CPU, `malloc` serves as well.
enum einsmith_status einsmith_allocate(const struct einsmith_device *device, size_t bytes, void **memory);

// Gives back what `einsmith_allocate` gave.
void einsmith_deallocate(const struct einsmith_device *device, void *memory);

// Copies from the host to the device.
enum einsmith_status einsmith_upload(const struct einsmith_device *device, void *to, const void *from, size_t bytes);

// Copies from the device to the host, after the work on the default stream.
enum einsmith_status einsmith_download(const struct einsmith_device *device, void *to, const void *from, size_t bytes);

// Waits for the work on `stream`.
enum einsmith_status einsmith_synchronize(const struct einsmith_device *device, void *stream);

// Reads a library file. Its code will be run, so trust it as you would a shared library.
enum einsmith_status einsmith_library_read(const char *path, struct einsmith_library **library);

// As `einsmith_library_read`, from a file's contents, which it copies.
enum einsmith_status einsmith_library_from_bytes(const void *contents, size_t bytes, struct einsmith_library **library);

// Frees a library. The kernels loaded from it keep working.
void einsmith_library_free(struct einsmith_library *library);

// Loads the contraction `name`, for the best of the library's targets that `device` runs.
enum einsmith_status einsmith_kernel_load(const struct einsmith_library *library,
                                          const struct einsmith_device *device,
                                          const char *name,
                                          struct einsmith_kernel **kernel);

// Frees a kernel. The calls prepared from it keep working.
void einsmith_kernel_free(struct einsmith_kernel *kernel);

// Computes the results, which are the last of `count` arguments, on the default stream, and waits for them.
enum einsmith_status einsmith_run(const struct einsmith_kernel *kernel,
                                  const struct einsmith_argument *arguments,
                                  size_t count);

// Gives the scratch memory that a call with these arguments needs.
enum einsmith_status einsmith_workspace_bytes(const struct einsmith_kernel *kernel,
                                              const struct einsmith_argument *arguments,
                                              size_t count,
                                              size_t *bytes);

// Checks the arguments and encodes their launches. It copies the scalars, shapes and strides.
//
// `workspace` is device memory at a multiple of 256, or null for the call to allocate its own.
enum einsmith_status einsmith_prepare(const struct einsmith_kernel *kernel,
                                      const struct einsmith_argument *arguments,
                                      size_t count,
                                      void *workspace,
                                      size_t workspace_bytes,
                                      struct einsmith_call **call);

// Queues a call on `stream`; the CPU runs it at once. It allocates nothing, and a CUDA graph can capture it.
//
// The call's tensors and workspace must stay valid, and be left alone, until it ends.
enum einsmith_status einsmith_launch(const struct einsmith_call *call, void *stream);

// Frees a call that no graph refers to any more.
void einsmith_call_free(struct einsmith_call *call);

// The message of this thread's latest failure, valid until its next one. It is empty before the first.
const char *einsmith_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
