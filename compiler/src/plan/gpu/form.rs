//! Spells a plan out in tile form:
//!
//! ```text
//! clear the accumulators
//! for each loop { fill; await; for each slice { read the operands; multiply }; release }
//! join the parts of threads that shared a reduction
//! store each result
//! ```

use super::Plan;
use super::loops::{PlannedLoop, PlannedOperand};
use super::stored::StoredTile;
use super::tiling::Feed;
use crate::expression::{Access, Condition, IndexId, LocalId, Value};
use crate::layout::Dim::{K, Partial, Unused};
use crate::layout::OPERAND_DIMS;
use crate::plan::instruction::held_as;
use crate::plan::method;
use crate::plan::nest::{Assembled, Norm};
use crate::plan::product::{Operand, Product};
use crate::schedule::Transport;
use crate::tile::{
    Home, Load, Loop, Mma, MmaOperand, MoveWith, RegisterLayout, Ring, RingId, Run, SharedLayout, Slices, Staging,
    Store, StorePath, TensorCopy, ThreadCopy, Threads, Tile, TileId, TileKernel, TileStmt, Transfer,
};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

/// The one ring, which the loops use in turn.
const RING: RingId = RingId(0);

impl Plan {
    /// This plan as the kernel `name`.
    pub fn tile_form(&self, name: &str) -> TileKernel {
        let (nest, setting) = (&self.nest, &self.nest.setting);
        let (tiles, body, stored) = Default::default();
        let mut writer = Writer { plan: self, tiles, next: nest.locals.len() as u32, body, stored };
        writer.kernel();
        TileKernel {
            name: name.to_owned(),
            target: setting.target,
            signature: setting.signature.clone(),
            facts: setting.facts.clone(),
            indices: nest.indices.clone(),
            ragged: setting.ragged.clone(),
            tile: self.tiling().tile.clone(),
            order: self.order.clone(),
            threads: Threads {
                consumers: self.tiling().consumers(),
                producers: self.producers,
                registers: self.resources.role_registers,
                blocks_per_unit: self.resources.blocks_per_unit,
            },
            vector_limits: self.schedule.vector.clone(),
            tiles: writer.tiles,
            rings: Vec::from_iter(self.has_ring().then_some(Ring { slots: self.stages })),
            body: writer.body,
        }
    }
}

/// An accumulator is the tile that has the number of its local. Other tiles are numbered after all locals.
struct Writer<'a> {
    plan: &'a Plan,
    tiles: BTreeMap<TileId, Tile>,
    next: u32,
    /// The list of statements that is being written.
    body: Vec<TileStmt>,
    /// In a loop, the tiles of the ring that hold a read as it is stored.
    stored: HashMap<&'a Access, TileId>,
}

/// The tile of each operand of a loop, by its name: in registers if threads feed the instruction, and else in the ring.
type Operands<'a> = HashMap<&'a str, TileId>;

/// The tiles that have been made from an operand's, by that and by what they hold of it.
type Converted = HashMap<(TileId, Element, bool), TileId>;

impl<'a> Writer<'a> {
    fn declare(&mut self, id: TileId, tile: Tile) -> TileId {
        let mut names = std::iter::once(tile.name.clone()).chain((2..).map(|count| format!("{}{count}", tile.name)));
        let name = names.find(|name| self.tiles.values().all(|known| known.name != *name)).unwrap_or_default();
        self.tiles.insert(id, Tile { name, ..tile });
        id
    }

    fn add(&mut self, tile: Tile) -> TileId {
        self.next += 1;
        self.declare(LocalId(self.next - 1), tile)
    }

    /// A new tile like `other` in another `home`, whose name ends in `suffix`.
    fn moved(&mut self, other: TileId, suffix: &str, home: Home) -> TileId {
        let other = &self.tiles[&other];
        self.add(Tile { name: format!("{}_{suffix}", other.name), home, ..other.clone() })
    }

    fn element(&self, tile: TileId) -> Value {
        Value::Local(self.tiles[&tile].element, tile)
    }

    fn layout(&self, tile: TileId) -> &RegisterLayout {
        self.tiles[&tile].registers().expect("the tile is in registers")
    }

