#!/usr/bin/env bash
# Prints the skipped tests of the file LIST. With KINDs, fails if it has a skip of any other kind.
#
#   scripts/skips.sh LIST [KIND...]
#
# Each line of LIST has a kind, a test and a reason, with tabs between them. The kind is what the test lacks:
#
#   machine    a GPU, or another trait of the machine that nothing can install
#   files      the outside files under EINSMITH_SHARED
#   package    something that `scripts/setup.sh all` installs
#   request    being asked for, with `--ignored`: it takes a measurement
set -euo pipefail
list=${1:?usage: scripts/skips.sh LIST [KIND...]}
shift

echo "skipped: $(cut -f2 "$list" | sort -u | wc -l)"
status=0
while IFS=$'\t' read -r kind test reason; do
    if (($# == 0)) || [[ " $* " == *" $kind "* ]]; then
        echo "  $test: $reason"
    else
        echo "  $test MUST RUN HERE: $reason"
        status=1
    fi
done < <(sort -u "$list")
exit $status
