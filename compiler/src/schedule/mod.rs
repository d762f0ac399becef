//! The choices that change how fast a contraction runs: their record, its syntax, and how two combine.

mod overlay;
pub mod syntax;

/// Numbers by the name of an index or tensor, in the order written.
pub type Named<T> = Vec<(String, T)>;

/// The choices that change a contraction's speed and never its meaning. What is left out, the compiler chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// `include(scale, Y_1)`: the other statements that this statement's kernel computes.
    pub include: Vec<String>,
    /// `keep(H)`: statements that are stored by a kernel of their own, and fused into no other.
    pub keep: Vec<String>,
    /// `fuse(b, s)`, repeatable: indices, outermost first, that are contiguous in every tensor and act as the last.
    pub fuse: Vec<Vec<String>>,
    /// `tile(m=128, n=256, k=64)`: the extent of a work-group's tile. A printed schedule names every index.
    pub tile: Named<u32>,
    /// `threads(m=16, n=16)`: threads per index for `fma`; 1 for an index left out.
    pub threads: Named<u32>,
    /// `waves(m=2, n=4)`: how many of the groups that issue a matrix instruction lie along each index's side.
    pub waves: Named<u32>,
    /// `micro(m=6, n=64)`: on a CPU, the extent of the tile that is held in registers.
    pub micro: Named<u32>,
    /// `lanes(n)`: on a CPU, the index that runs along a vector.
    pub lanes: Option<String>,
    /// `instruction(wgmma)`, `instruction(mfma, m16n16k16)`.
    pub instruction: Option<Instruction>,
    /// `rows(B)`: the operand, by its first tensor, that gives the instruction's rows.
    pub rows: Option<String>,
    /// `stages(4)`: the depth of the pipeline into shared memory.
    pub stages: Option<u32>,
    /// `cluster(m=2)`: work-groups along an index that share their loads.
    pub cluster: Named<u32>,
    /// `split_k(32)`, `split_k(32, atomic, interleaved, adjacent)`.
    pub split_k: Option<SplitK>,
    /// `stream_k(on)`, `stream_k(off)`: whether resident work-groups share the steps of all tiles evenly.
    pub stream_k: Option<bool>,
    /// `load(A=tma, B=async)`: how each operand, named by its first tensor, reaches the instruction.
    pub load: Named<Transport>,
    /// `repack(A=k)`: operands that an earlier launch copies to the workspace, contiguous along that index.
    pub repack: Named<String>,
    /// `decode(W)`: operands whose tensors pass through shared memory as they are stored, and are computed in registers.
    pub decode: Vec<String>,
    /// `method(split)`, `method(three)`: the word of `precision` that the product makes use of.
    pub method: Option<Method>,
    /// `store(staged)`: how results reach memory.
    pub store: Option<StorePath>,
    /// `vector(A=4, C=2)`: the most elements of a tensor that one instruction moves to or from global memory.
    pub vector: Named<u32>,
    /// `producers(128)`: threads that only load; with 0, the threads that multiply also load.
    pub producers: Option<u32>,
    /// `persistent(1)`: work-groups per unit that each walk many tiles; with 0, there is one per tile.
    pub persistent: Option<u32>,
    /// `order(m, n)`: the indices along which consecutive work-groups advance, fastest first.
    pub order: Vec<String>,
    /// `band(8)`: tiles along the first index of the order that are walked together across the second.
    pub band: Option<u32>,
    /// `stagger(32)`: neighbouring work-groups start their reduction at up to this many different steps.
    pub stagger: Option<u32>,
    /// `multiple_of(k=8)`: extents, by index, that the kernel may assume; other problems are refused.
    pub multiple_of: Named<u32>,
}

/// A family of instructions, and optionally one shape `[m, n, k]` of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Instruction {
    pub family: crate::target::Family,
    pub shape: Option<[u32; 3]>,
}

impl Instruction {
    /// Whether `atom` is of its family, and of its shape if it has one.
    pub fn admits(self, atom: &crate::target::MmaAtom) -> bool {
        atom.family == self.family && self.shape.is_none_or(|shape| shape == atom.shape)
    }
}

/// Work-groups that share one tile's reduction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SplitK {
    /// How many.
    pub ways: u32,
    /// They add with atomics, in no fixed order.
    pub atomic: bool,
    /// They take steps in turn, not one contiguous range each.
    pub interleaved: bool,
    /// The work-groups of one tile are launched next to each other.
    pub adjacent: bool,
}

/// How an operand reaches the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// `tma`: the tensor memory accelerator (TMA) fills shared memory.
    Tma,
    /// `async`: each thread starts copies from global to shared memory.
    Async,
    /// `registers`: threads load, compute and store to shared memory.
    Registers,
    /// `direct`: each thread loads its own operands, with no shared memory.
    Direct,
}

/// A way to take a product as several others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// `split`: each `f32` is three `bf16` pieces, and six products of those stand for one.
    Split,
    /// `three`: a complex product is three real ones.
    Three,
}

/// How results reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StorePath {
    /// `direct`: from the accumulators.
    Direct,
    /// `staged`: through shared memory, and out in the result's own order.
    Staged,
    /// `tma`: through shared memory and TMA.
    Tma,
}

/// The schedules of a program's contractions, each under the name of its result; with no name, of the costliest.
///
/// It is written `tile(m=64) stages(2) for T { tile(i=32) }`, which is what `--schedule` takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedules(pub Vec<(Option<String>, Schedule)>);