    /// The statements that `write` appends, taken back out.
    fn capture(&mut self, write: impl FnOnce(&mut Self)) -> Vec<TileStmt> {
        let outer = std::mem::take(&mut self.body);
        write(self);
        std::mem::replace(&mut self.body, outer)
    }

    fn kernel(&mut self) {
        let (plan, nest, layout) = (self.plan, &self.plan.nest, self.plan.tiling().accumulator_layout());
        // A statement with no reduction needs a loop only for the sake of its ring.
        let has_loop = nest.product().reduce.is_some() || plan.has_ring();
        for product in nest.accumulators() {
            let element = held_as(plan.tiling().atom, product.total());
            let tile =
                Tile::in_registers(nest.local_name(product.into), element, nest.free().collect(), layout.clone());
            self.declare(product.into, tile);
            has_loop.then(|| self.clear(product.into, product));
        }
        for each in plan.loops() {
            let sums = each.source.products.iter().map(|product| product.into).collect_vec();
            if has_loop { self.repeat(each) } else { self.step(each, &sums, &Operands::new()) }
        }
        let finished = layout.reduced(&[], Some(Unused));
        let mut results: HashMap<LocalId, TileId> = HashMap::new();
        for product in nest.accumulators() {
            results.insert(product.into, self.join(product, &finished));
        }
        for norm in nest.loops.iter().flat_map(|each| &each.norms) {
            let whole = self.join(&norm.product, &self.layout(norm.product.into).reduced(&[], Some(Unused)));
            results.insert(
                norm.product.into,
                self.spread(whole, layout.reduced(&[OPERAND_DIMS[1 - norm.position]], None)),
            );
        }
        results.extend(nest.assembled.as_ref().map(|it| (it.sum.into, self.assemble(it, &results))));
        for (store, staging) in nest.stores.iter().zip(&plan.stagings) {
            let addend = super::staging::addend(nest, store, staging.as_ref());
            let value = addend.unwrap_or(&store.value).rewrite(&mut |node| match node {
                Value::Local(element, local) => results.get(local).map(|&tile| self.element(tile).cast(*element)),
                _ => None,
            });
            let direct = if plan.is_atomic() { StorePath::Atomic } else { StorePath::Direct };
            let path = staging.as_ref().map_or(direct, |staging| {
                StorePath::Staged(Staging { adds: addend.is_some(), ..staging.clone() }.into())
            });
            self.body.push(TileStmt::Store(Store { to: store.to.clone(), value, layout: finished.clone(), path }));
        }
    }

    /// The tile of `sum`, which is put together from the finished `results` of the products that stand for it.
    fn assemble(
        &mut self,
        Assembled { sum, element, parts }: &Assembled,
        results: &HashMap<LocalId, TileId>,
    ) -> TileId {
        let (nest, first) = (&self.plan.nest, results[&self.plan.nest.product().into]);
        let (element, real) = (held_as(self.plan.tiling().atom, *element), self.tiles[&first].element);
        let held = |part: &Value| {
            let held = &mut |node: &Value| {
                if let Value::Local(_, id) = node { Some(Value::Local(real, results[id])) } else { None }
            };
            part.rewrite(held).cast(element)
        };
        let value = parts.iter().map(held).reduce(method::complex).expect("a sum has a part");
        let tile = Tile { name: nest.local_name(sum.into).to_owned(), element, ..self.tiles[&first].clone() };
        let tile = self.declare(sum.into, tile);
        let (over, term) = (sum.over.clone(), sum.term.clone());
        self.body.extend([TileStmt::Map { to: tile, value }, TileStmt::SumAgain { tile, over, term }]);
        tile
    }

    fn clear(&mut self, tile: TileId, product: &Product) {
        let element = self.tiles[&tile].element;
        let value = product.reduce.map_or(Value::zero(element), |op| Value::Const(element, op.identity(element)));
        self.body.push(TileStmt::Map { to: tile, value });
    }

    /// The tile in which one thread has the whole of each of the reductions of `product`.
    fn join(&mut self, product: &Product, finished: &RegisterLayout) -> TileId {
        let Some(op) = product.reduce.filter(|_| self.layout(product.into).fragment.span(Partial) > 1) else {
            return product.into;
        };
        let to = self.moved(product.into, "joined", Home::Registers(finished.clone()));
        self.body.push(TileStmt::Reduce { to, from: product.into, op });
        to
    }

