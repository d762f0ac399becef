//! The schedules from which the search for a chain starts.

use super::Point;
use crate::expression::IndexId;
use crate::plan::chain::graph::{Graph, span_of};
use crate::plan::chain::indices::IndexSet;
use crate::plan::chain::layouts::Memory;
use crate::plan::chain::reduction::matrix::chained_position;
use crate::target::{Family, MmaAtom};
use itertools::{Itertools, iproduct};

/// An index of a matrix product is whole in the tile if it is no longer than this.
const WIDEST_WHOLE: u64 = 256;
/// The same for scalar arithmetic, where an index is not the one along which threads read a row together.
const SHORT: u64 = 16;

/// The indices of a product: those of each factor alone, and those that it sums.
struct Sides {
    own: [IndexSet; 2],
    over: IndexSet,
}

impl Point {
    fn new(graph: &Graph, family: Family) -> Point {
        let ones = vec![1; graph.indices.len()];
        Point { family, tile: ones.clone(), counts: ones, lead: None, producers: None, stages: None }
    }

    fn volume(&self, indices: IndexSet) -> u32 {
        indices.iter().fold(1, |volume, index| volume.saturating_mul(self.tile[index]))
    }

    /// Gives `indices` tiles of at least `positions` together: the short ones whole, and the longest what is left.
    fn fill(&mut self, graph: &Graph, indices: IndexSet, positions: u32) {
        let Some(longest) = indices.iter().max_by_key(|&index| graph.extent(index)) else { return };
        for index in indices.iter().filter(|&index| index != longest && graph.extent(longest) < positions.into()) {
            let room = positions / self.volume(indices) / graph.extent(longest).next_power_of_two() as u32;
            self.tile[index] = graph.extent(index).next_power_of_two().min(1 << room.max(1).ilog2()) as u32;
        }
        self.tile[longest] *= positions.div_ceil(self.volume(indices));
    }
}

/// Schedules on the matrix instructions of the family of `atom`.
pub fn matrix(graph: &Graph, atom: &MmaAtom) -> Vec<Point> {
    let nodes = graph.live().into_iter().map(|id| graph.node(id));
    let products =
        nodes.filter(|node| graph.atoms(node).iter().any(|own| own.family == atom.family)).filter_map(|node| {
            let [a, b] = graph.factors(node)?.map(|factor| graph.span(factor));
            Some(Sides { own: [a - b, b - a], over: node.over })
        });
    let products = products.collect_vec();
    let common = products.iter().map(|sides| sides.own[0] | sides.own[1]).reduce(|a, b| a & b).unwrap_or_default();
    let parallel = graph.parallel();
    let leads =
        common.iter().sorted_by_key(|&index| std::cmp::Reverse((parallel.contains(index), graph.extent(index))));
    let by_rows = leads.take(1).flat_map(|lead| by_rows(graph, atom, &products, lead));
    let is_boxed =
        products.len() > 1 && products.iter().any(|sides| sides.own.iter().any(|own| own.iter().count() > 1));
    by_rows
        .chain(
            iproduct!([4, 8], [4096, 16384])
                .filter(|_| is_boxed)
                .filter_map(|(waves, held)| in_boxes(graph, atom, &products, waves, held)),
        )
        .collect()
}

