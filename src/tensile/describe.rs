//! What a file means, as JSON, without running it.

use super::config::Config;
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
    /// Why a run would refuse the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<String>,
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
            refused: group.check_supported().err().map(|refusal| refusal.to_string()),
        };
        format!("\n  {}", serde_json::to_string(&description).expect("plain data encodes"))
    });
    format!("[{}\n]\n", lines.collect::<Vec<_>>().join(","))
}
