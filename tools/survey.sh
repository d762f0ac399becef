#!/usr/bin/env bash
# Runs the checks that need an NVIDIA GPU, and measures its figures in docs/performance.md, after `scripts/pack.sh --wheel`.
#
#   scripts/gpu.sh survey FOLDER [STEP...]
#
# FOLDER gets the log, the checks' own output and each comparison's JSON. The exit status is 1 if a step failed.
# EINSMITH_SHARED names a folder that holds Tensile's files in tensile/, for the steps `sweeps` and `checks`.
# The step `cpu` compares with TBLIS only if pytblis is installed. `networks` needs opt_einsum, and `workers` also Dask.
set -uo pipefail
source "$(dirname "$0")/../scripts/environment.sh"

# Steps run one at a time, since each that measures needs the machine to itself.
steps=(
    runs library latency tune features programs older lookups gradients transformer float8 quantized formats
    tuned untuned sweeps calls changing cpu dots networks workers property checks shapes unseen
)
usage() { echo "usage: scripts/gpu.sh survey FOLDER [STEP...]; the steps are: ${steps[*]}" >&2 && exit 2; }
(($#)) || usage
results=$1 && shift
for step; do [[ " ${steps[*]} " == *" $step "* ]] || usage; done
(($# == 0)) || steps=("$@")
mkdir -p "$results" || exit

device=$EINSMITH_TEST_DEVICE
matmul=(examples/matmul.contraction --size 'm=4096,n=4096,k=4096')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export EINSMITH_CACHE=$work/cache CUDA_CACHE_PATH=$work/driver CUDA_CACHE_MAXSIZE=4000000000 NO_COLOR=1

# compare NAME OPTION...: keeps every workload's times in NAME.json, and prints the suites' means.
compare() {
    timeout 100 scripts/gpu.sh compare --json "$results/$1.json" "${@:2}" >"$work/$1" 2>&1 || { cat "$work/$1" && false; }
    sed -n '/^suite/,$p' "$work/$1"
}

tensile_suite() { python3 scripts/tensile_suite.py --device "$device" "$@"; }
tensile_files() { echo "${EINSMITH_SHARED:?names no folder with the files of Tensile}/tensile"; }

step_runs() {
    einsmith run "${matmul[@]}" --device "$device" --check
    einsmith explain "${matmul[@]}" --target sm_90a | grep wgmma
    cd "$work"
    python3 -c "import numpy as np
for name, shape in ('a', (520, 264)), ('b', (264, 392)):
    np.save(name, np.random.default_rng(0).standard_normal(shape).astype('f2'))"
    einsmith run --einsum 'mk,kn->mn' --in A=a.npy --in B=b.npy --out c.npy --device "$device" --check
    python3 -c "import numpy as np
a, b, c = (np.load(name + '.npy').astype('f8') for name in 'abc')
np.testing.assert_allclose(c, a @ b, rtol=2e-3, atol=2e-3)"
}

step_library() {
    du --si dist/matmul.library
    standalone dist/matmul.library "$device"
    standalone dist/matmul.library cpu
}

step_latency() {
    timeout 30 main latency --include-ignored --nocapture --test-threads=1 --skip a_workload
    CUDA_CACHE_DISABLE=1 timeout 60 main a_workload_compiles --ignored --nocapture
}

step_tune() { timeout 30 einsmith tune "${matmul[@]}" --device "$device" --budget 10 --tunings "$work/new.tunings"; }

step_features() {
    compare features --suite orders,batched,fused,sm_80
    compare features-tuned --suite narrow,conv,kmeans --tunings bench/h100.tunings
}

step_programs() { timeout 400 python3 bench/programs.py --out "$results/programs.json"; }
step_lookups() { timeout 200 python3 bench/lookups.py; }
step_gradients() { timeout 300 python3 bench/gradients.py; }
step_transformer() { timeout 300 python3 bindings/python/examples/transformer.py --gpu --time; }
step_quantized() { timeout 100 python3 bench/quantized.py; }
step_formats() { timeout 100 python3 bench/formats.py; }

step_older() {
    timeout 100 python3 bench/programs.py --filter '^(attention|causal)' --target sm_80 --only-peers FlashAttention-2
}

step_float8() {
    compare float8 --filter '^f8_'
    timeout 60 python3 bench/float8.py
}

step_tuned() { compare tuned --workloads bench/workloads.json --tunings bench/h100.tunings; }
step_untuned() { compare untuned --workloads bench/workloads.json; }
step_shapes() { compare shapes --workloads bench/shapes.json; }
step_unseen() { compare unseen --workloads bench/unseen.json; }

step_sweeps() {
    files=$(tensile_files)
    tensile_suite --whole "$files/dgemm_kmeans.yaml" --whole "$files/configs/tests__bugs__swizzlec1.yaml"
}

step_calls() { timeout 100 scripts/gpu.sh calls; }
step_changing() { timeout 300 python3 bench/new_shapes.py --device "$device" bonds decode general hot 2>"$results/general.txt"; }

# These are the figures of the GPU's host, which has many cores and AMX.
step_cpu() { timeout 400 python3 bench/cpu.py; }
step_dots() { timeout 200 python3 bench/cpu_dots.py; }
step_networks() { timeout 100 python3 bench/networks.py calls; }
step_workers() { timeout 200 python3 bench/networks.py workers; }

# Beside the other checks, its many short launches would wait for their turns on the GPU.
step_property() {
    seq 0 500 1500 | xargs -P 4 -I FIRST env EINSMITH_TEST_SEED=FIRST EINSMITH_TEST_CASES=500 timeout 220 main property --show-output
}

# check NAME COMMAND...: starts it beside the other checks.
check() {
    (
        status=0
        timeout 180 "${@:2}" || status=$?
        echo "check $1: status $status"
    ) >"$work/check.$1" 2>&1 &
}

step_checks() {
    files=$(tensile_files)
    sanitize=(compute-sanitizer --error-exitcode 9 --tool)
    check cases main cases:: pipelines:: language::einsum
    check older env EINSMITH_TEST_DEVICE="$device@sm_80,$device@sm_89" EINSMITH_TEST_CASES=60 main property --show-output
    check host env EINSMITH_TEST_DEVICE=cpu main property
    check python scripts/gpu.sh python -n 4
    check tensile python3 scripts/tensile_suite.py "$files/configs" --device "$device" --jobs 8
    check memcheck env EINSMITH_TEST_CASES=23 "${sanitize[@]}" memcheck main property
    check synccheck env EINSMITH_TEST_CASES=12 EINSMITH_TEST_SEED=30 "${sanitize[@]}" synccheck main property
    # racecheck needs a process for each case.
    for seed in 3 6 9; do
        check "racecheck-$seed" env EINSMITH_TEST_CASES=1 EINSMITH_TEST_SEED=$seed "${sanitize[@]}" racecheck main property
    done
    wait
    cat "$work"/check.* >"$results/checks.log"
    grep -E '^check |cases passed|test result|SUMMARY|[0-9] passed.* in |files: ' "$results/checks.log"
    ! grep -q '^check .*: status [^0]' "$results/checks.log"
}

survey() {
    local step start failed=()
    for step in "${steps[@]}"; do
        echo "# $step" && start=$SECONDS
        # A test of its status, as with ||, would switch -e off inside.
        (set -e && "step_$step")
        (($? == 0)) || failed+=("$step")
        echo "# $step took $((SECONDS - start)) s"
    done
    ((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}" && false; }
}

{
    einsmith devices
    survey
} 2>&1 | tee "$results/log"