    /// Passes `from` through shared memory to the threads that need it in `layout`.
    fn spread(&mut self, from: TileId, layout: RegisterLayout) -> TileId {
        let (Tile { element, indices, .. }, extents) = (&self.tiles[&from], &self.plan.tiling().tile);
        let extents = indices.iter().map(|&index| (index, extents[index])).collect_vec();
        let dense = SharedLayout::padded(*element, &extents, element.bytes(), &[], 1);
        let shared = self.moved(from, "shared", Home::Shared { layout: dense, ring: None });
        let to = self.moved(from, "spread", Home::Registers(layout));
        self.body.extend([(shared, from), (to, shared)].map(|(to, from)| TileStmt::Move {
            to,
            from,
            with: MoveWith::Vectors,
        }));
        to
    }

    fn repeat(&mut self, each: PlannedLoop<'a>) {
        let (nest, product) = (each.nest, each.source.product());
        let (mut sums, mut carries) = (Vec::new(), Vec::new());
        for product in &each.source.products {
            let total = product.into;
            let run = product.runs.map(|_| {
                let total = &self.tiles[&total];
                self.add(Tile { name: format!("{}_run", total.name), element: product.accumulator(), ..total.clone() })
            });
            run.inspect(|&run| self.clear(run, product));
            carries.extend(run.map(|run| TileStmt::Carry { run, total }));
            sums.push(run.unwrap_or(total));
        }
        for norm in &each.source.norms {
            let held = each.own_layout(norm).unwrap_or_else(|| each.tiling().operand_layout(norm.position));
            let (into, layout) = (norm.product.into, held.reduced(&each.reduced_dims(), Some(Partial)));
            let indices = product.spanned(norm.position).filter(|&index| !nest.is_reduced(index)).collect();
            self.declare(into, Tile::in_registers(nest.local_name(into), norm.product.accumulator(), indices, layout));
            self.clear(into, &norm.product);
        }
        self.stored.clear();
        let body = self.capture(|writer| {
            let loads = each
                .operands()
                .filter_map(|planned| Some((&*planned.operand.name, writer.load(each, planned)?)))
                .collect_vec();
            let in_ring = loads.iter().map(|(name, load)| (*name, load.to)).collect();
            let lesser = each.plan.lesser.iter().map(|StoredTile { read, shared, transport, copy, .. }| {
                writer.load_as_stored(read, shared.clone(), transfer(*transport, copy, &None))
            });
            let loads = loads.into_iter().map(|(_, load)| load).chain(lesser).collect();
            each.has_ring().then(|| writer.body.extend([TileStmt::Fill { ring: RING, loads }, TileStmt::Await(RING)]));
            writer.step(each, &sums, &in_ring);
            writer.body.extend(each.has_ring().then_some(TileStmt::Release(RING)));
        });
        // Steps follow the larger operand's memory, so that the next takes what this one leaves of a cache line.
        let mut over =
            nest.setting.memory_order(nest.source(&product.operands[nest.larger_operand(product)]), product.group(K));
        // Several pairs read each piece, and all but the first then find it in the cache.
        over.sort_by_key(|&index| Some(index) != nest.pairs());
        let run = each.steps_per_run().map(|steps| Run { steps, then: carries });
        self.body.push(TileStmt::Loop(Loop {
            over,
            within: Condition::default(),
            pipeline: each.plan.pipeline,
            body,
            run,
        }));
    }

    /// A new tile for one step of `operand`.
    fn operand_tile(
        &mut self,
        each: PlannedLoop,
        position: usize,
        operand: &Operand,
        element: Element,
        home: Home,
    ) -> TileId {
        let (product, suffix) =
            (each.source.product(), if matches!(home, Home::Registers(_)) { "regs" } else { "tile" });
        let (indices, zero_past): (Vec<IndexId>, _) = (product.spanned(position).collect(), product.group(K).collect());
        self.add(Tile { zero_past, ..Tile::new(&format!("{}_{suffix}", operand.name), element, indices, home) })
    }

    fn load(
        &mut self,
        each: PlannedLoop<'a>,
        PlannedOperand { position, operand, plan }: PlannedOperand<'a>,
    ) -> Option<Load> {
        let (layout, by) = (plan.shared.clone()?, transfer(plan.transport, &plan.copy, &plan.tma));
        if operand.is_decoded {
            return Some(self.load_as_stored(each.nest.source(operand), layout, by));
        }
        let to = self.operand_tile(each, position, operand, layout.element, Home::Shared { layout, ring: Some(RING) });
        Some(Load { to, value: operand.value.clone(), by })
    }

