//! `einsmith tensile` and `einsmith import`.

mod faults;
mod lite;
mod reading;
mod running;

/// Four candidates, of which two are distinct, on one size.
const GEMM: &str = "GlobalParameters:
  NumElementsToValidate: -1
BenchmarkProblems:
  - - {OperationType: GEMM, DataType: s, TransposeA: True, TransposeB: False}
    - ForkParameters:
        - ThreadTile: [[2, 2], [1, 3]]
        - WorkGroup: [[16, 4, 1]]
        - DepthU: [8]
        - KernelLanguage: [Source, Assembly]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [33, 20, 17]
";