/// Schedules in which each warp or warpgroup has its own positions along `lead`, in every product.
fn by_rows(graph: &Graph, atom: &MmaAtom, products: &[Sides], lead: IndexId) -> Vec<Point> {
    let side = |sides: &Sides| usize::from(sides.own[1].contains(lead));
    let rows = products.iter().map(|sides| sides.own[side(sides)]).reduce(|a, b| a & b).unwrap_or_default();
    let (unit, is_async) = (atom.shape[chained_position(atom)].max(16), atom.is_async());
    let shapes: &[[u32; 2]] =
        if is_async { &[[1, 1], [2, 1], [3, 1], [2, 2]] } else { &[[1, 1], [4, 1], [8, 1], [4, 2], [8, 2]] };
    let widths: &[u32] = if is_async { &[64, 128, 256] } else { &[32, 64, 128] };
    let length =
        |indices: IndexSet| indices.iter().fold(1, |length: u64, index| length.saturating_mul(graph.extent(index)));
    let shapes = shapes
        .iter()
        .filter(|&&[waves, repeats]| waves * repeats == 1 || u64::from(waves * repeats * unit) < 2 * length(rows));
    let point = |(&[waves, repeats], &width): (&[u32; 2], &u32)| {
        let mut point = Point { lead: Some(lead), ..Point::new(graph, atom.family) };
        point.fill(graph, rows, waves * repeats * unit);
        point.counts[lead] = waves;
        let summed = products.iter().map(|sides| sides.over).collect_vec();
        let columns = products.iter().map(|sides| sides.own[1 - side(sides)]).collect_vec();
        for &indices in columns.iter().chain(&summed).unique() {
            let is_fixed =
                indices.iter().all(|index| graph.longest(index) <= WIDEST_WHOLE) && length(indices) <= WIDEST_WHOLE;
            let grain = 16.max(32 / atom.a.element.bytes());
            let whole = length(indices).min(1 << 16).next_multiple_of(grain.into()) as u32;
            let positions =
                match (columns.contains(&indices), summed.contains(&indices) || graph.reduced().meets(indices)) {
                    // A loop would have to be taken again for each tile of the result.
                    (true, true) if is_fixed && graph.stores.iter().any(|it| span_of(&it.to).covers(indices)) => whole,
                    (true, true) => width.min(whole),
                    (true, false) => whole.min(WIDEST_WHOLE as u32),
                    _ if is_fixed => whole,
                    _ => whole.min(128 / atom.a.element.bytes().max(2)),
                };
            point.fill(graph, indices, positions);
        }
        rest_in_vectors(graph, products, point)
    };
    let mut points = iproduct!(shapes, widths).map(point).collect_vec();
    // Rows that fill only one instruction leave the other waves to an index that all operands have.
    let sides = products.iter().fold(IndexSet::default(), |all, sides| all | sides.own[0] | sides.own[1] | sides.over);
    let batch = (graph.parallel() - sides).iter().find(|&index| graph.extent(index) >= 4);
    if let Some(batch) = batch.filter(|_| !is_async && length(rows) <= unit.into()) {
        points.extend([16, 32].iter().map(|width| {
            let mut point = point((&[1, 1], width));
            (point.tile[batch], point.counts[batch]) = (4, 4);
            point
        }));
    }
    points
}

/// Gives a tile to the reduced indices that no product has.
fn rest_in_vectors(graph: &Graph, products: &[Sides], mut point: Point) -> Point {
    let rest = products.iter().fold(graph.reduced(), |rest, sides| rest - sides.own[0] - sides.own[1] - sides.over);
    rest.iter().for_each(|index| point.tile[index] = graph.extent(index).next_power_of_two().min(32) as u32);
    point
}

/// A schedule for products that divide the same indices into rows and columns in different ways. Its tile has about
/// `held` results, and grows along the index that saves the most loads.
fn in_boxes(graph: &Graph, atom: &MmaAtom, products: &[Sides], waves: u32, held: u32) -> Option<Point> {
    let mut point = Point::new(graph, atom.family);
    let free = products.iter().fold(IndexSet::default(), |all, sides| all | sides.own[0] | sides.own[1]);
    for sides in products.iter().filter(|sides| !sides.over.meets(free)) {
        let longest = sides.over.iter().max_by_key(|&index| graph.extent(index))?;
        let depths = [8, 4, 16].into_iter().map(|depth: u32| depth * (8 / atom.a.element.bytes()));
        point.tile[longest] = depths.min_by_key(|&depth| graph.extent(longest).next_multiple_of(depth.into()))?;
    }
    let loads = |point: &Point| {
        let waste: f64 = free
            .iter()
            .map(|it| graph.extent(it).next_multiple_of(point.tile[it].into()) as f64 / graph.extent(it) as f64)
            .product();
        let shares = products.iter().flat_map(|sides| sides.own.map(|own| f64::from(point.volume(own)).recip()));
        (shares.sum::<f64>() + 0.05 * products.len() as f64) * waste
    };
    while products
        .iter()
        .all(|sides| point.volume(sides.own[0] | sides.own[1]) * atom.acc.element.bytes() / 4 < 2 * held)
    {
        let grown = free.iter().map(|index| {
            let mut grown = point.clone();
            grown.tile[index] *= 2;
            grown
        });
        point = grown.min_by(|a, b| loads(a).total_cmp(&loads(b)))?;
    }
    let everywhere = products.iter().fold(free, |all, sides| all & (sides.own[0] | sides.own[1]));
    for _ in 0..waves.ilog2() {
        // The shortest side that a warp is left with.
        let shortest = |index: IndexId| {
            let share = |own: IndexSet| {
                point.volume(own) / own.iter().map(|it| point.counts[it] << u32::from(it == index)).product::<u32>()
            };
            products.iter().flat_map(|sides| sides.own.map(share)).sorted().collect_vec()
        };
        let index = everywhere.iter().max_by_key(|&index| shortest(index))?;
        point.counts[index] *= 2;
    }
    Some(rest_in_vectors(graph, products, point))
}

