# Sourced by the other scripts: goes to the repository's root, and puts what setup.sh installed on the PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
# Only once, since PyO3 is built again whenever the PATH differs.
[[ $PATH == "$tools/venv/bin:"* ]] || export PATH="$tools/venv/bin:$tools/bin:$PATH"
cargo=${CARGO:-cargo}
target=${CARGO_TARGET_DIR:-$PWD/target}
