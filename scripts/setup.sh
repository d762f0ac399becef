#!/usr/bin/env bash
# Installs what a Debian or Ubuntu machine with Rust still lacks, and says so first.
#
#   scripts/setup.sh build    what the compiler is built with
#   scripts/setup.sh          also what the tests use
#   scripts/setup.sh all      also PyTorch, JAX and PySCF for the CPU, so that their tests are not skipped
#   scripts/setup.sh wheel    only what scripts/wheel.sh builds with, all from conda-forge
#
# System packages come from apt. Everything else goes into .tools/.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

build_packages=(build-essential pkg-config libffi-dev libxml2-dev libzstd-dev zlib1g-dev)
llvm_packages=(llvm-22-dev libpolly-22-dev)
test_packages=(git valgrind xz-utils)
# The tests that use these are skipped where the archive lacks them.
optional_packages=(gcc-aarch64-linux-gnu libamdhip64-5 libbenchmark-tools libc6-dev-arm64-cross lld-22 munge qemu-user
    slurm-client slurmctld slurmd)
conda_test_packages=(distributed hypothesis numpy opt_einsum pytest pytest-xdist)
python_test_packages=("${conda_test_packages[@]}" pytest-lsp)
python_packages=("${python_test_packages[@]}" ml_dtypes mypy ruff scipy 'nvidia-cuda-nvcc==13.0.*'
    nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm)
framework_packages=("${python_test_packages[@]}" pyscf)
# The sysroot is the oldest glibc that the wheel runs on.
manylinux_packages=(llvmdev=22 sysroot_linux-64=2.17 gxx_impl_linux-64 zlib)
# These stay apart from LLVM, since llvm-sys is rebuilt whenever a file changes under LLVM's prefix.
packaging_packages=(python=3.11 pip auditwheel maturin patchelf)

say() { echo "setup: $*" >&2; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

update_apt_once() {
    [[ -z ${apt_is_updated:-} ]] || return 0
    say "updating apt's package lists, to look for $*"
    as_root apt-get update -qq >&2
    apt_is_updated=yes
}

apt_has() {
    is_installed "$1" && return
    update_apt_once "$1"
    [[ $(LC_ALL=C apt-cache policy "$1") == *"Candidate: "[0-9]* ]]
}

install_with_apt() {
    local package missing=()
    for package; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    update_apt_once "${missing[@]}"
    say "installing with apt: ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Sets `conda`, for PACKAGES.
find_conda() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) && return
    if ! command -v apt-get >/dev/null || ! apt_has micromamba; then
        say "$* must come from conda-forge here: install micromamba or conda, then run this again"
        exit 1
    fi
    install_with_apt micromamba
    conda=micromamba
}

# Creates .tools/NAME from conda-forge's PACKAGES.
install_with_conda() {
    local name=$1
    shift
    find_conda "$@"
    say "installing from conda-forge into .tools/$name: $*"
    "$conda" create --yes --quiet --prefix "$tools/$name" --override-channels --channel conda-forge "$@" >&2
}

# Adds PACKAGES to .tools/NAME. The tests import few of their modules, so none is compiled ahead.
install_with_pip() {
    local name=$1
    shift
    say "installing with pip into .tools/$name: $*"
    PIP_ROOT_USER_ACTION=ignore "$tools/$name/bin/pip" install --quiet --disable-pip-version-check --no-compile "$@" >&2
}

# Whether .tools/NAME was made with these PACKAGES, and the record that says so.
has_packages() { [[ $(cat "$tools/$1/packages" 2>/dev/null) == "${*:2}" ]]; }
record_packages() { echo "${*:2}" >"$tools/$1/packages"; }

install_llvm() {
    if [[ -n ${LLVM_SYS_221_PREFIX:-} || -x $tools/bin/llvm-config-22 ]]; then
        return
    elif apt_has llvm-22-dev; then
        install_with_apt "${llvm_packages[@]}"
    else
        install_with_conda llvm llvmdev=22 lld=22
        # The build and the tests look for Debian's names.
        for tool in "$tools"/llvm/bin/{ld.lld,llc,opt,llvm-*}; do
            [[ $tool == *-22 ]] || ln -sf "$tool" "$tools/bin/${tool##*/}-22"
        done
    fi
}

install_python_packages() {
    [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
    install_with_pip venv "${python_packages[@]}"
    ln -sf "$tools"/venv/lib/python*/site-packages/nvidia/cu13/bin/{ptxas,cuobjdump,nvdisasm} "$tools/bin"
    record_packages venv "${python_packages[@]}"
}

install_frameworks() {
    install_with_conda frameworks python=3.12 pip pytorch-cpu jax "${conda_test_packages[@]}"
    install_with_pip frameworks "${framework_packages[@]}"
    record_packages frameworks "${framework_packages[@]}"
}

install_wheel_tools() {
    has_packages "$@" && return
    install_with_conda "$@"
    record_packages "$@"
}

# Debian's plain `cbindgen` is too old for Rust 2024.
install_cbindgen() {
    if [[ -x $tools/bin/cbindgen ]]; then
        return
    elif apt_has cbindgen-web; then
        install_with_apt cbindgen-web
        ln -sf /usr/bin/cbindgen "$tools/bin"
    else
        say "installing with cargo into .tools/bin: cbindgen"
        cargo install --quiet --locked --debug --root "$tools" 'cbindgen@^0.29'
    fi
}

install_test_tools() {
    local package offered=()
    for package in "${optional_packages[@]}"; do
        if apt_has "$package"; then offered+=("$package"); fi
    done
    install_with_apt "${test_packages[@]}" "${offered[@]}"
    install_cbindgen
}

level=${1:-test}
case $level in
    build | wheel | test | all) ;;
    *) say "usage: scripts/setup.sh [build | wheel | all]" && exit 2 ;;
esac
command -v cargo >/dev/null || { say "Rust is needed, and cargo is not on the PATH: see https://rustup.rs" && exit 1; }
if [[ $level == wheel ]]; then
    install_wheel_tools manylinux "${manylinux_packages[@]}"
    install_wheel_tools packaging "${packaging_packages[@]}"
    exit
fi
command -v apt-get >/dev/null || { say "this needs apt: docs/install.md has the way without it" && exit 1; }

mkdir -p "$tools/bin"
if [[ $level == build ]]; then
    install_with_apt "${build_packages[@]}"
    install_llvm
    exit
fi

# conda, pip and apt work side by side. Only this shell calls apt, which takes a lock.
others=()
trap wait EXIT
if [[ $level == all ]] && ! has_packages frameworks "${framework_packages[@]}"; then
    find_conda PyTorch and JAX
    install_frameworks &
    others+=($!)
fi
install_with_apt "${build_packages[@]}" python3-venv
if ! has_packages venv "${python_packages[@]}"; then
    install_python_packages &
    others+=($!)
fi
install_llvm
install_test_tools
for other in "${others[@]}"; do wait "$other"; done
