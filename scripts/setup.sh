#!/usr/bin/env bash
# Installs what a Debian or Ubuntu machine with Rust still lacks, and says so first.
#
#   scripts/setup.sh build    what the compiler is built with
#   scripts/setup.sh wheel    also what the Python wheel is built with
#   scripts/setup.sh          also what the tests use
#   scripts/setup.sh all      also PyTorch and JAX for the CPU, from conda-forge, so that their tests are not skipped
#
# System packages come from apt. Everything else goes into .tools/.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

build_packages=(build-essential pkg-config libffi-dev libzstd-dev zlib1g-dev)
llvm_packages=(llvm-22-dev libpolly-22-dev)
wheel_packages=(patchelf python3-venv)
test_packages=(git valgrind xz-utils)
# The tests that use these are skipped where the archive lacks them.
optional_packages=(gcc-aarch64-linux-gnu libamdhip64-5 libbenchmark-tools libc6-dev-arm64-cross lld-22 munge qemu-user
    slurm-client slurmctld slurmd)
python_test_packages=(distributed hypothesis numpy opt_einsum pytest)
python_packages=("${python_test_packages[@]}" maturin ml_dtypes mypy ruff scipy 'nvidia-cuda-nvcc==13.0.*'
    nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm)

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

# Creates .tools/NAME from conda-forge's PACKAGES.
install_with_conda() {
    local name=$1 conda
    shift
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        if ! apt_has micromamba; then
            say "$* must come from conda-forge here: install micromamba or conda, then run this again"
            exit 1
        fi
        install_with_apt micromamba
        conda=micromamba
    fi
    say "installing from conda-forge into .tools/$name: $*"
    "$conda" create --yes --quiet --prefix "$tools/$name" --override-channels --channel conda-forge "$@" >&2
}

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
    local record=$tools/venv/packages
    [[ $(cat "$record" 2>/dev/null) != "${python_packages[*]}" ]] || return 0
    say "installing with pip into .tools/venv: ${python_packages[*]}"
    [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "${python_packages[@]}" >&2
    ln -sf "$tools"/venv/lib/python*/site-packages/nvidia/cu13/bin/{ptxas,cuobjdump,nvdisasm} "$tools/bin"
    echo "${python_packages[*]}" >"$record"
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
command -v apt-get >/dev/null || { say "this needs apt: install LLVM 22 yourself, then use cargo" && exit 1; }

mkdir -p "$tools/bin"
install_with_apt "${build_packages[@]}"
install_llvm
[[ $level != build ]] || exit 0
install_with_apt "${wheel_packages[@]}"
install_python_packages
[[ $level != wheel ]] || exit 0
install_test_tools
if [[ $level == all && $(cat "$tools/frameworks/packages" 2>/dev/null) != "${python_test_packages[*]}" ]]; then
    install_with_conda frameworks python=3.12 pytorch-cpu jax "${python_test_packages[@]}"
    echo "${python_test_packages[*]}" >"$tools/frameworks/packages"
fi
