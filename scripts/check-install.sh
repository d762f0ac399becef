#!/usr/bin/env bash
# Installs the last commit outside the checkout in each way that users can, and runs a checked contraction with each.
#
#   scripts/check-install.sh [--debug] [missing] [git] [pip] [crates] [wheel | FILE.whl]
#
#   missing    without LLVM, cargo and pip must fail within a minute, and name the package to install
#   git, pip   cargo and pip install from a git URL
#   crates     cargo installs from the packaged crates
#   wheel      what scripts/wheel.sh builds, or FILE.whl, runs in a new environment, and also on glibc 2.17
#   --debug    check only the packaging, in minutes: but for the wheel, build unoptimised on the dependencies in target/
set -euo pipefail
caller=$PWD
source "$(dirname "$0")/environment.sh"
checkout=$PWD url=file://$PWD

siblings=(einsmith-grammar einsmith-runtime einsmith-compiler einsmith-prerequisites{,-relay-{1..4}})
build_options=(--target-dir "$target") ways=() wheel=
for option; do
    case $option in
        --debug)
            build_options+=(--profile dev)
            for crate in einsmith{,-python} "${siblings[@]}"; do
                build_options+=(--config "profile.dev.package.$crate.opt-level=0")
            done
            ;;
        missing | git | pip | crates | wheel) ways+=("$option") ;;
        *.whl) ways+=(wheel) wheel=$(cd "$caller" && realpath "$option") ;;
        *) echo "usage: $0 [--debug] [missing] [git] [pip] [crates] [wheel | FILE.whl]" >&2 && exit 2 ;;
    esac
done
((${#ways[@]})) || ways=(missing git pip crates wheel)
scripts/setup.sh build
scripts/setup.sh wheel
# This is the oldest Python that the package serves.
python=$tools/packaging/bin/python

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export EINSMITH_CACHE=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH
cd "$work"
problem=(run --einsum 'bmk,bkn->bnm' --size b=2,m=37,n=19,k=23 --check)
example=$checkout/bindings/python/examples/attention.py

# Runs COMMAND with no LLVM, and on two cores at most, where the order of Cargo's jobs matters most.
fails_at_once() {
    local start=$SECONDS status=0
    LLVM_SYS_221_PREFIX=$work/none CARGO_TARGET_DIR=$(mktemp -d -p "$work") CARGO_BUILD_JOBS=2 \
        timeout 60 "$@" >log 2>&1 || status=$?
    if ((status == 0 || status == 124)) || ! grep --quiet 'apt install llvm-22-dev' log; then
        cat log && echo "without LLVM, $* must fail within a minute, and name llvm-22-dev" && exit 1
    fi
    echo "without LLVM, ${1##*/} fails after $((SECONDS - start)) s, and names the packages"
}

check_missing() {
    "$python" -m venv missing
    fails_at_once cargo install --locked --root missing --git "$url"
    fails_at_once missing/bin/pip install "git+$url"
}

# Each of these leaves the command in the bin/ of a folder named after it.
check_git() {
    cargo install --locked "${build_options[@]}" --root git --git "$url"
}

check_crates() {
    local crate patches=()
    (cd "$checkout" && cargo package --locked --workspace --no-verify --target-dir "$work/packaged")
    for crate in einsmith "${siblings[@]}"; do
        mkdir -p "unpacked/$crate"
        tar --extract --strip-components 1 --directory "unpacked/$crate" --file packaged/package/"$crate"-[0-9]*.crate
    done
    for crate in "${siblings[@]}"; do patches+=(--config "patch.crates-io.$crate.path='$work/unpacked/$crate'"); done
    cargo install --locked "${build_options[@]}" --root crates --path unpacked/einsmith "${patches[@]}"
}

check_pip() {
    "$python" -m venv pip
    MATURIN_PEP517_ARGS=${build_options[*]@Q} pip/bin/pip install --quiet --no-cache-dir "git+$url"
    grep --quiet '^\* LLVM' pip/lib/*/site-packages/einsmith-*.dist-info/licenses/THIRD-PARTY-NOTICES.txt
    pip/bin/python -I "$example"
}

check_wheel() {
    if [[ -z $wheel ]]; then
        "$checkout/scripts/wheel.sh"
        wheel=$(echo "$checkout"/dist/*.whl)
    fi
    "$python" -m venv wheel
    wheel/bin/pip install --quiet "$wheel"
    wheel/bin/python -I "$example"

    # The sysroot has a whole glibc, loader and all, which a copy of Python is made to use.
    local glibc=$tools/manylinux/x86_64-conda-linux-gnu/sysroot/lib64
    wheel/bin/pip install --quiet --target old --platform manylinux2014_x86_64 --only-binary :all: "$wheel"
    cp "$python" old-python
    "$tools/packaging/bin/patchelf" --set-interpreter "$glibc/ld-linux-x86-64.so.2" \
        --force-rpath --set-rpath "$glibc:$tools/packaging/lib" old-python
    # A cache of its own makes LLVM run there too.
    local old=(env EINSMITH_CACHE="$work/old-cache" PYTHONHOME="$tools/packaging" PYTHONPATH="$work/old"
        ./old-python -s)
    "${old[@]}" -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.17"'
    "${old[@]}" "$example"
    # This machine's GPU drivers would need its own glibc.
    "${old[@]}" -m einsmith "${problem[@]}" --device cpu
    echo "the wheel runs on glibc 2.17"
}

for way in "${ways[@]}"; do
    "check_$way"
    [[ $way != missing ]] || continue
    "$way/bin/einsmith" "${problem[@]}"
    echo "the install from $way works"
done
