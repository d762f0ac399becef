// Stands in for NVIDIA's driver with one H100 that runs nothing. It promises no more than the driver's manual does:
// freeing and unloading wait for nothing, and it aborts if a launch may still need what they take away.
//
//   -DINIT_STATUS=N       what cuInit gives; 34 makes it the toolkit's stub
//   -DVERSION=N           the driver's version, as 1000 * major + 10 * minor
//   -DH200                it has that card's memory and cache
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif
#ifndef VERSION
#define VERSION 13000
#endif

static _Thread_local void *current;
static void *busy_stream, *captured_stream;
static int is_busy, context;

int cuInit(void) { return INIT_STATUS; }
int cuDriverGetVersion(int *version) { return *version = VERSION, 0; }
int cuGetErrorString(int status, const char **text) { return *text = NULL, 1; }
int cuGetErrorName(int status, const char **text) {
    return *text = status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL, 0;
}

int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device) { return *device = 0, 0; }
int cuDeviceGetName(char *name, int bytes) { return snprintf(name, bytes, "Stand-in H100"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = 1ull << 32, 0; }
int cuDeviceGetAttribute(int *value, int which) {
#ifdef H200
    const int memory_clock = 3201000, bus = 6016, cache = 60 << 20;
#else
    const int memory_clock = 2619000, bus = 5120, cache = 50 << 20;
#endif
    const int values[256] = {
        [13] = 1980000, [16] = 132, [36] = memory_clock, [37] = bus, [38] = cache, [75] = 9, [97] = 227 << 10,
    };
    return *value = values[which], 0;
}

int cuDevicePrimaryCtxRetain(void **handle) { return *handle = &context, 0; }
int cuCtxGetCurrent(void **handle) { return *handle = current, 0; }
int cuCtxPushCurrent_v2(void *handle) { return current = handle, 0; }
int cuCtxPopCurrent_v2(void **handle) { return *handle = current, current = NULL, 0; }

// ---- Work, and what must wait for it ----

typedef struct { unsigned shape[7]; void *stream; } Config;

int cuLaunchKernelEx(const Config *config) {
    if (!captured_stream) is_busy = 1, busy_stream = config->stream;
    return 0;
}

int cuCtxSynchronize(void) { return is_busy = 0; }
int cuStreamSynchronize(void *stream) { return is_busy &= stream != busy_stream, 0; }

static int take_away(const char *what) {
    fprintf(stderr, "stand-in: %s %s\n", what, is_busy ? "while a launch is queued" : "when idle");
    if (is_busy) abort();
    return 0;
}

int cuMemFree_v2(void *memory) { return free(memory), take_away("freed"); }
int cuModuleUnload(void) { return take_away("unloaded"); }

int cuModuleLoadDataEx(void **module, const char *ptx) {
    int major, minor;
    if (sscanf(strstr(ptx, ".version"), ".version %d.%d", &major, &minor) != 2) abort();
    // CUDA 12.N compiles PTX 8.N, up to 12.5.
    return *module = &context, 1000 * (major + 4) + 10 * minor > VERSION ? 222 : 0;
}

int cuModuleGetFunction(void **function) { return *function = &context, 0; }
int cuFuncSetAttribute(void) { return 0; }
int cuTensorMapEncodeTiled(void) { return 0; }

// ---- Memory ----

int cuMemAlloc_v2(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes) ? 2 : 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoD_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

// ---- Graphs: each takes a millisecond ----

int cuStreamCreate(void **stream) { return *stream = &context, 0; }
int cuStreamBeginCapture_v2(void *stream) { return captured_stream = stream, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = stream == captured_stream || stream == (void *)0x200, 0; }
int cuStreamEndCapture(void *stream, void **graph) { return captured_stream = NULL, *graph = &context, 0; }
int cuGraphInstantiateWithFlags(void **instance) { return *instance = &context, 0; }
int cuGraphLaunch(void *instance, void *stream) { return is_busy = 1, busy_stream = stream, 0; }
int cuEventCreate(void **event) { return *event = &context, 0; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int cuEventRecordWithFlags(void) { return 0; }
int cuGraphUpload(void) { return 0; }
int cuGraphExecDestroy(void) { return 0; }
int cuGraphDestroy(void) { return 0; }
int cuStreamDestroy_v2(void) { return 0; }
int cuEventDestroy_v2(void) { return 0; }