/// Schedules of scalar arithmetic.
pub fn scalar(graph: &Graph) -> Vec<Point> {
    let (memory, wave) = (Memory::of(graph), graph.setting.target.wave);
    let nodes = graph.live().into_iter().map(|id| graph.node(id)).collect_vec();
    let used = nodes.iter().fold(graph.parallel(), |all, node| all | node.over);
    let only_summed = only_summed(graph);
    let mut base = Point::new(graph, Family::Fma);
    for index in used.iter().filter(|&index| graph.longest(index) <= SHORT || only_summed.contains(index)) {
        base.tile[index] = graph.extent(index).min(SHORT) as u32;
    }
    let open = memory
        .order
        .iter()
        .copied()
        .filter(|&index| (used - only_summed).contains(index) && graph.extent(index) > 1)
        .collect_vec();
    // Threads go to the indices in the order of memory, the first of which gets up to `first` of them.
    let point = |order: &[IndexId], first: u32, threads: u32, turns: u32| {
        let mut point = base.clone();
        for (place, &index) in order.iter().enumerate() {
            let (extent, spare) = (graph.extent(index), threads / point.counts.iter().product::<u32>());
            let each = if place == 0 { memory.runs[index] * turns } else { 1 };
            let wanted = extent
                .div_ceil(each.into())
                .next_power_of_two()
                .min(spare.min(if place == 0 { first } else { spare }).into()) as u32;
            let wanted = if graph.longest(index) <= SHORT { num_integer::gcd(wanted, extent as u32) } else { wanted };
            let vectors = extent.div_ceil((wanted * memory.runs[index]).into()).min(turns.into()) as u32;
            point.counts[index] = wanted;
            point.tile[index] = point.tile[index]
                .max(wanted * if place == 0 { vectors * memory.runs[index] } else { 1 })
                .next_multiple_of(wanted);
        }
        point
    };
    let mut points = iproduct!([(wave, 256), (256, 256), (1024, 1024)], [1, 4])
        .map(|((first, threads), turns)| point(&open, first, threads, turns))
        .collect_vec();
    // Or only to the parallel indices, so that each thread has whole reductions.
    let parallel = open.iter().copied().filter(|&index| graph.parallel().contains(index)).collect_vec();
    for mut point in [point(&parallel, 4, 128, 1), point(&parallel, 128, 128, 4)] {
        open.iter()
            .filter(|&&index| !parallel.contains(&index))
            .for_each(|&index| point.tile[index] = graph.extent(index).min(point.tile[index].max(8).into()) as u32);
        points.push(point);
    }
    // Or as for a product of matrices: a square of threads, each with a square of results.
    let mut square = base.clone();
    for side in nodes
        .iter()
        .filter_map(|node| Some((graph.factors(node)?.map(|it| graph.span(it)), node.over)))
        .flat_map(|([a, b], _)| [a - b, b - a])
    {
        let Some(index) =
            side.iter().filter(|&index| graph.longest(index) > SHORT).max_by_key(|&index| graph.extent(index))
        else {
            continue;
        };
        (square.counts[index], square.tile[index]) = (16, graph.extent(index).next_multiple_of(16).min(64) as u32);
    }
    points.into_iter().chain([square, base]).collect()
}

/// A schedule of scalar arithmetic for many indices: a box that is about as long on every side.
pub fn cube(graph: &Graph) -> Point {
    let (mut cube, only_summed) = (Point::new(graph, Family::Fma), only_summed(graph));
    only_summed.iter().for_each(|index| cube.tile[index] = graph.extent(index).min(4) as u32);
    let free = (graph.parallel() | graph.reduced()) - only_summed;
    let order = Memory::of(graph).order.into_iter().filter(|&index| free.contains(index)).collect_vec();
    for &index in order.iter().cycle().take(12 * order.len()) {
        if cube.volume(free) < 4096 && u64::from(cube.tile[index]) < graph.extent(index) {
            cube.tile[index] *= 2;
            cube.counts[index] *= if cube.counts.iter().product::<u32>() < 256 { 2 } else { 1 };
        }
    }
    cube
}

/// The indices that products sum, and that no outcome or store has.
fn only_summed(graph: &Graph) -> IndexSet {
    let nodes = graph.live().into_iter().map(|id| graph.node(id));
    let summed = nodes.fold(graph.reduced(), |all, node| {
        all - node.indices - if graph.factors(node).is_some() { IndexSet::default() } else { node.over }
    });
    graph.stores.iter().fold(summed, |all, store| all - span_of(&store.to))
}
