//! Copies from global to shared memory.

use super::evaluate::{Fetched, Point};
use super::layouts::Holder;
use super::memory::{Cell, Memory};
use super::{At, Lowering, Role, transpose};
use crate::expression::{Access, Subscript, Value};
use crate::kernel::{Address, Expr, Int, ParamId, Stmt};
use crate::layout::Dim::{Reg, Thread};
use crate::layout::Layout;
use crate::lower::expression::is_long;
use crate::target::VECTOR_BYTES;
use crate::tile::{Load, Loop, MOST_UNROLLED_VECTORS, TensorCopy, ThreadCopy, TileStmt, Transfer};
use einsmith_runtime::manifest::Arg;
use itertools::{Itertools, iproduct};

/// A load that threads make, with who takes which element.
struct Spread<'a> {
    load: &'a Load,
    copy: &'a ThreadCopy,
    layout: Layout,
}

/// Elements that are on their way through registers.
struct Fetch<'b> {
    locals: Vec<Vec<Int<'b>>>,
    points: Vec<Point<'b>>,
    fetched: Fetched,
}

/// The copies through registers of one fill. One that is too long for the registers has not been started.
pub struct Pending<'a, 'b> {
    copies: Vec<(Spread<'a>, Option<Fetch<'b>>)>,
    at: At<'b>,
    live: Int<'b>,
}

impl Spread<'_> {
    fn vectors(&self) -> u32 {
        self.layout.size(Reg) / self.copy.vector
    }

    fn most_at_once(&self) -> u32 {
        if is_long(&self.load.value) { 1 } else { MOST_UNROLLED_VECTORS }
    }
}

/// The element that `load` copies, where it does nothing else.
pub fn source(load: &Load) -> &Access {
    let Value::Read(access) = &load.value else { unreachable!("only a copy through registers computes") };
    access
}

impl<'b> Lowering<'b> {
    fn spread<'a>(&self, load: &'a Load, copy: &'a ThreadCopy) -> Spread<'a> {
        let threads =
            if self.role == Role::Producer { self.form.threads.producers } else { self.form.threads.consumers };
        let widest = load.value.reads().into_iter().map(|access| access.tensor.element.bytes()).max();
        Spread { load, copy, layout: copy.layout(widest.unwrap_or(load.value.element().bytes()), threads) }
    }

