#!/usr/bin/env bash
# Tests bench/report.py with the command and the test program that are given. Other arguments go to pytest.
#
#   tests/runtime/report.sh EINSMITH TEST_PROGRAM [ARGUMENT...]
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$(realpath -e "${1:?}")" "$work/einsmith"
ln -s "$(realpath -e "${2:?}")" "$work/main"
shift 2
source "$(dirname "$0")/../../scripts/environment.sh"

python=$tools/frameworks/bin/python
[[ -x $python ]] || python=python3
# The package's conftest.py lists the skips.
PATH=$work:$PATH PYTHONPATH=bench:bindings/python \
    "$python" -m pytest -q -rs -p no:cacheprovider -p conftest tests/runtime/test_report.py "$@"
