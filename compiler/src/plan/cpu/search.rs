//! Lists the blockings that are worth trying, and fits each one's tile to the caches and the cores.

use super::analysis::{Analysis, Contiguity, LIGHT, WIDEST};
use super::cost::{MOST_SUMS, Model};
use super::given::{Given, LARGEST_TILE, check_accumulators, width_of};
use super::{dot, words};
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::plan::PlanError;
use crate::tile::cpu::{Blocking, Dot};
use einsmith_runtime::Element;
use itertools::{Itertools, iproduct};

/// The register tiles that are tried for each index of the lanes.
const SHAPES: usize = 3;
/// The blockings of one nest whose tiles get the slower, finer search.
const REFINED: usize = 4;

/// Blockings that obey `given`, each with its cycles, best first.
pub fn search(analysis: &Analysis, given: &Given, leaves_rows: bool) -> Result<Vec<(f64, Blocking)>, PlanError> {
    let search = Search { analysis, given, model: Model::new(analysis) };
    let (mut found, mut refusal) = (Vec::new(), None);
    for (lanes, dot) in iproduct!(search.lane_indices(leaves_rows), search.dots()) {
        let shapes = match &given.micro {
            Some(micro) => search.given_shape(lanes, dot, micro).map(|shape| vec![shape]),
            None => Ok(search.shapes(lanes, dot)),
        };
        for shape in shapes.map_err(|error| _ = refusal.get_or_insert(error)).unwrap_or_default() {
            for (rows, columns) in iproduct!(search.packings(&shape, 0), search.packings(&shape, 1)) {
                let mut climb = Climb::new(&search, Blocking { packed: [rows, columns], ..shape.clone() });
                climb.descend(&[2], false);
                found.push(climb);
            }
        }
    }
    found.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    found.iter_mut().take(REFINED).for_each(|climb| climb.descend(&[1, 2], true));
    found.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    if found.extract_if(.., |climb| climb.blocking.length_over_limit(analysis) > 1.0).count() > 0 {
        refusal.get_or_insert(PlanError::refused("tile", "a block of the reduction is too long for a dot product"));
    }
    match refusal {
        Some(error) if found.is_empty() => Err(error),
        _ => Ok(found.into_iter().map(|climb| (climb.cycles, climb.blocking)).collect()),
    }
}

struct Search<'a> {
    analysis: &'a Analysis,
    given: &'a Given,
    model: Model<'a>,
}