    /// The coordinates of this thread's element `reg` of a copy.
    fn copied(&self, spread: &Spread, reg: Int<'b>) -> Vec<Int<'b>> {
        let elements = self.ungrouped(&spread.layout, Holder { thread: self.thread, reg, slice: self.b.int(0) });
        let grain = |index| self.tile(spread.load.to).shared().map_or(1, |layout| layout.grain(index));
        elements.into_iter().enumerate().map(|(index, element)| element * grain(index)).collect()
    }

    /// Makes the lookups of the loads of `steps` that no step changes, such as the rows of a gather.
    pub(super) fn look_up_early(&self, steps: &Loop, at: &At<'b>) {
        let fills = steps.body.iter().filter(|_| self.role != Role::Consumer);
        for load in fills.flat_map(|stmt| if let TileStmt::Fill { loads, .. } = stmt { &loads[..] } else { &[] }) {
            let parts = load.value.subscripts().flat_map(Subscript::parts);
            let lookups = parts.filter(|part| matches!(part, Subscript::Lookup(_) | Subscript::Segment(..)));
            let lookups = lookups.filter(|part| !steps.over.iter().any(|&index| part.uses(index))).collect_vec();
            let locals = match &load.by {
                _ if lookups.is_empty() => continue,
                Transfer::Tma(_) => vec![vec![self.b.int(0); at.origin.len()]],
                Transfer::Async(copy) | Transfer::Registers(copy) => {
                    let spread = self.spread(load, copy);
                    let vectors = (0..spread.vectors()).filter(|_| spread.vectors() <= spread.most_at_once());
                    vectors.map(|vector| self.copied(&spread, self.b.int(vector * copy.vector))).collect()
                }
            };
            for (local, lookup) in iproduct!(&locals, &lookups) {
                self.evaluator.addressing.subscript(lookup, &self.point(&at.origin, local, self.b.int(1)).at);
            }
        }
    }

    /// Starts `load` if it is an asynchronous one. Unless it is `live`, it reads nothing and fills in zeros.
    pub(super) fn copy_async(&self, load: &Load, at: &At<'b>, live: Int<'b>) {
        let Transfer::Async(copy) = &load.by else { return };
        if self.form.target.features.wave_copy {
            return self.copy_by_waves(load, at, live);
        }
        let (b, spread, tile, access) = (self.b, self.spread(load, copy), self.shared_tile(load.to, at), source(load));
        let one = |vector: Int<'b>| {
            let local = self.copied(&spread, vector * copy.vector);
            let from = self.evaluator.cell(access, &self.padded_point(at, &local, &self.tile(load.to).zero_past, live));
            let (to, bytes) = (self.shared_address(tile, &local), copy.vector * access.tensor.element.bytes());
            let stmt = Stmt::CopyAsync { from: from.address, to, bytes, mask: from.mask.expr };
            b.when(self.within_tile(&local), || b.push(stmt));
        };
        // A copy is ordered with the loads around it, so all lookups start before the first.
        let look_up = |&vector: &Int<'b>| {
            let point = self.point(&at.origin, &self.copied(&spread, vector * copy.vector), live);
            self.evaluator.addressing.locate(access, &point.at);
        };
        b.when(self.thread.lt(spread.layout.size(Thread)), || {
            self.in_batches(spread.vectors(), MOST_UNROLLED_VECTORS, |vectors| {
                vectors.iter().filter(|_| access.subscripts.iter().any(Subscript::looks_up)).for_each(look_up);
                vectors.into_iter().for_each(one);
            });
        });
    }

    /// How many vectors each thread copies for `load`, which whole sub-groups make.
    pub(super) fn rounds(&self, load: &Load) -> u32 {
        let layout = self.tile(load.to).shared().expect("a load fills shared memory");
        layout.rounds(self.form.threads.consumers, self.wave_size()).expect("the verifier has seen the layout")
    }

    /// The place in shared memory follows from the thread's number, so the swizzle is applied to the source instead.
    fn copy_by_waves(&self, load: &Load, at: &At<'b>, live: Int<'b>) {
        let (tile, zero_past) = (self.shared_tile(load.to, at), &self.tile(load.to).zero_past);
        for before in (0..self.rounds(load)).map(|round| round * self.form.threads.consumers) {
            let local = self.element_at(tile.layout, (self.thread + before) * VECTOR_BYTES);
            let from = self.evaluator.cell(source(load), &self.padded_point(at, &local, zero_past, live));
            let to = (tile.start + (self.first_of_wave() + before) * VECTOR_BYTES).into_buffer(tile.buffer);
            self.b.push(Stmt::CopyWave { from: from.address, to, mask: from.mask.expr });
        }
    }

    /// If `load` passes through registers: for each block of it, the statements that fetch it for the step `from`, and
    /// those that store what they fetched as the step `to`.
    pub(super) fn blocks(&self, load: &Load, (from, live): (&At<'b>, Int<'b>), to: &At<'b>) -> Vec<Vec<Stmt>> {
        let Transfer::Registers(copy) = &load.by else { return Vec::new() };
        let (b, spread) = (self.b, self.spread(load, copy));
        let block = |vectors: &[Int<'b>]| {
            b.capture(|| {
                let fetch = self.fetch_vectors(&spread, vectors, from, live);
                let point = |local: &Vec<_>| self.padded_point(to, local, &self.tile(load.to).zero_past, b.int(1));
                self.deposit_vectors(&spread, Fetch { points: fetch.locals.iter().map(point).collect(), ..fetch }, to);
            })
        };
        let vectors = (0..spread.vectors()).map(|vector| b.int(vector)).collect_vec();
        vectors.chunks(copy.depth() as usize).map(block).collect()
    }

    /// Starts those of `loads` that pass through registers. Unless they are `live`, they read nothing.
    pub(super) fn fetch<'a>(&self, loads: &'a [Load], at: &At<'b>, live: Int<'b>) -> Pending<'a, 'b> {
        let start = |load: &'a Load| {
            let Transfer::Registers(copy) = &load.by else { return None };
            let spread = self.spread(load, copy);
            let all = || (0..spread.vectors()).map(|vector| self.b.int(vector)).collect_vec();
            let fetch =
                (spread.vectors() <= spread.most_at_once()).then(|| self.fetch_vectors(&spread, &all(), at, live));
            Some((spread, fetch))
        };
        Pending { copies: loads.iter().filter_map(start).collect(), at: at.clone(), live }
    }

    /// Ends the copies through registers.
    pub(super) fn deposit(&self, Pending { copies, at, live }: Pending<'_, 'b>) {
        for (spread, fetch) in copies {
            match fetch {
                Some(fetch) => self.deposit_vectors(&spread, fetch, &at),
                None => {
                    let depth = spread.copy.depth();
                    self.in_batches(spread.vectors() / depth, spread.most_at_once().div_ceil(depth), |blocks| {
                        let vectors = iproduct!(blocks, 0..depth).map(|(block, row)| block * depth + row).collect_vec();
                        self.deposit_vectors(&spread, self.fetch_vectors(&spread, &vectors, &at, live), &at);
                    });
                }
            }
        }
    }

    /// Makes the copies through registers one after another, so that only one needs registers at a time.
    pub(super) fn copy_through_registers(&self, loads: &[Load], at: &At<'b>, live: Int<'b>) {
        loads.chunks(1).for_each(|load| self.deposit(self.fetch(load, at, live)));
    }

    fn fetch_vectors(&self, spread: &Spread, vectors: &[Int<'b>], at: &At<'b>, live: Int<'b>) -> Fetch<'b> {
        let (length, zero_past) = (spread.copy.vector, &self.tile(spread.load.to).zero_past);
        let regs = vectors.iter().flat_map(|&vector| (0..length).map(move |element| vector * length + element));
        let locals = regs.map(|reg| self.copied(spread, reg)).collect_vec();
        let live = live & self.thread.lt(spread.layout.size(Thread));
        let points = locals.iter().map(|local| self.padded_point(at, local, zero_past, live)).collect_vec();
        Fetch { fetched: self.evaluator.fetch(&spread.load.value, &points), locals, points }
    }

    fn deposit_vectors(&self, spread: &Spread, Fetch { locals, points, fetched }: Fetch<'b>, at: &At<'b>) {
        let (Load { to, value, .. }, tile) = (spread.load, self.shared_tile(spread.load.to, at));
        let element = |point| self.padded_value(value, &fetched, point, &self.tile(*to).zero_past, &[]);
        let values = points.iter().enumerate().map(element).collect_vec();
        let values = values
            .into_iter()
            .map(|value| self.math.to_memory(self.math.cast(value, tile.layout.element)))
            .collect_vec();
        let active = self.thread.lt(spread.layout.size(Thread));
        let cell =
            |local: &Vec<_>| Cell { address: self.shared_address(tile, local), mask: active & self.within_tile(local) };
        let cells = locals.iter().map(cell).collect_vec();
        match spread.copy.transposition {
            Some(_) => transpose::store(self.b, spread.copy, &cells, &values.concat()),
            None => Memory::shared(self.b, tile.layout.element).store(&cells, &values),
        }
    }

    /// Starts `load` if TMA makes it. Its bytes complete on `barrier`.
    pub(super) fn copy_by_tma(&self, load: &Load, at: &At<'b>, barrier: Address) {
        let Transfer::Tma(copy) = &load.by else { return };
        let (b, tile, map) = (self.b, self.shared_tile(load.to, at), self.tensor_map(source(load), copy));
        let multicast = if copy.slice.is_some() { u16::MAX >> (16 - self.form.order.cluster_size()) } else { 0 };
        let one = |mut local: Vec<Int<'b>>| {
            if let Some((index, extent)) = copy.slice {
                local[index] = local[index] + self.rank() * extent;
            }
            // TMA is slow to fill with zeros. A box that needs none loads from the index's start instead.
            let Point { at: mut start, inside, .. } = self.point(&at.origin, &local, b.int(1));
            for &index in
                self.tile(load.to).indices.iter().filter(|index| !self.tile(load.to).zero_past.contains(index))
            {
                start[index] = inside[index].select(start[index], 0);
            }
            let (origin, to) = (self.map_origin(copy, &start), self.unswizzled_address(tile, &local));
            Stmt::TensorLoad { map, origin, to, barrier, multicast }
        };
        // A copy is ordered with the loads around it, so all lookups start before the first.
        self.boxes(copy).into_iter().map(one).collect_vec().into_iter().for_each(|load| b.push(load));
    }

    /// The argument that carries the tensor map of `copy`.
    pub(super) fn tensor_map(&self, access: &Access, copy: &TensorCopy) -> ParamId {
        self.b.param(&format!("{}_map", access.tensor.name), Arg::TensorMap(copy.spec.clone()))
    }

    /// Where in the tile each box of `copy` starts.
    pub(super) fn boxes(&self, copy: &TensorCopy) -> Vec<Vec<Int<'b>>> {
        let start = |starts: &Vec<(usize, u32)>| {
            let along = |index| starts.iter().filter(|start| start.0 == index).map(|start| start.1).sum::<u32>();
            (0..self.form.tile.len()).map(|index| self.b.int(along(index))).collect()
        };
        copy.boxes.iter().map(start).collect()
    }

    /// The coordinates in the tensor map of the point `at`.
    pub(super) fn map_origin(&self, copy: &TensorCopy, at: &[Int<'b>]) -> Vec<Expr> {
        // A coordinate has 32 bits. One that is further out than that is outside the tensor wherever it is.
        let coordinate =
            |subscript| self.evaluator.addressing.subscript(subscript, at).max(-(1 << 30)).min(3 << 29).expr;
        copy.subscripts.iter().map(coordinate).collect()
    }
}
