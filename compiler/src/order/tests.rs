use super::*;
use fastrand::Rng;
use itertools::iproduct;
use std::collections::BTreeSet;

fn lattice(side: usize, bond: i64) -> Graph {
    let index = |row: usize, column: usize, is_down: bool| 2 * (row * side + column) + usize::from(is_down);
    let site = |(row, column): (usize, usize)| {
        let across = (column.saturating_sub(1)..(column + 1).min(side - 1)).map(|from| index(row, from, false));
        let down = (row.saturating_sub(1)..(row + 1).min(side - 1)).map(|from| index(from, column, true));
        across.chain(down).collect_vec()
    };
    Graph::new(iproduct!(0..side, 0..side).map(site), [], &vec![bond; 2 * side * side])
}

fn random_graph(random: &mut Rng) -> Graph {
    let extents = (0..random.usize(4..30)).map(|_| *random.choice(&[1, 2, 2, 3, 4, 19, 37]).unwrap()).collect_vec();
    let tensor = |random: &mut Rng| (0..random.u8(..4)).map(|_| random.usize(..extents.len())).collect_vec();
    let tensors = (0..random.u8(3..30)).map(|_| tensor(random)).collect_vec();
    Graph::new(tensors, 0..random.usize(..4), &extents)
}

/// The terms of `order`, which must use each tensor and each product once.
fn terms(graph: &Graph, order: &Order) -> f64 {
    assert!(order.steps.iter().flatten().sorted().copied().eq(0..2 * graph.tensors.len() - 2));
    assert!((graph.tensors.len()..).zip(&order.steps).all(|(product, pair)| pair.iter().all(|&it| it < product)));
    order.terms(graph).into_iter().sum()
}

/// The tensors of each product.
fn groups(steps: &[Pair]) -> BTreeSet<BTreeSet<usize>> {
    let mut all = (0..=steps.len()).map(|tensor| BTreeSet::from([tensor])).collect_vec();
    steps.iter().for_each(|&[a, b]| all.push(&all[a] | &all[b]));
    all.into_iter().collect()
}

#[test]
fn a_lattice_costs_less_than_under_a_randomised_greedy_search() {
    let graph = lattice(10, 4);
    // opt_einsum's `random-greedy-128` finds 22 GFLOP at best.
    assert!(2.0 * terms(&graph, &Order::whole(graph.search())) < 22e9);
    assert_eq!(graph.search(), graph.search());
}

#[test]
fn a_lattice_in_a_sixteenth_of_its_memory_repeats_little() {
    let graph = lattice(10, 4);
    let whole = Order::whole(graph.search());
    let room = Room { bytes: whole.bytes(&graph, 8) / 16, element: 8 };
    let sliced = graph.within(&whole.steps, room, false).unwrap();
    assert!(sliced.bytes(&graph, 8) <= room.bytes);
    // cotengra's `slice_and_reconfigure` takes 24 GFLOP there.
    assert!(2.0 * terms(&graph, &sliced) < 24e9);
}

#[test]
fn a_lattice_is_divided_into_many_tasks_though_its_first_cuts_gain_little() {
    let graph = lattice(10, 5);
    let whole = Order::whole(graph.search());
    for bytes in [32 << 20, 2 << 30] {
        let (cuts, task) = graph.in_tasks(&whole.steps, Room { bytes, element: 8 }, false);
        let mut sides = graph.extents.clone();
        cuts.iter().for_each(|cut| sides[cut.index] = cut.step);
        let share = terms(&graph.with(&sides), &task.unwrap()) / terms(&graph, &whole);
        assert!(Cut::slices(&cuts) >= 25.0 && share < 1.0 / 8.0, "{cuts:?} {share}");
    }
}

#[test]
fn the_tasks_of_a_lattice_with_thin_bonds_write_few_elements() {
    let graph = lattice(20, 2);
    let (cuts, task) = graph.in_tasks(&graph.search(), Room { bytes: 64 << 20, element: 8 }, false);
    let mut sides = graph.extents.clone();
    cuts.iter().for_each(|cut| sides[cut.index] = cut.step);
    let (task, one) = (task.unwrap(), graph.with(&sides));
    let intensity = terms(&one, &task) / task.elements(&one).iter().sum::<f64>();
    // A search that counts only the terms comes to about 20.
    assert!(intensity > 25.0, "{intensity}");
}

