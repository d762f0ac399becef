#!/usr/bin/env bash
# Installs the last commit outside the checkout in each way that users can, and runs a checked contraction with each.
#
#   scripts/check-install.sh [--debug] [git] [crates] [wheel]
#
#   --debug   check only the packaging, in minutes: build without optimisation, on the dependencies in target/
set -euo pipefail
source "$(dirname "$0")/environment.sh"
checkout=$PWD

largest_wheel=50000000
siblings=(einsmith-grammar einsmith-runtime einsmith-compiler einsmith-prerequisites{,-relay-{1..4}})
profile=release install_options=(--locked --target-dir "$target") ways=()
for option; do
    case $option in
        --debug) profile=dev ;;
        git | crates | wheel) ways+=("$option") ;;
        *) echo "usage: scripts/check-install.sh [--debug] [git] [crates] [wheel]" >&2 && exit 2 ;;
    esac
done
((${#ways[@]})) || ways=(git crates wheel)
if [[ $profile == dev ]]; then
    install_options+=(--debug)
    for crate in einsmith "${siblings[@]}"; do install_options+=(--config "profile.dev.package.$crate.opt-level=0"); done
fi
scripts/setup.sh wheel

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export EINSMITH_CACHE=$work/cache
cd "$work"

# Each of these leaves the command in the bin/ of a folder named after it.
install_from_git() {
    cargo install "${install_options[@]}" --root git --git "file://$checkout"
}

install_from_crates() {
    local crate patches=()
    (cd "$checkout" && cargo package --locked --workspace --no-verify --target-dir "$work/packaged")
    for crate in einsmith "${siblings[@]}"; do
        mkdir -p "unpacked/$crate"
        tar --extract --strip-components 1 --directory "unpacked/$crate" --file packaged/package/"$crate"-[0-9]*.crate
    done
    for crate in "${siblings[@]}"; do patches+=(--config "patch.crates-io.$crate.path='$work/unpacked/$crate'"); done
    cargo install "${install_options[@]}" --root crates --path unpacked/einsmith "${patches[@]}"
}

install_from_wheel() {
    (cd "$checkout" && build_wheel --profile $profile --out "$work")
    local bytes
    bytes=$(stat --format %s ./*.whl)
    echo "the wheel has $bytes bytes, and may have $largest_wheel"
    ((bytes < largest_wheel))
    python3 -m venv wheel
    wheel/bin/pip install --quiet --disable-pip-version-check ./*.whl
    wheel/bin/python -I "$checkout/bindings/python/examples/attention.py"
}

for way in "${ways[@]}"; do
    "install_from_$way"
    "$way/bin/einsmith" run --einsum 'bmk,bkn->bnm' --size b=2,m=37,n=19,k=23 --check
    echo "the install from $way works"
done
