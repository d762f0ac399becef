//! The entry point of the fuzz target.

use super::candidate::Candidate;
use super::sweep::Sweep;
use super::{File, import, solution};
use crate::api::device::Destination;

/// How many groups, sizes and candidates are looked at, since a few lines may stand for millions.
const FEW: usize = 3;
const MOST_SIZES: u64 = 1000;

/// Takes `text` through the reader and the translation into source and schedules. Nothing is planned or run.
///
/// # Panics
/// On a bug, such as a translation that is not valid source.
pub fn read(text: &str) {
    let file = match File::read("fuzz.yaml", text) {
        Ok(file) => file,
        Err(report) => return drop(format!("{report:?}")),
    };
    let destination = Destination::of_target("gfx942").expect("it is a target");
    let supported = file.config.groups.iter().filter(|group| group.check_supported().is_ok());
    for group in supported.filter(|group| group.sizes.count() <= MOST_SIZES).take(FEW) {
        group.sizes.ends(&group.problem, file.config.globals.sort_problems);
        let sweep = match Sweep::new(group, &file.config.globals, &destination, Some(FEW)) {
            Ok(sweep) => sweep,
            Err(report) if report.is::<einsmith_runtime::CallError>() => continue,
            Err(report) => panic!("{report:?}"),
        };
        import::formatted(&sweep, Vec::new()).expect("the translation is valid source");
        for ordinal in (0..group.fork.count()).rev().take(FEW) {
            let Ok(Candidate { conditions, .. }) = sweep.candidate(ordinal) else { continue };
            sweep.largest(&conditions);
            solution::name(group, ordinal);
        }
    }
}

#[cfg(test)]
mod tests {
    const FILES: [&str; 5] = [
        "GlobalParameters: { DataInitTypeAlpha: 3 , BufferOffsetA: 1 }
BenchmarkProblems: [ [ { DataType: 4xi8 , DestDataType: I , Batched: 1 , SetConstStrideB: [ [ 2 , 0 ] ] } , {
  ForkParameters: [ ThreadTile: [ [ 2 , 32 ] ] , WorkGroup: [ [ 64 , 4 , 1 ] ] , DepthU: [ -2 , 8 ] ,
    MatrixInstruction: [ [ 32 , 32 , 1 , 2 ] , [ 16 , 16 , 4 , 1 , 1 , 4 , 2 , 2 , 2 ] , [ ] ] , VectorWidth: [ 1 ] ,
    AssertSizeMultiple: [ { 0 : 4 } ] , Groups: [ [ { StaggerU: 2 } ] ] ] ,
  BenchmarkFinalParameters: [ ProblemSizes: [ Range: [ &r [ 16 , 16 , 16 , 128 ] , 0 , *r ] , Exact: [ 1 , 2 , 3 , 4 ] ] ] } ] ]",
        "ProblemType: { OperationType: TensorContraction , DataType: z , IndexAssignmentsA: [ 0 , 2 , 3 ] , NumIndicesC: 2 ,
  IndexAssignmentsB: [ 1 , 2 , 3 ] , ZeroPadA: [ [ 0 , 2 , -1 , 1 ] ] , ZeroPadB: [ [ 1 , 2 , 1 , 2 ] ] , MirrorDimsB: [ 2 ] }
BenchmarkFinalParameters: [ ProblemSizes: [ Exact: { sizes: [ 9 , 5 , 3 , 2 ] , stridesA: [ 2 , 1 , 30 ] , padStartA: [ 1 ] } ] ]",
        "ProblemType: { OperationType: ConvolutionBackwardWeights , DataType: h ,
  ConvolutionConfig: [ TensorAFormat: NHWC , Filter: 3x2 , Stride: NxN , PadStart: 1x0 , PackedFilterDims: 1 ] }
BenchmarkFinalParameters: [ ProblemSizes: [ Conv: { n: 2 , c: 3 , k: 4 , h: 7 , w: 5 , u: 1 , v: 2 , x: 2 } ] ]",
        "GlobalParameters: { DataInitValueActivationArgs: [ 0.5 , 2 ] }
ProblemType: { DataType: F8N , DataTypeA: h , DestDataType: 4 , ComputeDataType: s , Batched: 1 , UseBeta: 1 ,
  UseBias: 3 , UseScaleAlphaVec: 3 , UseScaleAB: Scalar , UseScaleCD: 1 , Activation: 1 , UseE: 1 , DataTypeE: 7 ,
  Gradient: 0 , OutputAmaxD: 1 , DataTypeAmaxD: 0 , GroupedGemm: 0 , SetConstStrideBias: [ [ 2 , 40 ] ] , BiasSrc: D }
BenchmarkFinalParameters: [ ProblemSizes: [ Exact: [ 9 , 5 , 2 , 3 ] ] , BiasTypeArgs: [ 0 ] , FactorDimArgs: [ 1 ] ,
  ActivationArgs: [ [ Enum: tanh ] ] ]",
        "ProblemType: { DataType: 8 , DataTypeB: 8 , DestDataType: 8 , ComputeDataType: 6 , Batched: 1 , GroupedGemm: 1 ,
  Gradient: 1 , UseBias: 0 , UseScaleAB: Vector , Activation: 1 , ActivationType: leakyrelu , DataTypeE: 6 }
ForkParameters: [ GlobalSplitU: [ 0 , 2 ] ]
BenchmarkFinalParameters: [ ProblemSizes: [ Exact: [ 9 , 5 , 2 , 3 ] , Range: [ [ 1 , 2 ] , 0 , [ 3 ] ] ] ]",
    ];
    const WORDS: &str =
        "0 1 2 3 -1 17 1024 1048576 281474976710656 9223372036854775807 ~ [] {} x True 0x0 1x1 NxN *r \"";

    #[test]
    fn files_with_words_changed_are_read_or_refused() {
        let (mut random, words) = (fastrand::Rng::with_seed(1), WORDS.split(' ').collect::<Vec<_>>());
        for file in FILES {
            assert!(super::File::read("whole.yaml", file).is_ok(), "{file}");
            for _ in 0..1000 {
                let mut parts: Vec<_> = file.split(' ').collect();
                for _ in 0..3 {
                    let at = random.usize(..parts.len());
                    if parts[at].starts_with(char::is_alphanumeric) && !parts[at].ends_with(':') {
                        parts[at] = words[random.usize(..words.len())];
                    }
                }
                let text = parts.join(" ");
                assert!(std::panic::catch_unwind(|| super::read(&text)).is_ok(), "{text}");
            }
        }
    }
}
