//! Barriers, fences and waits.

use super::ptx::Ptx;
use crate::kernel::{Queue, Slot, SyncOp};
use crate::llvm::Walker;

pub fn write(walker: &mut Walker, op: &SyncOp) {
    // Accumulators pass through a fence or a wait, or LLVM could move their uses to the wrong side of it.
    let pinned: &[Slot] = match op {
        SyncOp::WaitGroups { regs, .. } | SyncOp::MmaFence { regs } => regs,
        _ => &[],
    };
    let mut ptx = Ptx::default();
    ptx.updated(&walker.operands(pinned));
    let text = spell(&mut ptx, walker, op);
    ptx.run_into(walker, pinned, text);
}

fn spell<'c>(ptx: &mut Ptx<'c>, walker: &mut Walker<'_, 'c>, op: &SyncOp) -> String {
    let mut barrier = |at| ptx.place(walker.integers.place(at));
    match *op {
        SyncOp::Barrier => "bar.sync 0;".into(),
        SyncOp::NamedBarrier { id, threads } => format!("bar.sync {}, {threads};", ptx.integer(walker, id)),
        SyncOp::PassBarrier { id, threads } => format!("bar.arrive {}, {threads};", ptx.integer(walker, id)),
        SyncOp::WaveBarrier => "bar.warp.sync -1;".into(),
        SyncOp::ClusterBarrier => "barrier.cluster.arrive; barrier.cluster.wait;".into(),
        SyncOp::InitBarrier { at, count } => format!("mbarrier.init.shared::cta.b64 {}, {count};", barrier(at)),
        SyncOp::FenceBarrierInit => "fence.mbarrier_init.release.cluster;".into(),
        SyncOp::Arrive { at, peer: None } => format!("mbarrier.arrive.shared::cta.b64 _, {};", barrier(at)),
        SyncOp::Arrive { at, peer: Some(peer) } => {
            let own = ptx.value(walker.integers.place(at).pointer(walker.ir));
            let map = format!("mapa.shared::cluster.u32 remote, {own}, {};", ptx.integer(walker, peer));
            format!("{{ .reg .b32 remote; {map} mbarrier.arrive.shared::cluster.b64 _, [remote]; }}")
        }
        SyncOp::ArriveExpect { at, bytes } => {
            format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {}, {bytes};", barrier(at))
        }
        SyncOp::ArriveAfterCopies { at } => format!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 {};", barrier(at)),
        SyncOp::Wait { at, parity } => {
            let at = barrier(at);
            let test = format!("mbarrier.try_wait.parity.shared::cta.b64 done, {at}, {};", ptx.integer(walker, parity));
            format!("{{ .reg .pred done; again: {test} @!done bra again; }}")
        }
        SyncOp::Commit(Queue::Copies) => "cp.async.commit_group;".into(),
        SyncOp::Commit(Queue::TensorStores) => "cp.async.bulk.commit_group;".into(),
        SyncOp::Commit(Queue::Mma) => "wgmma.commit_group.sync.aligned;".into(),
        SyncOp::WaitGroups { queue, pending, .. } => match queue {
            Queue::Copies => format!("cp.async.wait_group {pending};"),
            Queue::TensorStores => format!("cp.async.bulk.wait_group.read {pending};"),
            Queue::Mma => format!("wgmma.wait_group.sync.aligned {pending};"),
        },
        SyncOp::MmaFence { .. } => "wgmma.fence.sync.aligned;".into(),
        SyncOp::ProxyFence => "fence.proxy.async.shared::cta;".into(),
        SyncOp::AwaitPreviousLaunch => "griddepcontrol.wait;".into(),
        SyncOp::AllowNextLaunch => "griddepcontrol.launch_dependents;".into(),
    }
}
