//! The tile form as text, for `--emit ir`, snapshots and the verifier's reports. Nothing reads it back.
//!
//! Each part is taken apart field by field, so that a new field cannot be left out.

use super::{
    Extents, Home, Load, Loop, Mask, Mma, MmaOperand, MoveWith, Owner, Pipeline, Place, RegisterLayout, RingId, Run,
    SharedLayout, Slices, Split, Staging, Store, StorePath, TensorCopy, ThreadCopy, Threads, Tile, TileId, TileKernel,
    TileOrder, TileStmt, Transfer, allocate,
};
use crate::expression::{self, IndexId, Value};
use crate::layout::Layout;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::TensorMapSpec;
use itertools::Itertools;
use std::fmt;

/// Spells the parts of one kernel.
#[derive(Clone, Copy)]
pub(super) struct Printer<'k>(pub &'k TileKernel);

/// `text` if it `applies`.
pub(super) fn when(applies: bool, text: impl Into<String>) -> String {
    if applies { text.into() } else { String::new() }
}

/// `lines`, each indented one more level.
pub(super) fn indented(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("\n  {}", line.replace('\n', "\n  "))).collect()
}

impl Printer<'_> {
    fn with<T>(self, print: impl FnOnce(&expression::Printer) -> T) -> T {
        let TileKernel { indices, signature, .. } = self.0;
        print(&expression::Printer { indices, signature, local: &|id| self.name(id) })
    }

    pub fn name(self, id: TileId) -> String {
        self.0.tiles.get(&id).map_or_else(|| format!("%{}", id.0), |tile| tile.name.clone())
    }

    fn index(self, index: IndexId) -> String {
        self.0.indices[index].name.clone()
    }

    fn indices(self, indices: &[IndexId]) -> String {
        self.with(|printer| printer.names(indices))
    }

    fn value(self, value: &Value) -> String {
        self.with(|printer| printer.expression(value))
    }

    fn fixed(self, values: &[HostExpr]) -> String {
        self.with(|printer| values.iter().map(|value| printer.fixed(value)).join(", "))
    }

    fn extents(self, extents: &Extents) -> String {
        format!("({})", extents.iter().map(|&(index, extent)| format!("{}={extent}", self.index(index))).join(", "))
    }

    fn layout(self, layout: &Layout) -> String {
        layout.describe(&|index| self.index(index))
    }

    fn registers(self, RegisterLayout { fragment, groups }: &RegisterLayout) -> String {
        self.layout(fragment) + &when(*groups != Layout::default(), format!(" where {}", self.layout(groups)))
    }

    fn shared(self, SharedLayout { element: _, layout, swizzle, line, pitch: _, bytes }: &SharedLayout) -> String {
        format!(
            "{}{}, {bytes} bytes",
            self.layout(layout),
            when(*swizzle > 0, format!(" swizzle {swizzle}{}", when(*line > 128, format!(" by lines of {line}"))))
        )
    }

    fn tile(self, Tile { name, element, indices, zero_past, neutral_past, home }: &Tile) -> String {
        let home = match home {
            Home::Registers(layout) => format!("registers {}", self.registers(layout)),
            Home::Shared { layout, ring } => {
                format!("{} {}", ring.map_or("shared".to_owned(), |ring| ring.to_string()), self.shared(layout))
            }
        };
        let zeros = when(!zero_past.is_empty(), format!(" zero past {}", self.indices(zero_past)));
        let zeros = zeros + &when(!neutral_past.is_empty(), format!(" neutral past {}", self.indices(neutral_past)));
        format!("tile {name}: {element}[{}]{zeros} in {}", self.indices(indices), home.trim_end())
    }

    fn order(self) -> String {
        let TileOrder { indices, band, folded, cluster, persistent, split, stagger, cluster_tile: _ } = &self.0.order;
        let split = match split {
            Split::None => String::new(),
            Split::Even { part, ways, interleaved, adjacent } => {
                let manner = when(*interleaved, " interleaved") + &when(*adjacent, " adjacent");
                format!(", split {ways} ways along {}{manner}", self.index(*part))
            }
            Split::Stream { part, steps, share } => {
                let [steps, share] = [steps, share].map(|count| self.fixed(std::slice::from_ref(count)));
                format!(", streamed along {} in shares of {share} of {steps} steps a tile", self.index(*part))
            }
        };
        let cluster =
            cluster.map(|cluster| format!(", clusters of {} along {}", cluster.size, self.index(cluster.index)));
        [
            format!("order ({})", self.indices(indices)),
            when(*band > 0, format!(", bands of {band}")),
            when(*folded, ", folded"),
            cluster.unwrap_or_default(),
            when(*persistent > 0, format!(", persistent {persistent}")),
            when(*stagger > 1, format!(", stagger {stagger}")),
            split,
        ]
        .concat()
    }

    fn threads(self) -> String {
        let Threads { consumers, producers, registers, blocks_per_unit } = self.0.threads;
        let registers = registers.map(|each| format!(" with {} and {} registers", each.consumer, each.producer));
        let producers = when(producers > 0, format!(" and {producers} producers"));
        format!("threads {consumers}{producers}{}, {blocks_per_unit} work-groups a unit", registers.unwrap_or_default())
    }

    /// The name of a buffer in shared memory.
    pub fn buffer(self, owner: Owner) -> String {
        match owner {
            Owner::Tile(tile) => self.name(tile),
            Owner::Full(ring) => format!("{ring}_full"),
            Owner::Empty(ring) => format!("{ring}_empty"),
            Owner::Exchange(tile) => format!("{}_exchange", self.name(tile)),
            Owner::Staging(storage) => {
                let name = self.0.statements().into_iter().find_map(|stmt| match stmt {
                    TileStmt::Store(store) if store.to.tensor.storage == storage => Some(&store.to.tensor.name),
                    _ => None,
                });
                format!("{}_staging", name.map_or("", String::as_str))
            }
        }
    }

    fn place(self, &Place { owner, offset, bytes, align: _, stride }: &Place) -> String {
        let stride = when(stride > 0, format!(", slots {stride} apart"));
        format!("shared {} at {offset}..{}{stride}", self.buffer(owner), offset + bytes)
    }

    fn thread_copy(self, ThreadCopy { extents, vector, transposition }: &ThreadCopy) -> String {
        let blocks = transposition.map(|it| format!(", transposed by {}", self.extents(&vec![(it.index, it.depth)])));
        format!("{} in vectors of {vector}{}", self.extents(extents), blocks.unwrap_or_default())
    }

    fn tensor_copy(self, TensorCopy { spec, subscripts, extents, boxes, slice, .. }: &TensorCopy) -> String {
        let TensorMapSpec { extents: sizes, strides, .. } = spec;
        let at = self.with(|printer| subscripts.iter().map(|subscript| printer.coordinate(subscript)).join(", "));
        let starts = boxes.iter().map(|start| self.extents(&start.iter().copied().filter(|at| at.1 > 0).collect()));
        let slice = slice.map(|slice| format!(", multicast in slices of {}", self.extents(&vec![slice])));
        let lines = [
            format!("map [{at}] of extents [{}] and strides [{}]", self.fixed(sizes), self.fixed(strides)),
            format!("boxes {} at {}{}", self.extents(extents), starts.format(" "), slice.unwrap_or_default()),
        ];
        format!("tma{}", indented(lines))
    }

    fn load(self, Load { to, value, by }: &Load) -> String {
        let by = match by {
            Transfer::Tma(copy) => self.tensor_copy(copy),
            Transfer::Async(copy) => format!("async {}", self.thread_copy(copy)),
            Transfer::Registers(copy) => format!("registers {}", self.thread_copy(copy)),
        };
        format!("{} <- {} by {by}", self.name(*to), self.value(value))
    }

    fn mma(self, Mma { acc, operands, atom, repeats, promoted_after, scales, overwrites }: &Mma) -> String {
        let mut starts = Vec::new();
        let names = operands.each_ref().map(|operand| match operand {
            MmaOperand::Registers { tile, conjugated: true } => format!("conj({})", self.name(*tile)),
            MmaOperand::Registers { tile, .. } => self.name(*tile),
            MmaOperand::Shared { tile, starts: layout, transposed } => {
                starts.push(format!("{} starts at {}", self.name(*tile), self.registers(layout)));
                self.name(*tile) + &when(*transposed, " transposed")
            }
        });
        let promoted = promoted_after.map(|count| format!(", promoted after {count}")).unwrap_or_default();
        let promoted = scales.iter().fold(promoted, |text, &scale| format!("{text} times {}", self.name(scale)));
        let (acc, [m, n, k, batch]) = (self.name(*acc), repeats.0);
        let repeats = format!("{m} x {n} x {k}{}", when(batch > 1, format!(" x {batch}")));
        let sign = if *overwrites { "=" } else { "+=" };
        format!("{acc} {sign} {atom}({}) {repeats} times{promoted}{}", names.join(", "), indented(starts))
    }

    fn staging(self, staging: &Staging) -> String {
        let Staging { threads, groups, subtile, subtiles, buffers, layout, matrices, copy, tma, adds } = staging;
        let [m, n, _, batch] = subtile.0;
        let matrices = matrices.map(|transposed| format!(" as matrices{}", when(transposed, " transposed")));
        let out =
            tma.as_ref().map_or_else(|| format!("registers {}", self.thread_copy(copy)), |tma| self.tensor_copy(tma));
        indented([
            format!("staged by {groups} groups of {threads} threads, in {subtiles} subtiles of {m} x {n} x {batch}"),
            format!("through {buffers} buffers of {}{}", self.shared(layout), matrices.unwrap_or_default()),
            format!("{} by {out}", if *adds { "added" } else { "out" }),
        ])
    }

    fn store(self, Store { to, value, layout, path }: &Store) -> String {
        let (sign, path) = match path {
            StorePath::Direct => ("=", String::new()),
            StorePath::Atomic => ("+=", String::new()),
            StorePath::Staged(staging) => ("=", self.staging(staging)),
        };
        let is_alike = |tile: &TileId| self.0.tiles.get(tile).and_then(Tile::registers) == Some(layout);
        let like = value.locals().into_iter().find(is_alike);
        let layout = like.map_or_else(|| self.registers(layout), |tile| self.name(tile));
        format!(
            "store {} {sign} {}, laid out as {layout}{path}",
            self.with(|printer| printer.access(to)),
            self.value(value)
        )
    }

    fn block(self, head: String, body: &[TileStmt]) -> String {
        format!("{head} {{{}\n}}", indented(body.iter().map(|stmt| self.statement(stmt))))
    }

    pub fn statement(self, stmt: &TileStmt) -> String {
        match stmt {
            TileStmt::Loop(Loop { over, within, pipeline, body, run }) => {
                let pipeline = match pipeline {
                    Pipeline::None => "",
                    Pipeline::Registers => ", loading ahead into registers",
                    Pipeline::Slots => ", loading ahead",
                    Pipeline::SlotsAndSlices => ", loading and reading ahead",
                    Pipeline::Interleaved => ", loading and reading between products",
                    Pipeline::Slices => ", reading ahead",
                    Pipeline::Overlapped => ", computing ahead",
                    Pipeline::Turns => ", in turns",
                };
                let run = run.as_ref().map(|Run { steps, then }| self.block(format!(" every {steps} steps"), then));
                let within =
                    when(!within.is_always(), format!(" where {}", self.with(|printer| printer.condition(within))));
                self.block(format!("for ({}){within}{pipeline}", self.indices(over)), body) + &run.unwrap_or_default()
            }
            TileStmt::Slices(Slices { count, unrolled, body }) => self.block(
                format!("for {count} slices{}", when(unrolled < count, format!(", {unrolled} at a time"))),
                body,
            ),
            TileStmt::Fill { ring, loads } => {
                format!("fill {ring} {{{}\n}}", indented(loads.iter().map(|load| self.load(load))))
            }
            TileStmt::Await(ring) => format!("await {ring}"),
            TileStmt::Release(ring) => format!("release {ring}"),
            TileStmt::Move { to, from, with } => {
                let with = match with {
                    MoveWith::Vectors => String::new(),
                    MoveWith::Transposing => " transposed".to_owned(),
                    MoveWith::Parts => " in parts".to_owned(),
                    MoveWith::Matrices { transposed } => format!(" as matrices{}", when(*transposed, " transposed")),
                };
                format!("{} <- {}{with}", self.name(*to), self.name(*from))
            }
            TileStmt::Map { to, value } => format!("{} = {}", self.name(*to), self.value(value)),
            TileStmt::Mask(Mask { tile, keep, fill }) => {
                format!("{} = {fill} unless {}", self.name(*tile), self.with(|printer| printer.condition(keep)))
            }
            TileStmt::Fold { into, op, term } => format!("{} = fold {op}({})", self.name(*into), self.value(term)),
            TileStmt::Mma(mma) => self.mma(mma),
            TileStmt::Reduce { to, from, op } => format!("{} = reduce {op}({})", self.name(*to), self.name(*from)),
            TileStmt::Carry { run, total } => format!("carry {} into {}", self.name(*run), self.name(*total)),
            TileStmt::SumAgain { tile, over, term } => {
                let over = over.iter().map(|&index| &self.0.indices[index].name).format(", ");
                format!("{} = sum[{over}]({}) where it is not finite", self.name(*tile), self.value(term))
            }
            TileStmt::Store(store) => self.store(store),
        }
    }
}