    fn load_as_stored(&mut self, read: &'a Access, layout: SharedLayout, by: Transfer) -> Load {
        let (value, name) = (Value::Read(read.clone()), format!("{}_tile", read.tensor.name));
        let home = Home::Shared { layout, ring: Some(RING) };
        let to = self.add(Tile::new(&name, value.element(), value.indices().into_iter().collect(), home));
        self.stored.insert(read, to);
        Load { to, value, by }
    }

    /// Computes `value` into the tile `to`, after moving there what the ring has of its reads.
    fn compute(&mut self, to: TileId, value: &Value) {
        let mut moved: HashMap<TileId, TileId> = HashMap::new();
        let value = value.rewrite(&mut |node| {
            let Value::Read(read) = node else { return None };
            let from = *self.stored.get(read)?;
            let held = *moved.entry(from).or_insert_with(|| {
                let (name, Tile { indices, home, .. }) =
                    (format!("{}_read", read.tensor.name), self.tiles[&to].clone());
                let to = self.add(Tile::new(&name, node.element(), indices, home));
                self.body.push(TileStmt::Move { to, from, with: MoveWith::Vectors });
                to
            });
            Some(self.element(held))
        });
        self.body.push(TileStmt::Map { to, value });
    }

    /// The tiles of the scales of `product` for one slice.
    fn scales(&mut self, each: PlannedLoop, product: &Product) -> Vec<TileId> {
        let scale = |value: Value| {
            // Past the end a short sum is 0, and must not meet an infinity.
            let (name, zero_past) =
                (format!("{}_scale", each.nest.local_name(product.into)), product.group(K).collect());
            let indices = each.nest.free().chain(product.group(K)).collect();
            let to =
                self.add(Tile { zero_past, ..Tile::in_registers(&name, Element::F32, indices, each.scale_layout()) });
            self.compute(to, &value);
            to
        };
        each.scales(product).into_iter().map(scale).collect()
    }

    /// Brings `operand` into registers in `layout`: out of the ring if it is there, and else from global memory.
    fn read(
        &mut self,
        each: PlannedLoop,
        (position, operand): (usize, &Operand),
        layout: RegisterLayout,
        with: MoveWith,
        in_ring: &Operands,
    ) -> TileId {
        let from = in_ring.get(&*operand.name).copied();
        let element = from.map_or(operand.value.element(), |from| self.tiles[&from].element);
        let to = self.operand_tile(each, position, operand, element, Home::Registers(layout));
        self.body.push(match from {
            Some(from) => TileStmt::Move { to, from, with },
            None => TileStmt::Map { to, value: operand.value.clone() },
        });
        to
    }

    /// One step, in which each product adds to its entry of `sums`.
    fn step(&mut self, each: PlannedLoop<'a>, sums: &[TileId], in_ring: &Operands<'a>) {
        let (count, mut operands) = (each.slices(), in_ring.clone());
        let body = self.capture(|writer| {
            for PlannedOperand { position, operand, plan } in each.operands() {
                let layout = || each.tiling().operand_layout(position).in_slices(count);
                let with = match plan.feed {
                    Feed::Descriptor => continue,
                    Feed::Decoded => {
                        let (element, home) = (operand.value.element(), Home::Registers(layout()));
                        let element = each
                            .tiling()
                            .atom
                            .map(|atom| atom.operand(position).element)
                            .filter(|_| element.bytes() < 4)
                            .unwrap_or(element);
                        let to = writer.operand_tile(each, position, operand, element, home);
                        writer.compute(to, &operand.value.clone().cast(element));
                        operands.insert(&operand.name, to);
                        continue;
                    }
                    Feed::Matrices { transposed } => MoveWith::Matrices { transposed },
                    Feed::Loads if plan.fragment_bytes < operand.value.element().bytes() => MoveWith::Parts,
                    Feed::Loads | Feed::TransposedByCopy => MoveWith::Vectors,
                    Feed::TransposedByLoads => MoveWith::Transposing,
                };
                operands.insert(&operand.name, writer.read(each, (position, operand), layout(), with, in_ring));
            }
            let mut converted = HashMap::new();
            let products = each.source.products.iter().zip(sums);
            let products = products
                .map(|(product, &sum)| writer.product(each, product, sum, &operands, &mut converted))
                .collect_vec();
            writer.body.extend(products);
            for norm in each.source.norms.iter().filter(|norm| each.own_layout(norm).is_none()) {
                writer.norm(norm, operands[&*norm.operand().name]);
            }
        });
        self.body.extend(if count > 1 {
            vec![TileStmt::Slices(Slices { count, unrolled: each.slices_unrolled(), body })]
        } else {
            body
        });
        for (norm, layout) in each.source.norms.iter().filter_map(|norm| Some((norm, each.own_layout(norm)?))) {
            let tile = self.read(each, (norm.position, norm.operand()), layout, MoveWith::Vectors, in_ring);
            self.norm(norm, tile);
        }
    }

