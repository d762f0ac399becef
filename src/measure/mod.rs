//! Running kernels on test data: checking their results and timing them, in this process or in a worker.

pub mod bench;
#[doc(hidden)]
pub mod harness;
pub mod tensor;
pub mod worker;
pub mod workload;