impl TileKernel {
    /// The name of a buffer in shared memory.
    pub fn buffer_name(&self, owner: Owner) -> String {
        Printer(self).buffer(owner)
    }
}

impl fmt::Display for RingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ring{}", self.0)
    }
}

impl fmt::Display for TileKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TileKernel {
            name,
            target,
            signature,
            facts,
            indices,
            ragged,
            tile,
            order: _,
            threads: _,
            vector_limits,
            tiles,
            rings,
            body,
        } = self;
        let printer = Printer(self);
        let index = |(index, tile): (&expression::Index, &u32)| {
            format!("index {} < {} in tiles of {tile}", index.name, printer.fixed(std::slice::from_ref(&index.extent)))
        };
        let lines = (facts.describe(signature).into_iter())
            .chain(indices.iter().zip(tile).map(index))
            .chain(printer.with(|printer| printer.ragged(ragged)))
            .chain([printer.order(), printer.threads()])
            .chain(vector_limits.iter().map(|(tensor, most)| format!("vectors of {tensor} have at most {most}")))
            .chain((0..).zip(rings).map(|(id, ring)| format!("{} has {} slots", RingId(id), ring.slots)))
            .chain(tiles.values().map(|tile| printer.tile(tile)))
            .chain(allocate(self).places.iter().map(|place| printer.place(place)).collect_vec())
            .chain(body.iter().map(|stmt| printer.statement(stmt)));
        writeln!(f, "kernel {name} for {} {{{}\n}}", target.name, indented(lines))
    }
}