    fn norm(&mut self, norm: &Norm, tile: TileId) {
        let Product { into, pair_type, ref term, reduce, .. } = norm.product;
        let operand = norm.operand().factor(self.element(tile), pair_type);
        self.body.extend(reduce.map(|op| TileStmt::Fold { into, op, term: term.replace(into, &operand) }));
    }

    /// The statement that adds a slice of `product` to `sum`. Its operands are converted first, each only once.
    fn product(
        &mut self,
        each: PlannedLoop,
        product: &Product,
        sum: TileId,
        operands: &Operands,
        converted: &mut Converted,
    ) -> TileStmt {
        let mut convert = |writer: &mut Self, operand: &Operand, element: Element| {
            let from = operands[&*operand.name];
            let value = operand.factor(writer.element(from), element);
            if matches!(value, Value::Local(..)) {
                return from;
            }
            *converted.entry((from, element, operand.conjugated)).or_insert_with(|| {
                let (tile, element) = (&writer.tiles[&from], value.element());
                let to = writer.add(Tile { name: format!("{}_{element}", operand.name), element, ..tile.clone() });
                writer.body.push(TileStmt::Map { to, value });
                to
            })
        };
        let tiling = each.tiling();
        let Some(atom) = tiling.atom else {
            let tiles = product.operands.iter().map(|operand| convert(self, operand, product.pair_type)).collect_vec();
            let pair = tiles.into_iter().map(|tile| self.element(tile)).reduce(|a, b| a.binary(product.pair, b));
            let term = product.term.replace(product.into, &pair.expect("a product has an operand"));
            return product.reduce.map_or(TileStmt::Map { to: sum, value: term.clone() }, |op| TileStmt::Fold {
                into: sum,
                op,
                term,
            });
        };
        let operands = [0, 1].map(|position| {
            let (operand, wanted) = (&product.operands[position], atom.operand(position));
            if wanted.is_shared() {
                let transposed =
                    each.operands().any(|planned| planned.operand.name == operand.name && planned.plan.transposed);
                return MmaOperand::Shared {
                    tile: operands[&*operand.name],
                    starts: tiling.operand_layout(position).in_slices(each.slices()),
                    transposed,
                };
            }
            let element = match (operand.value.element().kind(), wanted.element) {
                (Kind::Complex, Element::F64) => Element::C128,
                (Kind::Complex, _) => Element::C64,
                (_, real) => real,
            };
            // The signs of four real products make up for a conjugate.
            let tile = convert(self, &Operand { conjugated: false, ..operand.clone() }, element);
            MmaOperand::Registers { tile, conjugated: operand.conjugated }
        });
        let mut repeats = tiling.repeats;
        repeats[K] = each.repeats_loaded_together();
        TileStmt::Mma(Mma {
            acc: sum,
            operands,
            atom,
            repeats,
            promoted_after: self.plan.promoted_after(product),
            scales: self.scales(each, product),
            overwrites: false,
        })
    }
}

fn transfer(transport: Transport, copy: &ThreadCopy, boxes: &Option<TensorCopy>) -> Transfer {
    match (boxes, transport) {
        (Some(boxes), _) => Transfer::Tma(boxes.clone()),
        (_, Transport::Async) => Transfer::Async(copy.clone()),
        _ => Transfer::Registers(copy.clone()),
    }
}
