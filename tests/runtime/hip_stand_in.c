// Stands in for libamdhip64 with two GPUs that run nothing. It holds each launch against the metadata of its code
// object, and aborts at any misuse.
//
//   -DHIP_6               has the newer function for a device's properties
//   STAND_IN_TARGET       the GPUs' target
//   STAND_IN_FAILS        the function that fails
//   STAND_IN_LAUNCH       `aborts`, as HIP does at a kernel's bad address, or `hangs`
#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) require(condition, #condition)
#define MAY_FAIL(status) \
    if (getenv("STAND_IN_FAILS") && !strcmp(getenv("STAND_IN_FAILS"), __func__)) return status
#define MOST_ALLOCATIONS 4096
#define MEMORY (1ull << 32)

static _Thread_local int selected;
static _Atomic int handles, launches;
static struct { char *start; size_t bytes; int gpu; } allocations[MOST_ALLOCATIONS];

static int require(bool holds, const char *condition) {
    if (holds) return 0;
    fprintf(stderr, "stand-in: not so: %s\n", condition);
    abort();
}

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "stand-in: %d launches, %d handles left, GPU %d selected\n", launches, handles, selected);
}

static int is_allocated(const void *start, size_t bytes) {
    for (int i = 0; i < MOST_ALLOCATIONS; i++) {
        size_t offset = (const char *)start - allocations[i].start;
        if (allocations[i].start && offset <= allocations[i].bytes && bytes <= allocations[i].bytes - offset) {
            return allocations[i].gpu == selected;
        }
    }
    return 0;
}

// ---- MessagePack, as far as the metadata uses it ----

typedef const uint8_t *Cursor;

// Reads the head of a value. It gives a number's value, or the length of a string, an array or a map.
static uint64_t head(Cursor *at) {
    uint8_t tag = *(*at)++;
    if (tag < 0xc0) return tag < 0x80 ? tag : tag & (tag < 0xa0 ? 0x0f : 0x1f);
    if (tag == 0xc2 || tag == 0xc3) return tag & 1;
    int bytes = tag >= 0xdc ? 2 << (tag & 1) : tag >= 0xd9 ? 1 << (tag - 0xd9) : 1 << (tag - 0xcc);
    uint64_t value = 0;
    while (bytes--) value = value << 8 | *(*at)++;
    return value;
}

static Cursor skip(Cursor at) {
    uint8_t tag = *at;
    uint64_t length = head(&at);
    if (tag >> 5 == 5 || (tag >= 0xd9 && tag <= 0xdb)) return at + length;
    uint64_t items = tag >> 4 == 8 || tag >= 0xde ? 2 * length : tag >> 4 == 9 || tag >= 0xdc ? length : 0;
    while (items--) at = skip(at);
    return at;
}

static int is_text(Cursor at, const char *text) { return head(&at) == strlen(text) && !memcmp(at, text, strlen(text)); }

static Cursor field(Cursor map, const char *key) {
    for (uint64_t left = head(&map); left--; map = skip(skip(map))) {
        if (is_text(map, key)) return skip(map);
    }
    REQUIRE(!"the metadata has the field");
    return NULL;
}

static uint64_t number(Cursor map, const char *key) {
    Cursor at = field(map, key);
    return head(&at);
}

// ---- Modules and launches ----

// A module has one function, so it is the handle of both.
typedef struct { Cursor metadata, kernel; int gpu; } Module;

int hipModuleLoadData(Module **module, const uint8_t *image) {
    MAY_FAIL(200);
    const Elf64_Ehdr *elf = (const void *)image;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && elf->e_type == ET_DYN && elf->e_machine == EM_AMDGPU);
    const Elf64_Phdr *segment = (const void *)(image + elf->e_phoff), *end = segment + elf->e_phnum;
    while (segment->p_type != PT_NOTE) REQUIRE(++segment < end);
    const Elf64_Nhdr *note = (const void *)(image + segment->p_offset);
    REQUIRE(note->n_type == 32 && !strcmp((const char *)(note + 1), "AMDGPU"));
    *module = malloc(sizeof **module);
    **module = (Module){(Cursor)(note + 1) + 8, NULL, selected};
    char target[64];
    snprintf(target, sizeof target, "amdgcn-amd-amdhsa--%s", getenv("STAND_IN_TARGET"));
    REQUIRE(is_text(field((*module)->metadata, "amdhsa.target"), target));
    handles++;
    return 0;
}

int hipModuleGetFunction(Module **function, Module *module, const char *name) {
    Cursor kernel = field(module->metadata, "amdhsa.kernels");
    for (uint64_t left = head(&kernel); left--; kernel = skip(kernel)) {
        if (is_text(field(kernel, ".name"), name)) module->kernel = kernel;
    }
    *function = module;
    return module->kernel ? 0 : 500;
}

