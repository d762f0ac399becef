//! The last step: a kernel in thread form becomes a launch of a manifest.

use crate::kernel::{Kernel, Stmt, SyncOp};
use crate::llvm::{self, Format, LlvmError};
use crate::sim;
use crate::target::Target;
use einsmith_runtime::manifest::Launch;

/// Who is to run the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// The target itself.
    Native,
    /// The simulator.
    Simulated,
}

/// The code of `kernel`, with all that the runtime needs to start it.
pub fn launch(kernel: Kernel, target: &'static Target, code: Code) -> Result<Launch, LlvmError> {
    let mut overlaps_previous = false;
    Stmt::walk(&kernel.body, &mut |stmt| overlaps_previous |= matches!(stmt, Stmt::Sync(SyncOp::AwaitPreviousLaunch)));
    Ok(Launch {
        code: match code {
            Code::Native => llvm::emit(&kernel, target, Format::Object)?,
            Code::Simulated => sim::encode(&kernel),
        },
        block: kernel.threads,
        cluster: kernel.cluster,
        shared_bytes: kernel.shared_bytes(),
        overlaps_previous,
        args: kernel.params.into_iter().map(|param| param.arg).collect(),
        entry: kernel.name,
        grid: kernel.grid,
    })
}
