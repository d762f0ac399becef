//! The compiler's instructions to the runtime: which code to launch for a call, and with what.

use crate::{CallError, Element, HostExpr, InputWindow, Problem, Signature};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// One contraction, compiled for one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The target's name, such as `sm_90a`.
    pub target: String,
    /// What the contraction takes and gives.
    pub signature: Signature,
    /// A call runs the first variant whose guard holds.
    pub variants: Vec<Variant>,
    /// The BLAKE3 hash of its source after the name, without comments, white space, `sizes` or `schedule` blocks.
    pub definition: [u8; 32],
}

/// The launches that compute a contraction for the calls that pass a guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// Everything that the code assumes beyond the signature.
    pub guard: Vec<Condition>,
    /// The schedule, in source syntax.
    pub schedule: String,
    /// The memory between launches.
    pub workspace: Vec<Temporary>,
    /// The launches, in order.
    pub launches: Vec<Launch>,
    /// The runs of launches that are sliced, in order.
    pub repeats: Vec<Repeat>,
    /// The signature's windows, and then the parts of tensors that the slices of those runs take.
    pub windows: Vec<Window>,
    /// It takes no call that needs a larger workspace than this.
    pub max_workspace: Option<u64>,
}

/// One entry of the workspace. It starts at a multiple of 256 bytes, and holds nothing when its life starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Temporary {
    /// Its size.
    pub bytes: HostExpr,
    /// The launches during which no other may have its memory.
    pub live: Range<usize>,
    /// Whether it lives within one slice of a [`Repeat`], so that each worker has its own.
    pub is_local: bool,
}

/// Launches that run once for each slice.
///
/// Their expressions see further extents after the signature's: the number of the way, the slice's number along each
/// cut, and then the `values`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeat {
    /// Entries of [`Variant::launches`].
    pub launches: Range<usize>,
    /// The number of slices along each cut. The last varies fastest.
    pub counts: Vec<HostExpr>,
    /// Such numbers as a slice's start and size. Each may use those before it.
    pub values: Vec<HostExpr>,
    /// The slices are divided into this many even ranges. One range runs in order, and no two write the same memory.
    pub ways: HostExpr,
    /// The most ways that run at once.
    pub workers: HostExpr,
}

/// A tensor that starts inside another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// A parameter or a temporary.
    pub on: Storage,
    /// The bytes from its element 0, in the current slice.
    pub offset: HostExpr,
}

impl From<&InputWindow> for Window {
    fn from(window: &InputWindow) -> Window {
        Window { on: Storage::Parameter(window.parameter), offset: window.offset.clone() }
    }
}

/// One clause of a guard. It fails if its expression overflows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Condition {
    /// The value lies between the two bounds, inclusive.
    Within(HostExpr, i64, i64),
    /// The value is a multiple of the number.
    MultipleOf(HostExpr, i64),
}

/// One kernel launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// PTX, an AMD code object, a host object, or a kernel for the simulator.
    pub code: Vec<u8>,
    /// The kernel's symbol in `code`.
    pub entry: String,
    /// The number of work-groups, a multiple of `cluster`. A launch of none is skipped.
    pub grid: HostExpr,
    /// Threads in a work-group.
    pub block: u32,
    /// Work-groups in a cluster.
    pub cluster: u32,
    /// Shared memory of a work-group; on the host, the scratch memory of a task. An AMD code object declares its own.
    pub shared_bytes: u32,
    /// Whether the kernel itself waits for the launch before it, and so may start while that one ends.
    pub overlaps_previous: bool,
    /// The kernel's arguments, in order.
    pub args: Vec<Arg>,
}

/// The memory behind a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Storage {
    /// An entry of [`Signature::parameters`].
    Parameter(usize),
    /// An entry of [`Variant::workspace`].
    Workspace(usize),
    /// An entry of [`Variant::windows`].
    Window(usize),
}

/// One argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arg {
    /// The address of element 0.
    Pointer(Storage),
    /// The bits of a scalar parameter (first) in the low end of 64; of a complex one, part 0 or 1 (second).
    Scalar(usize, usize),
    /// A 64-bit integer.
    Int(HostExpr),
    /// A 128-byte descriptor for the tensor memory accelerator (TMA), passed by value.
    TensorMap(TensorMapSpec),
}

