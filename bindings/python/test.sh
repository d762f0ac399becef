#!/usr/bin/env bash
# Tests the Python package with the native part in the folder BUILT. Other arguments go to pytest.
#
#   bindings/python/test.sh BUILT [ARGUMENT...]
set -euo pipefail
built=$(realpath "${1:?usage: bindings/python/test.sh BUILT [ARGUMENT...]}")
shift
source "$(dirname "$0")/../../scripts/environment.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# This is the wheel's content. Making the wheel itself would build the compiler again, with other features.
cp -r bindings/python/python/einsmith "$work"
ln -s "$built/libeinsmith_python.so" "$work/einsmith/_native.abi3.so"
export PATH=$built:$PATH PYTHONPATH=$work EINSMITH_CACHE=$work/cache HYPOTHESIS_STORAGE_DIRECTORY=$work/hypothesis

python=$tools/frameworks/bin/python
[[ -x $python ]] || python=python3
"$python" -m pytest -q -rs -p no:cacheprovider -n auto --maxprocesses 4 --dist loadfile bindings/python/tests "$@"
(cd "$work" && python3 -m mypy.stubtest einsmith._native --mypy-config-file "$OLDPWD/mypy.ini")
