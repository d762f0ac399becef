#!/usr/bin/env bash
# Tests the C libraries in the folder BUILT, which also holds `einsmith`. With --write, first rewrites the headers.
#
#   bindings/c/test.sh BUILT [--write]
set -euo pipefail
built=$(realpath "${1:?usage: bindings/c/test.sh BUILT [--write]}")
source "$(dirname "$0")/../../scripts/environment.sh"
c=$PWD/bindings/c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for pair in launch:einsmith.h compile:einsmith_compile.h; do
    crate=$c/${pair%:*} header=${pair#*:}
    cbindgen --quiet --config "$crate/cbindgen.toml" "$crate/src/lib.rs" --output "$header"
    [[ ${2:-} != --write ]] || cp "$header" "$c/include"
    diff -u "$c/include/$header" "$header"
    rm "$header"
done

"$c/install.sh" prefix "$built"
export PKG_CONFIG_PATH=prefix/lib/pkgconfig LD_LIBRARY_PATH=prefix/lib EINSMITH_CACHE=$work/cache
# Valgrind hides the newest instructions, so the kernels are for the oldest level.
for source in "$c/examples/affine.contraction" "$c/../../examples/moments.contraction" "$c/tests/packed.contraction"; do
    name=$(basename "$source" .contraction)
    "$built/einsmith" compile "$source" --target "$(uname -m | tr _ -)" --emit library \
        -o "$name.kernels" --header "$name.h"
done

# Builds SOURCE against the pkg-config PACKAGE.
build() {
    read -ra flags < <(pkg-config --cflags --libs "$2")
    gcc -std=c11 -pthread -Wall -Wextra -pedantic -Werror -I. "$c/$1.c" "${flags[@]}" -o "${1#*/}"
}
build examples/launch einsmith
build examples/einsum einsmith-compile
build tests/interface einsmith-compile
build tests/results einsmith
build tests/packed einsmith
build tests/generic einsmith-compile
build tests/forking einsmith-compile
for library in libeinsmith_{launch,compile}.so; do
    [[ $(objdump --private-headers "prefix/lib/$library" | awk '$1 == "SONAME" { print $2 }') == "$library" ]]
done
echo '#include "affine.h"' | g++ -x c++ -Wall -Wextra -Werror -fsyntax-only -I. -Iprefix/include -

valgrind --quiet --error-exitcode=1 --leak-check=full ./launch affine.kernels cpu
[[ $(./einsum) == "321 654" ]]
./interface affine.kernels
./results moments.kernels
./packed packed.kernels
./generic
./forking
echo "the C libraries pass"
