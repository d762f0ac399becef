//! Statements on whole tiles. The layouts of the accumulators and of shared memory are the plan's.

use super::{Address, Buffer, Expr, Printer, Slot};
use crate::layout::Layout;
use einsmith_runtime::Element;
use itertools::Itertools;

/// A box of an operand or of the result.
#[derive(Clone, Debug)]
pub struct View {
    /// The tensor's name.
    pub name: String,
    /// Where the tile starts along every index of the contraction.
    pub origin: Vec<Expr>,
    /// The indices that this tensor has, each with the tile's extent.
    pub extents: Vec<(usize, u32)>,
}

/// One slot of a ring of tiles in shared memory.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RingSlot {
    pub buffer: Buffer,
    pub slot: Expr,
}

/// Where an operand is read from: a slot of the ring, or else global memory.
pub type Source = (View, Option<RingSlot>);

/// A copy of one side's tile from global to shared memory.
#[derive(Clone, Debug)]
pub struct TileCopy {
    /// Which side.
    pub side: usize,
    /// What is copied.
    pub from: View,
    /// Where it goes.
    pub to: RingSlot,
    /// The name of the transport.
    pub via: String,
    /// From threads and their elements to the indices. The `vectorize` pass sets it, unless the copy engine copies.
    pub threads: Layout,
    /// The part of the copy that this statement does.
    pub phase: CopyPhase,
    /// The condition under which anything is read.
    pub live: Expr,
    /// The barrier on which the copy engine completes.
    pub barrier: Option<Address>,
}

/// A copy through registers may be split around other work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyPhase {
    /// All of it.
    Whole,
    /// The loads.
    Fetch,
    /// The stores of what the last `Fetch` of this side loaded.
    Deposit,
}

/// A step in the protocol between who fills the ring and who reads it. The `pipeline` pass replaces them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingOp {
    /// Waits for a free slot.
    Acquire,
    /// Says that the slot will be full once its copies end.
    Publish,
    /// Waits for a full slot.
    Await,
    /// Frees the slot.
    Release,
}

/// A statement of the tile form.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum TileOp {
    /// Sets the accumulators to the reduction's identity.
    Clear {
        acc: Vec<Slot>,
        element: Element,
    },
    Copy(TileCopy),
    /// Loads one slice of a step's operands into registers, ahead of the `Mma` of that slice.
    Read {
        operands: Vec<Source>,
        slice: u32,
    },
    /// Adds one step's terms, or those of a slice that has been read.
    Mma {
        acc: Vec<Slot>,
        operands: Vec<Source>,
        instruction: String,
        slice: Option<u32>,
    },
    /// Adds the accumulators of a run to the totals, and starts the next run.
    Carry {
        acc: Vec<Slot>,
        totals: Vec<Slot>,
    },
    /// Joins the accumulators of the threads that share a sum, through `exchange` where shuffles do not reach.
    Reduce {
        acc: Vec<Slot>,
        exchange: Option<Buffer>,
    },
    /// Runs the epilogue and stores. With `staging`, `threads` is who copies what out of it.
    Store {
        acc: Vec<Slot>,
        to: View,
        staging: Option<Buffer>,
        threads: Layout,
    },
    /// Waits until the copy engine has read all that it was given to store.
    Drain,
    Ring(RingOp),
}

impl TileOp {
    /// The statement in a dump.
    pub(crate) fn describe(&self, printer: &Printer) -> String {
        let view = |view: &View| {
            let mut extents =
                view.extents.iter().map(|&(index, extent)| format!("{} +: {extent}", printer.expr(view.origin[index])));
            format!("{}[{}]", view.name, extents.join(", "))
        };
        let slot = |ring: &RingSlot| format!("{}[{}]", printer.buffer(ring.buffer), printer.expr(ring.slot));
        let sources = |operands: &[Source]| {
            operands.iter().map(|(from, ring)| ring.as_ref().map_or_else(|| view(from), slot)).join(", ")
        };
        let through = |buffer: &Option<Buffer>| {
            buffer.map_or(String::new(), |buffer| format!(" through {}", printer.buffer(buffer)))
        };
        let spread =
            |threads: &Layout| if *threads == Layout::default() { String::new() } else { format!(" as {threads}") };
        match self {
            TileOp::Clear { acc, .. } => format!("clear {}", printer.slots(acc)),
            TileOp::Copy(copy) => {
                let verb = match copy.phase {
                    CopyPhase::Whole => "copy",
                    CopyPhase::Fetch => "fetch",
                    CopyPhase::Deposit => "deposit",
                };
                let (to, from, mask) = (slot(&copy.to), view(&copy.from), printer.mask(copy.live));
                format!("{verb} {to} <- {from} by {}{}{mask}", copy.via, spread(&copy.threads))
            }
            TileOp::Read { operands, slice } => format!("read slice {slice} of {}", sources(operands)),
            TileOp::Mma { acc, operands, instruction, slice } => {
                let operands = slice.map_or_else(|| sources(operands), |slice| format!("slice {slice}"));
                format!("{} += {instruction}({operands})", printer.slots(acc))
            }
            TileOp::Carry { acc, totals } => format!("carry {} into {}", printer.slots(acc), printer.slots(totals)),
            TileOp::Reduce { acc, exchange } => {
                format!("reduce {} across threads{}", printer.slots(acc), through(exchange))
            }
            TileOp::Store { acc, to, staging, threads } => {
                format!("store {} <- epilogue({}){}{}", view(to), printer.slots(acc), through(staging), spread(threads))
            }
            TileOp::Drain => "drain stores".to_owned(),
            TileOp::Ring(op) => format!("{op:?}").to_lowercase(),
        }
    }
}
