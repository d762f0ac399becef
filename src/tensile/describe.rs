//! What a file means, as JSON, without running it.

use super::config::Config;
use super::problem::{Additions, ProblemType};
use serde::Serialize;

#[derive(Serialize)]
struct Description {
    einsum: String,
    data_type: &'static str,
    dest_data_type: &'static str,
    compute_data_type: &'static str,
    high_precision_accumulate: bool,
    use_beta: bool,
    num_sizes: u64,
    first_size: Option<Vec<i64>>,
    last_size: Option<Vec<i64>>,
    fork_permutations: u128,
    #[serde(flatten)]
    additions: Option<Added>,
    /// Why a run would refuse the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<String>,
}

/// What TensileLite adds. Types are einsmith's, since the letters of 8-bit floats have two meanings.
#[derive(Serialize)]
struct Added {
    name: String,
    /// As A and B are stored.
    operand_types: [String; 2],
    tf32: bool,
    scale_ab: Option<String>,
    scale_cd: bool,
    scale_alpha_vec: bool,
    bias_type: Option<String>,
    /// The tensor whose sums are the gradient of the bias.
    bias_source: Option<String>,
    bias_batch_stride: Option<i64>,
    factor_dim: usize,
    activation: &'static str,
    gradient: bool,
    e_type: Option<String>,
    amax_type: Option<String>,
    grouped: bool,
}

impl Added {
    fn of(problem: &ProblemType, additions: &Additions) -> Added {
        Added {
            name: format!("{}{}", problem.name(), problem.name_of_choice()),
            operand_types: [0, 1].map(|side| additions.stored[side].elements[side].to_string()),
            tf32: problem.tf32,
            scale_ab: additions.operand_scales.map(|mode| format!("{mode:?}")),
            scale_cd: additions.result_scales,
            scale_alpha_vec: additions.alpha_vector,
            bias_type: additions.bias.map(|bias| bias.data_type.element().to_string()),
            bias_source: additions.bias.and_then(|bias| bias.sums).map(|tensor| format!("{tensor:?}")),
            bias_batch_stride: additions.bias.map(|bias| bias.batch_stride),
            factor_dim: additions.along,
            activation: additions.activation.name(),
            gradient: additions.gradient,
            e_type: additions.auxiliary.map(|each| each.element().to_string()),
            amax_type: additions.amax.map(|each| each.element().to_string()),
            grouped: additions.grouped,
        }
    }
}

/// A list with one object for each group, each on a line.
pub fn describe(config: &Config) -> String {
    let lines = config.groups.iter().map(|group| {
        let problem = &*group.problem;
        let (first_size, last_size) = group.sizes.ends(problem, config.globals.sort_problems).unzip();
        let description = Description {
            einsum: problem.einsum(),
            data_type: problem.data.letter,
            dest_data_type: problem.dest.letter,
            compute_data_type: problem.compute.letter,
            high_precision_accumulate: problem.high_precision_accumulate,
            use_beta: problem.use_beta,
            num_sizes: group.sizes.count(),
            first_size,
            last_size,
            fork_permutations: group.fork.permutations,
            additions: problem.additions.as_ref().map(|additions| Added::of(problem, additions)),
            refused: group.check_supported().err().map(|refusal| refusal.to_string()),
        };
        format!("\n  {}", serde_json::to_string(&description).expect("plain data encodes"))
    });
    format!("[{}\n]\n", lines.collect::<Vec<_>>().join(","))
}