int hipModuleLaunchKernel(Module *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **params,
                          void **extra) {
    MAY_FAIL(719);
    const char *fate = getenv("STAND_IN_LAUNCH") ? getenv("STAND_IN_LAUNCH") : "";
    while (!strcmp(fate, "hangs")) pause();
    if (!strcmp(fate, "aborts")) fputs("stand-in: memory access fault\n", stderr), abort();
    REQUIRE(function->gpu == selected && !stream && !params && shared == 0);
    REQUIRE(extra[0] == (void *)1 && extra[2] == (void *)2 && extra[4] == (void *)3);
    REQUIRE(grid_x > 0 && (uint64_t)grid_x * block_x < 1ull << 32 && grid_y * grid_z * block_y * block_z == 1);
    REQUIRE(block_x == number(function->kernel, ".max_flat_workgroup_size"));
    size_t bytes = *(size_t *)extra[3], offset = 0;
    REQUIRE(bytes == number(function->kernel, ".kernarg_segment_size"));
    Cursor argument = field(function->kernel, ".args");
    for (uint64_t left = head(&argument); left--; argument = skip(argument), offset += 8) {
        REQUIRE(number(argument, ".offset") == offset && number(argument, ".size") == 8);
        const void *word = ((void **)extra[1])[offset / 8];
        REQUIRE(is_text(field(argument, ".value_kind"), is_allocated(word, 0) ? "global_buffer" : "by_value"));
    }
    REQUIRE(offset == bytes);
    launches++;
    return 0;
}

static int release(void *handle) {
    free(handle);
    handles--;
    return 0;
}

int hipModuleUnload(Module *module) { return release(module); }

// ---- Memory ----

int hipMalloc(void **memory, size_t bytes) {
    MAY_FAIL(2);
    int i = 0;
    while (allocations[i].start) REQUIRE(++i < MOST_ALLOCATIONS);
    *memory = allocations[i].start = aligned_alloc(256, (bytes + 255) / 256 * 256);
    allocations[i].bytes = bytes;
    allocations[i].gpu = selected;
    handles++;
    return 0;
}

int hipFree(void *memory) {
    int i = 0;
    while (allocations[i].start != memory) REQUIRE(++i < MOST_ALLOCATIONS);
    allocations[i].start = NULL;
    return release(memory);
}

static int copy(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes) {
    REQUIRE(is_allocated(to, bytes) == to_gpu && is_allocated(from, bytes) == from_gpu);
    memcpy(to, from, bytes);
    return 0;
}

int hipMemcpyHtoD(void *to, void *from, size_t bytes) { return copy(to, 1, from, 0, bytes); }
int hipMemcpyDtoH(void *to, void *from, size_t bytes) { return copy(to, 0, from, 1, bytes); }
int hipMemcpyDtoD(void *to, void *from, size_t bytes) { return copy(to, 1, from, 1, bytes); }
int hipMemGetInfo(size_t *available, size_t *total) { return *available = 12345, *total = MEMORY, 0; }

// ---- Events: each launch takes a millisecond ----

int hipEventCreate(int **event) {
    *event = calloc(1, sizeof **event);
    handles++;
    return 0;
}

int hipEventDestroy(int *event) { return release(event); }
int hipEventRecord(int *event, void *stream) { return REQUIRE(!stream), *event = launches, 0; }
int hipEventSynchronize(int *event) { return REQUIRE(event); }
int hipEventElapsedTime(float *milliseconds, int *start, int *end) { return *milliseconds = *end - *start, 0; }
int hipStreamSynchronize(void *stream) { return REQUIRE(!stream); }
int hipStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }
int hipDeviceSynchronize(void) { return 0; }

// ---- Devices ----

int hipRuntimeGetVersion(int *version) { return *version = 60342134, 0; }
int hipGetDeviceCount(int *count) { MAY_FAIL(999); return *count = 2, 0; }
int hipGetDevice(int *gpu) { return *gpu = selected, 0; }
int hipSetDevice(int gpu) { return REQUIRE(gpu == 0 || gpu == 1), selected = gpu, 0; }
int hipDeviceGetName(char *name, int bytes, int gpu) { return snprintf(name, bytes, "Stand-in %d", gpu), 0; }
// The second GPU has half the memory clock of an MI300X.
int hipDeviceGetAttribute(int *value, int attribute, int gpu) {
    const int values[256] = {[5] = 2100000, [19] = 4 << 20, [59] = 8192, [60] = 1300000 >> gpu, [63] = 104 + gpu};
    return *value = values[attribute], REQUIRE(*value), 0;
}

static int describe(char *properties, size_t bytes, size_t name_at, const char *target) {
    memset(properties, 0xff, bytes);
    sprintf(properties + name_at, "%s:sramecc+:xnack-", target);
    return 0;
}

#ifdef HIP_6
int hipGetDevicePropertiesR0600(char *properties) { return describe(properties, 1472, 1160, getenv("STAND_IN_TARGET")); }
int hipGetDeviceProperties(void) { return REQUIRE(!"the newer function is preferred"); }
#else
int hipGetDeviceProperties(char *properties) { return describe(properties, 792, 396, getenv("STAND_IN_TARGET")); }
#endif

const char *hipGetErrorName(int status) {
    return status == 200 ? "hipErrorInvalidImage" : status == 719 ? "hipErrorLaunchFailure" : "hipErrorUnknown";
}
