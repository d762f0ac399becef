#!/usr/bin/env bash
# Builds einsmith, checks every kind of kernel on this machine's GPU, times it beside PyTorch, and writes
# einsmith-report.md. The options are those of bench/report.py, which --help lists.
set -euo pipefail
# The caller's Python is the one that has PyTorch, and the next line puts the tests' own before it.
caller=$PWD python=$(command -v python3) || { echo "report: python3 is needed" >&2 && exit 2; }
source "$(dirname "$0")/environment.sh"

# The build takes minutes, so what needs none comes first. These are the devices of AMD, NVIDIA and WSL.
case " $* " in
    *" -h "* | *" --help "*) exec "$python" bench/report.py --help ;;
    *" --device"*) ;;
    *) [[ -e /dev/kfd || -e /dev/nvidiactl || -e /dev/dxg ]] || {
        echo "report: there is no GPU: an AMD card needs /dev/kfd, which the amdgpu driver makes" >&2 && exit 2
    } ;;
esac
scripts/setup.sh build

# This is the build of scripts/test.sh. It is far quicker than the release build, and gives the same kernels.
mkdir -p "$target/report"
"$cargo" build --locked --workspace --all-features --bin einsmith --test main --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | while read -r built; do
    name=${built##*/}
    ln -sf "$built" "$target/report/${name%-*}"
done

script=$PWD/bench/report.py
PATH=$(realpath "$target/report"):$PATH
cd "$caller"
exec "$python" "$script" "$@"