#[test]
fn annealing_never_makes_an_order_dearer() {
    let mut random = Rng::with_seed(0);
    for graph in std::iter::repeat_with(|| random_graph(&mut random)).take(40) {
        let [first, best] = [greedy::steps(&graph), graph.search()].map(|it| terms(&graph, &Order::whole(it)));
        assert!(best <= first, "{graph:?}");
    }
}

#[test]
fn slices_fit_their_room_and_keep_a_fixed_order() {
    let (mut random, mut sliced) = (Rng::with_seed(1), 0);
    for case in 0..60 {
        // Each temporary takes at least 256 bytes, so slices cannot shrink a small workspace.
        let is_large = |graph: &Graph| Order::whole(graph.search()).bytes(graph, 8) > 1 << 16;
        let graph = std::iter::repeat_with(|| random_graph(&mut random)).find(is_large).unwrap();
        let (whole, is_fixed) = (Order::whole(graph.search()), case % 2 == 0);
        let room = Room { bytes: whole.bytes(&graph, 8) / random.u64(2..20), element: 8 };
        let Some(order) = graph.within(&whole.steps, room, is_fixed) else { continue };
        assert!(order.bytes(&graph, 8) <= room.bytes && terms(&graph, &order) > 0.0, "{graph:?}");
        assert!(!is_fixed || groups(&order.steps) == groups(&whole.steps), "{graph:?}");
        sliced += usize::from(!order.runs.is_empty());
    }
    assert!(sliced >= 20, "{sliced}");
}

#[test]
fn large_products_that_lie_apart_get_cuts_of_their_own() {
    // Six rings of three matrices, each of which comes to one number.
    let ring = |first: usize| (0..3).map(move |side| [first + side, first + (side + 1) % 3]);
    let graph = Graph::new((0..18).step_by(3).flat_map(ring), [], &[256; 18]);
    let whole = Order::whole(graph.search());
    let order = graph.within(&whole.steps, Room { bytes: 32 << 10, element: 8 }, false).unwrap();
    assert_eq!(order.runs.len(), 6);
    assert!(terms(&graph, &order) < 1.01 * terms(&graph, &whole));
}

#[test]
fn a_path_is_read_as_it_is_written() {
    let mut random = Rng::with_seed(2);
    for graph in std::iter::repeat_with(|| random_graph(&mut random)).take(20) {
        let steps = graph.search();
        let written = Path::positions(&steps).iter().map(|pair| pair.map(|it| it as i64).to_vec()).collect_vec();
        assert_eq!(Path::new(&written, graph.tensors.len()).unwrap().pairs(&graph), steps);
    }
}

#[test]
fn a_step_of_one_operand_moves_it_and_one_of_three_is_ordered() {
    let graph = Graph::new([[0, 1], [1, 2], [2, 3], [3, 4]], [0, 4], &[50, 50, 50, 2, 50]);
    let path = Path::new(&[vec![0], vec![0, 1, 3], vec![0, 1]], 4).unwrap();
    assert_eq!(groups(&path.pairs(&graph)), groups(&[[1, 2], [0, 4], [3, 5]]));
}

#[test]
fn each_finer_step_gives_more_slices() {
    for (extent, may_be_ragged) in iproduct!((1..200).chain([1009, 2018, 1 << 40]), [false, true]) {
        let steps =
            std::iter::successors(Some(extent), |&step| tasks::finer(extent, step, may_be_ragged)).collect_vec();
        let counts = steps.iter().map(|&step| Cut { index: 0, extent, step }.count());
        assert!(counts.is_sorted_by(|a, b| a < b) && steps.last() == Some(&1), "{steps:?}");
        assert!(may_be_ragged || steps.iter().all(|step| extent % step == 0), "{steps:?}");
    }
}
