//! The files of TensileLite, hipBLASLt's dialect. The unit tests in `src/tensile/mutants.rs` check their oracle.

mod hipblaslt;
mod reading;
mod running;

use crate::sandbox::Sandbox;
use serde_json::Value;

/// Fractions in every tensor, since the files' constants would hide a swapped scale or a wrong index.
const RANDOM_DATA: &str = "--global-parameters NumElementsToValidate=-1 BoundsCheck=1 PrintLevel=1 PrintWinnersOnly=0 \
    DataInitTypeAlpha=2 DataInitTypeBeta=17 DataInitTypeA=21 DataInitTypeB=21 DataInitTypeC=21 DataInitTypeE=21 \
    DataInitTypeBias=21 DataInitTypeScaleA=21 DataInitTypeScaleB=21 DataInitTypeScaleC=21 DataInitTypeScaleD=21 \
    DataInitTypeScaleAlphaVec=21 NumWarmups=0 EnqueuesPerSync=1";

fn describe(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    serde_json::from_str(&sandbox.succeeds(&format!("tensile {file} --describe"))).unwrap()
}

/// A configuration of one group with one candidate. `stage` follows the sizes in `BenchmarkFinalParameters`.
fn config(problem: &str, sizes: &str, stage: &str) -> String {
    format!(
        "BenchmarkProblems:
- - {{Batched: True, {problem}}}
  - ForkParameters: [MatrixInstruction: [[16, 16, 4, 1, 1, 1, 1, 1, 1]], DepthU: [32], VectorWidthA: [1]]
    BenchmarkFinalParameters: [ProblemSizes: [{sizes}], {stage}]
"
    )
}