impl Search<'_> {
    /// The most of an index that one tile can have.
    fn room(&self, index: IndexId) -> u32 {
        self.analysis.extents[index].min(self.given.tile[index].unwrap_or(LARGEST_TILE).into()) as u32
    }

    /// The contiguous index of the result and of each operand, and the longest. With `leaves_rows`, those of the row
    /// operand alone are left to the nest that has the operands the other way round.
    fn lane_indices(&self, leaves_rows: bool) -> Vec<Option<IndexId>> {
        let (nest, all) = (&self.analysis.nest, 0..self.analysis.extents.len());
        if self.given.lanes.is_some() || all.is_empty() {
            return vec![self.given.lanes];
        }
        let contiguous = self.analysis.operands.iter().filter_map(|operand| operand.order.first().copied());
        let longest =
            [all.clone().max_by_key(|&index| self.room(index)), nest.free().max_by_key(|&index| self.room(index))];
        let widest = self.given.micro.iter().flat_map(|micro| all.clone().filter(|&index| micro[index] > 1));
        let indices = nest.innermost(nest.result()).into_iter().chain(contiguous).chain(longest.into_iter().flatten());
        let is_left = |index: &IndexId| match nest.product().groups[*index] {
            group if self.analysis.dot.is_some() => group != Dim::N,
            group => leaves_rows && group == Dim::M,
        };
        let for_dot =
            self.analysis.dot.and_then(|_| nest.product().group(Dim::N).max_by_key(|&index| self.room(index)));
        let indices = indices.chain(for_dot);
        indices.chain(widest).unique().filter(|index| !is_left(index)).map(Some).collect()
    }

    /// The dot product with its words along the index that is given, or else along the longest and the contiguous ones.
    fn dots(&self) -> Vec<Option<Dot>> {
        let Some(choice) = self.analysis.dot else { return vec![None] };
        let all = dot::depths(&self.analysis.nest).collect_vec();
        let side = |index: IndexId| self.given.micro.as_ref().map_or(1, |micro| micro[index]);
        let longest = all.iter().copied().max_by_key(|&index| (side(index), self.room(index)));
        let contiguous = self.analysis.operands.iter().filter_map(|operand| operand.order.first().copied());
        let contiguous = contiguous.filter(|index| all.contains(index) && self.given.micro.is_none());
        longest.into_iter().chain(contiguous).unique().map(|depth| Some(choice.along(depth))).collect()
    }

    fn given_shape(&self, lanes: Option<IndexId>, dot: Option<Dot>, micro: &[u32]) -> Result<Blocking, PlanError> {
        let Some(dot) = dot else {
            return Ok(self.blocking(lanes, None, width_of(self.analysis, micro, lanes)?, micro.to_vec()));
        };
        let shape = self.blocking(lanes, Some(dot), self.analysis.width, micro.to_vec());
        check_accumulators(shape.vectors(0..micro.len()))?;
        shape.check_dot(self.analysis, dot).map(|()| shape)
    }

    fn blocking(&self, lanes: Option<IndexId>, dot: Option<Dot>, width: u32, micro: Vec<u32>) -> Blocking {
        let tile = (0..micro.len()).map(|index| self.given.tile[index].unwrap_or(self.room(index))).collect();
        Blocking { lanes, width, micro, tile, packed: [true; 2], ways: self.given.ways.unwrap_or(1), dot }
    }

    /// The register tiles that waste the fewest cycles, for each way to pick the indices of the rows.
    fn shapes(&self, lanes: Option<IndexId>, dot: Option<Dot>) -> Vec<Blocking> {
        let (analysis, nest) = (self.analysis, &self.analysis.nest);
        let width = lanes.map_or(1, |index| self.room(index).next_power_of_two().min(analysis.width));
        let width = if dot.is_some() || width == analysis.width { analysis.width } else { width.min(WIDEST) };
        let unit = (0..analysis.extents.len()).map(|index| if Some(index) == lanes { width } else { 1 }).collect_vec();
        let mut unit = self.blocking(lanes, dot, width, unit);
        dot.inspect(|dot| unit.micro[dot.depth] = dot.instruction.terms());
        if !analysis.reduces() {
            return vec![unit];
        }
        let shared = lanes.filter(|&index| matches!(nest.product().groups[index], Dim::K | Dim::Batch));
        let orders = |group: Dim| {
            let leads =
                [nest.result(), nest.largest_read(usize::from(group == Dim::N).min(analysis.operands.len() - 1))];
            let by_memory = leads.map(|largest| nest.setting.memory_order(largest, nest.product().group(group)));
            let by_length = nest.product().group(group).sorted_by_key(|&index| u32::MAX - self.room(index)).collect();
            let lanes_first =
                |order: Vec<IndexId>| order.into_iter().sorted_by_key(|&index| Some(index) != lanes).collect_vec();
            by_memory.into_iter().chain([by_length]).map(lanes_first).unique().collect_vec()
        };
        let (row_orders, columns) = (orders(Dim::M), orders(Dim::N).swap_remove(0));
        let for_rows = |rows: &Vec<IndexId>| {
            let fills =
                |order: &[IndexId], most| (1..=most).map(|count| self.fill(&unit, order, count)).dedup().collect_vec();
            let boxes = iproduct!(fills(rows, 14), fills(&columns, 12), fills(shared.as_slice(), 8));
            let shapes = boxes.map(|(rows, columns, shared)| {
                let mut shape = unit.clone();
                [rows, columns, shared].concat().into_iter().for_each(|(index, extent)| shape.micro[index] = extent);
                shape
            });
            let shapes = match unit.takes_tiles() {
                true => words::tile_shapes(&unit, rows, &columns),
                false => shapes.filter(|shape| self.fits(shape)).collect(),
            };
            // A schedule names no width, so its register tile must imply this one.
            let is_implied =
                |shape: &Blocking| dot.is_some() || width_of(analysis, &shape.micro, lanes).ok() == Some(width);
            let ranked = shapes.into_iter().filter(is_implied).map(|shape| (self.model.arithmetic(&shape), shape));
            let ranked = ranked.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, shape)| shape);
            ranked.take(SHAPES.div_ceil(row_orders.len())).collect_vec()
        };
        row_orders.iter().flat_map(for_rows).unique().collect()
    }

    /// Extents along the indices of `order` that have at most `count` vectors together, each filled before the next.
    fn fill(&self, unit: &Blocking, order: &[IndexId], mut count: u32) -> Vec<(IndexId, u32)> {
        let extent = |&index: &IndexId| {
            let vectors = count.min(self.room(index).div_ceil(unit.micro[index]));
            count /= vectors;
            (index, vectors * unit.micro[index])
        };
        order.iter().map(extent).collect()
    }

    /// Whether the accumulators, the values of one operand and one of the other fit in the registers.
    fn fits(&self, shape: &Blocking) -> bool {
        let (analysis, product) = (self.analysis, self.analysis.nest.product());
        let cells = shape.vectors(0..shape.micro.len());
        let taken = analysis.operands.iter().map(|operand| shape.vectors(operand.order.iter().copied()));
        let kept = taken.min().filter(|&fewer| fewer < cells).unwrap_or(0);
        let is_fused = analysis.term_weight <= f64::from(product.pair_type.parts().pow(2));
        let heaviest = analysis.operands.iter().map(|operand| operand.weight).fold(analysis.term_weight, f64::max);
        let most = match product.accumulator() {
            _ if heaviest > LIGHT && analysis.operands.len() == 1 || analysis.term_weight > 2.0 * LIGHT => 4,
            // Whole registers of bytes need no more to fill their lines and to hide their latency.
            _ if shape.width > WIDEST => 4,
            // Conditions live in the few mask registers where there are any.
            Element::Bool => 6,
            _ => u32::MAX,
        };
        let registers =
            cells * product.accumulator().parts() + (kept + 1) * product.pair_type.parts() + u32::from(!is_fused);
        cells == 1 || (cells <= most && registers <= analysis.level.registers)
    }

    /// Whether to try an operand packed, where it lies, or both.
    fn packings(&self, shape: &Blocking, position: usize) -> Vec<bool> {
        let Some(operand) = self.analysis.operands.get(position).filter(|_| self.analysis.reduces()) else {
            return vec![false];
        };
        let lie = shape.lanes.filter(|_| shape.width > 1).map_or(Contiguity::Same, |lanes| operand.contiguity[lanes]);
        // Each value that is taken where it lies is written out in full.
        let code = (operand.weight + operand.reads * if lie > Contiguity::Together { shape.width.into() } else { 1.0 })
            * f64::from(shape.vectors(operand.order.iter().copied()));
        match self.given.packed[position] {
            Some(given) => vec![given],
            None if code > 20.0 * LIGHT => vec![true],
            None => vec![false, true],
        }
    }
}