/// A tensor as TMA sees it, contiguous dimension first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMapSpec {
    /// The tensor's memory.
    pub storage: Storage,
    /// Only its size matters: TMA moves bits.
    pub element: Element,
    /// The extent of each of up to five dimensions.
    pub extents: Vec<HostExpr>,
    /// The stride in bytes of each dimension after the first.
    pub strides: Vec<HostExpr>,
    /// The sides of the box that one instruction copies.
    pub sides: Vec<u32>,
    /// The span of the shared-memory swizzle in bytes: 0, 32, 64 or 128.
    pub swizzle: u32,
}

impl Manifest {
    /// Refuses a manifest that refers to an extent, a parameter or a temporary that it lacks.
    pub(crate) fn check(&self) -> Result<(), CallError> {
        let Signature { name, extents, parameters, result_count, equalities, .. } = &self.signature;
        let axes = parameters.iter().flat_map(|parameter| parameter.shape.iter().flatten());
        let mut named = axes.chain(equalities.iter().flat_map(|equality| &equality.extents));
        let is_tensor = |position: usize| parameters.get(position).map(|parameter| parameter.shape.is_some());
        let behind = |variant: &Variant, storage| match storage {
            Storage::Window(window) => variant.windows.get(window).map_or(storage, |window| window.on),
            whole => whole,
        };
        let exists = |variant: &Variant, arg: &Arg| match (arg, arg.storage().map(|it| behind(variant, it))) {
            (_, Some(Storage::Window(_))) => false,
            (_, Some(Storage::Parameter(position))) => is_tensor(position) == Some(true),
            (_, Some(Storage::Workspace(temporary))) => temporary < variant.workspace.len(),
            (Arg::Scalar(position, _), _) => is_tensor(*position) == Some(false),
            _ => true,
        };
        let is_whole =
            |variant: &Variant| variant.launches.iter().flat_map(|launch| &launch.args).all(|arg| exists(variant, arg));
        let reason = if !(1..=parameters.len()).contains(result_count) {
            "it lacks a result"
        } else if self.signature.results().iter().any(|result| result.shape.is_none()) {
            "a result is no tensor"
        } else if named.any(|&extent| extent >= extents.len()) {
            "it refers to an extent that it lacks"
        } else if !self.variants.iter().all(is_whole) {
            "a launch refers to an argument that it lacks"
        } else if !self.variants.iter().all(Variant::has_ordered_repeats) {
            "its slices repeat launches that it lacks"
        } else {
            return Ok(());
        };
        Err(CallError::Manifest { contraction: name.clone(), reason })
    }
}

impl Variant {
    /// Whether the guard holds for `problem` on a device of `units`.
    pub fn accepts(&self, problem: &Problem, units: u32) -> bool {
        self.guard.iter().all(|condition| condition.holds(problem, units))
    }

    fn has_ordered_repeats(&self) -> bool {
        let ends = self.repeats.iter().flat_map(|repeat| [repeat.launches.start, repeat.launches.end]);
        ends.chain([self.launches.len()]).is_sorted()
    }
}

impl Condition {
    /// Whether the clause holds for `problem` on a device of `units`.
    pub fn holds(&self, problem: &Problem, units: u32) -> bool {
        let (Condition::Within(value, ..) | Condition::MultipleOf(value, _)) = self;
        value.evaluate(problem, units).is_some_and(|value| match *self {
            Condition::Within(_, least, most) => (least..=most).contains(&value),
            Condition::MultipleOf(_, divisor) => value.unsigned_abs().is_multiple_of(divisor.unsigned_abs()),
        })
    }
}

impl Arg {
    /// The memory whose address the argument holds.
    pub(crate) fn storage(&self) -> Option<Storage> {
        match self {
            Arg::Pointer(storage) | Arg::TensorMap(TensorMapSpec { storage, .. }) => Some(*storage),
            Arg::Scalar(..) | Arg::Int(_) => None,
        }
    }
}
