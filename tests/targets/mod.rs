//! The code that is emitted for each target, as far as it can be checked without the hardware.

mod amd_barriers;
mod amd_emitted;
mod amd_layouts;
mod amd_loops;
mod amd_scratch;
mod atomics;
mod code_objects;
pub mod example;
mod machine_code;
mod neutrality;
mod pipelines;
mod snapshots;