/// A blocking whose tile and ways move along ladders of sensible values for as long as that gains.
struct Climb<'a> {
    model: &'a Model<'a>,
    /// The values of each extent of the tile and then of the ways, in the order of fewer and larger tasks.
    ladders: Vec<Vec<u32>>,
    rungs: Vec<usize>,
    blocking: Blocking,
    cycles: f64,
}

impl<'a> Climb<'a> {
    fn new(search: &'a Search, blocking: Blocking) -> Climb<'a> {
        let (analysis, given) = (search.analysis, search.given);
        let counts = || (0..50).flat_map(|power| [1u64 << power, 3 << power]).sorted().collect_vec().into_iter();
        let ladder = |index: IndexId| {
            let (extent, micro) = (analysis.extents[index], u64::from(blocking.micro[index]));
            let even =
                counts().map(|count| extent.div_ceil(count).next_multiple_of(micro).min(LARGEST_TILE.into()) as u32);
            given.tile[index].map_or_else(|| even.rev().dedup().collect(), |extent| vec![extent])
        };
        let mut ladders = (0..blocking.tile.len()).map(ladder).collect_vec();
        let units = if analysis.reduces() { u64::from(analysis.nest.setting.units) } else { 1 };
        let ways = counts().take_while(|&ways| ways < units).chain([units]).chain((units > 1).then_some(4 * units));
        // The parts of a split reduction go to the workspace, which gets no more than the tasks' own sums may take.
        let results: f64 = analysis.nest.free().map(|index| analysis.extents[index] as f64).product();
        let part = results * f64::from(analysis.nest.product().accumulator().bytes());
        let ways = ways.filter(|&ways| ways == 1 || ways as f64 * part <= units as f64 * MOST_SUMS);
        ladders
            .push(given.ways.map_or_else(|| ways.map(|ways| ways as u32).sorted().rev().collect(), |ways| vec![ways]));
        let mut rungs = vec![0; ladders.len()];
        rungs[blocking.tile.len()] = ladders[blocking.tile.len()].len() - 1;
        let mut climb = Climb { model: &search.model, ladders, rungs, blocking, cycles: 0.0 };
        climb.cycles = climb.visit(&[]).unwrap_or(f64::INFINITY);
        climb
    }

    /// Sets the blocking to the rungs that `moves` largest to, if the ladders have them, and gives its cycles.
    fn visit(&mut self, moves: &[(usize, isize)]) -> Option<f64> {
        for (ladder, values) in self.ladders.iter().enumerate() {
            let shift = moves.iter().find(|(moved, _)| *moved == ladder).map_or(0, |(_, shift)| *shift);
            let rung = self.rungs[ladder].saturating_add_signed(shift).min(values.len() - 1);
            if shift != 0 && rung == self.rungs[ladder] {
                return None;
            }
            *self.blocking.tile.get_mut(ladder).unwrap_or(&mut self.blocking.ways) = values[rung];
        }
        Some(self.model.cycles(&self.blocking))
    }

    /// Takes the best move of one of these `lengths` until none gains. With `trading`, one value may rise as another falls.
    fn descend(&mut self, lengths: &[isize], trading: bool) {
        let free = (0..self.ladders.len()).filter(|&ladder| self.ladders[ladder].len() > 1).collect_vec();
        let mut moves = Vec::new();
        for (&ladder, &length) in iproduct!(&free, lengths) {
            moves.push(vec![(ladder, length)]);
            if trading || ladder == self.blocking.tile.len() {
                moves.push(vec![(ladder, -length)]);
                let others = free.iter().filter(|&&other| other != ladder);
                moves.extend(others.map(|&other| vec![(ladder, -length), (other, length)]));
            }
        }
        loop {
            let tried = moves.iter().filter_map(|step| Some((self.visit(step)?, step)));
            match tried.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((cycles, step)) if cycles < self.cycles * 0.9999 => {
                    self.cycles = cycles;
                    for &(ladder, shift) in step {
                        self.rungs[ladder] =
                            self.rungs[ladder].saturating_add_signed(shift).min(self.ladders[ladder].len() - 1);
                    }
                }
                _ => break,
            }
        }
        self.visit(&[]);
    }
}
