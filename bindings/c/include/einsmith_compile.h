// Compiles contractions at run time. Link with `pkg-config --libs einsmith-compile`, which also has all of einsmith.h.
//
// cbindgen writes this file from bindings/c/compile.

#pragma once

#include "einsmith.h"

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a kernel of the contraction `name` of a source text.
//
// Its code is compiled, or taken from the cache, when a call needs it. Under `einsmith_run` a new shape runs general
// code until it has earned its own, and `einsmith_prepare` compiles its own at once. A generic contraction takes its
// types and the axes of `...` from each call's arguments.
einsmith_status einsmith_compile(const einsmith_device *device,
                                 const char *source,
                                 const char *name,
                                 einsmith_kernel **kernel);

// Makes a kernel that computes what `numpy.einsum` does with `subscripts`.
//
// `arguments` are the operands, then the result. They settle the types, the ranks and which axes are broadcast;
// their `data` is not read, and calls may have other extents.
einsmith_status einsmith_compile_einsum(const einsmith_device *device,
                                        const char *subscripts,
                                        const einsmith_argument *arguments,
                                        size_t count,
                                        einsmith_kernel **kernel);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
