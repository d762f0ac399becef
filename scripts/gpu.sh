#!/usr/bin/env bash
# Unpacks what scripts/pack.sh left in dist/ and runs it on this machine's GPU. It needs neither Rust nor LLVM.
#
#   scripts/gpu.sh                        the device tests, then the comparison with PyTorch
#   scripts/gpu.sh test [FILTER...]       the device tests
#   scripts/gpu.sh compare [OPTION...]    bench/compare.py
#   scripts/gpu.sh report [OPTION...]     bench/report.py: every kind of kernel and the timings, in one file
#   scripts/gpu.sh python [OPTION...]     the wheel's tests, after `scripts/pack.sh --wheel`; they need pytest-xdist
#   scripts/gpu.sh calls [OPTION...]      the time that the wheel's calls take, against PyTorch and `bench`
#   scripts/gpu.sh survey FOLDER          every check and figure that needs a GPU, as tools/survey.sh lists them
#   scripts/gpu.sh exec COMMAND...        any command, with `einsmith` on the PATH and the wheel importable
#
# EINSMITH_TEST_DEVICE names the device of the tests; the default is `cuda`.
set -euo pipefail
# The caller's Python is the one that has PyTorch, and the next line may put the tests' own before it.
caller=$PWD python=$(command -v python3 || echo python3)
source "$(dirname "$0")/environment.sh"

[[ -f dist/einsmith.tar.xz ]] || { echo "dist/einsmith.tar.xz is missing: scripts/pack.sh makes it" >&2 && exit 1; }
# Named after its contents, so that a new pack is unpacked anew and an old one only once.
unpacked=$target/unpacked-$(cat dist/* | cksum | cut -d' ' -f1)
mkdir -p "$unpacked"
# Commands that start together unpack once.
exec 9>"$unpacked/lock" && flock 9
if [[ ! -e $unpacked/complete ]]; then
    xz --decompress --stdout dist/einsmith.tar.xz | tar --extract --no-same-owner --directory "$unpacked"
    # The machine's own libraries come first, since Python and PyTorch inherit the search path.
    known=$(PATH=$PATH:/sbin ldconfig -p)
    for library in "$unpacked"/lib/*; do
        if [[ $known == *"/${library##*/}"* ]]; then rm "$library"; fi
    done
    touch "$unpacked/complete"
fi
exec 9>&-

export PATH=$unpacked/bin:$PATH
export LD_LIBRARY_PATH=$unpacked/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$unpacked/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export EINSMITH_TEST_DEVICE=${EINSMITH_TEST_DEVICE:-cuda} INSTA_WORKSPACE_ROOT=$PWD

run_tests() { "$unpacked/bin/main" "$@"; }
run_pytest() { python3 -m pytest -q -rsfEP --tb=short -p no:cacheprovider "$@"; }
compare() { python3 bench/compare.py --device "$EINSMITH_TEST_DEVICE" "$@"; }

command=${1:-all}
(($# == 0)) || shift
case $command in
    all) run_tests && compare ;;
    test) run_tests "$@" ;;
    compare) compare "$@" ;;
    report) cd "$caller" && exec "$python" "$OLDPWD/bench/report.py" "$@" ;;
    python) run_pytest bindings/python/tests --ignore-glob '*_speed.py' --ignore-glob '*_manual.py' --ignore-glob '*_editors.py' -n auto --dist worksteal "$@" ;;
    calls) run_pytest bindings/python/tests/test_gpu_speed.py --capture no "$@" ;;
    survey) tools/survey.sh "$@" ;;
    exec) "$@" ;;
    *) echo "usage: scripts/gpu.sh [test | compare | report | python | calls | survey | exec] [ARGUMENT...]" >&2 && exit 2 ;;
esac
