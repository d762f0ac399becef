#!/usr/bin/env bash
# Runs every test, and ends with a list of those that were skipped.
#
#   scripts/test.sh [KIND...]
#
# With KINDs, a skip of any other kind is a failure. scripts/skips.sh lists the kinds.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
scripts/setup.sh

# One set of packages and features serves every test, so that no crate is built twice.
everything=(--locked --workspace --all-features)
test_program=$("$cargo" build "${everything[@]}" --lib --bins --tests --message-format json-render-diagnostics |
    sed -n 's|.*"executable":"\([^"]*/main-[0-9a-f]*\)".*|\1|p')

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The examples in the docs would fill the user's own cache.
export EINSMITH_CACHE=$work/cache EINSMITH_TEST_SKIPS=$work/skips

failed=()
"$cargo" test "${everything[@]}" --no-fail-fast | tee "$work/log" || failed+=("cargo test")
sed -nE 's/^test (.*) \.\.\. ignored(, )?/request\t\1\t/p' "$work/log" >>"$EINSMITH_TEST_SKIPS"
for script in bindings/*/test.sh; do
    "$script" "$target/debug" || failed+=("$script")
done
tests/runtime/report.sh "$target/debug/einsmith" "$test_program" || failed+=(tests/runtime/report.sh)
scripts/skips.sh "$EINSMITH_TEST_SKIPS" "$@" || failed+=("a test that must run here was skipped")
if ((${#failed[@]})); then
    printf 'failed: %s\n' "${failed[@]}" >&2 && exit 1
fi
