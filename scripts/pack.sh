#!/usr/bin/env bash
# Packs einsmith into dist/, for scripts/gpu.sh on a machine that has neither Rust nor LLVM.
#
#   scripts/pack.sh [--dev] [--no-tests] [--wheel]
#
#   --dev        the quick build that the tests use, not the release build; the kernels are the same
#   --no-tests   leave out the test programs
#   --wheel      add the Python wheel, and compress the rest harder to keep the whole under 64 MiB
set -euo pipefail
source "$(dirname "$0")/environment.sh"

profile=release targets=(--bin einsmith --test main --example standalone) wheel=
for option; do
    case $option in
        --dev) profile=dev ;;
        --no-tests) targets=(--bin einsmith) ;;
        --wheel) wheel=yes ;;
        *) echo "usage: scripts/pack.sh [--dev] [--no-tests] [--wheel]" >&2 && exit 2 ;;
    esac
done
scripts/setup.sh "$([[ $wheel ]] && echo wheel || echo build)"

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage"/{bin,lib}

# Naming the Python crate gives every dependency the features that the wheel needs, so that none is built twice.
"$cargo" build --locked --profile $profile --message-format json-render-diagnostics "${targets[@]}" \
    --package einsmith --package einsmith-runtime --package einsmith-python --features einsmith-python/extension |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | while read -r built; do
    name=${built##*/}
    strip -o "$stage/bin/${name%-*}" "$built"
done

# The C and C++ libraries belong to the machine.
ldd "$stage"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
    xargs --no-run-if-empty cp --dereference --target-directory "$stage/lib"

rm -rf dist
mkdir dist
[[ -z $wheel ]] || build_wheel --profile $profile --out dist
# Built here, it shows that a library runs on a machine that did not build it.
"$stage/bin/einsmith" compile examples/matmul.contraction --target sm_90a gfx942 cpu --emit library -o dist/matmul.library
# With a window that holds one program, the other costs little: most of each is LLVM.
effort=$([[ $wheel ]] && echo 6 || echo 1)
tar --create --directory "$stage" bin lib | xz --threads 1 --x86 --lzma2=preset="$effort",dict=128MiB >dist/einsmith.tar.xz
du --si --total dist/*
