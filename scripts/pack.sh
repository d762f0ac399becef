#!/usr/bin/env bash
# Packs einsmith into dist/, for scripts/gpu.sh on a machine that has neither Rust nor LLVM.
#
#   scripts/pack.sh [--dev] [--no-tests] [--wheel]
#
#   --dev        the quick build that the tests use, not the release build; the kernels are the same
#   --no-tests   leave out the test programs
#   --wheel      add the Python package of scripts/wheel.sh, which is always a release build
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
scripts/setup.sh build

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage"/{bin,lib}

# These are the packages and features of scripts/test.sh, so that --dev shares its build.
"$cargo" build --locked --workspace --all-features --profile $profile "${targets[@]}" \
    --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | while read -r built; do
    name=${built##*/}
    strip -o "$stage/bin/${name%-*}" "$built"
done

# The C and C++ libraries belong to the machine.
ldd "$stage"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
    xargs --no-run-if-empty cp --dereference --target-directory "$stage/lib"

# The wheel goes in unpacked, since xz makes it two fifths smaller than zip does. That keeps the pack under 64 MiB.
if [[ $wheel ]]; then
    scripts/wheel.sh
    "$tools/packaging/bin/python" -m zipfile --extract dist/*.whl "$stage/python"
fi

rm -rf dist
mkdir dist
# Built here, it shows that a library runs on a machine that did not build it.
"$stage/bin/einsmith" compile examples/matmul.contraction --target sm_90a gfx942 cpu --emit library -o dist/matmul.library
# With a window that holds one program, the other costs little: most of each is LLVM.
effort=$([[ $wheel ]] && echo 6 || echo 1)
tar --create --directory "$stage" bin lib ${wheel:+python} |
    xz --threads 1 --x86 --lzma2=preset="$effort",dict=128MiB >dist/einsmith.tar.xz
du --si --total dist/*
