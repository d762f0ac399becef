//! From a plan to a kernel in thread form.

pub mod address;
mod allocate;
pub mod arithmetic;
pub mod cpu;
mod distribute;
mod evaluate;
mod memory;
mod pipeline;
mod prune;
mod shuffle;
mod tile;
mod vectorize;
mod work;

use crate::expression::Value;
use crate::kernel::{Form, Kernel, VerifyError, verify};
use crate::plan::gpu::Plan;
pub use shuffle::shuffle;

/// The kernel `name` of `plan`, with its tiles, its copies' threads and its pipeline spelt out.
pub(crate) fn tile_form(plan: &Plan, name: &str) -> Result<Kernel, VerifyError> {
    let checked = |kernel: Kernel| verify(&kernel, plan.nest.setting.target, Form::Tile).map(|()| kernel);
    let mut kernel = checked(tile::tile(plan, name))?;
    vectorize::vectorize(&mut kernel, plan);
    let mut kernel = checked(pipeline::pipeline(kernel, plan))?;
    // Whether buffers may overlap depends on the roles that `pipeline` made.
    allocate::allocate(&mut kernel);
    Ok(kernel)
}

/// The kernel `name` of `plan`, as LLVM and the simulator take it.
pub(crate) fn thread_form(plan: &Plan, name: &str) -> Result<Kernel, VerifyError> {
    let mut kernel = distribute::distribute(tile_form(plan, name)?, plan);
    prune::prune(&mut kernel);
    verify(&kernel, plan.nest.setting.target, Form::Thread).map(|()| kernel)
}

/// Whether `value` has so many reads that it must be written with an eye to the time of compiling it.
fn is_long(value: &Value) -> bool {
    value.reads().len() > 64
}
