//! Orders as NumPy and opt_einsum write them.

use super::{Graph, Pair, greedy};
use itertools::Itertools;
use miette::Diagnostic;

/// The positions of the operands that each step multiplies. They leave the list, and their product joins its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// For each step, the tensors and the earlier steps that it takes. A step's number comes after the tensors.
    groups: Vec<Vec<usize>>,
}

/// Why a list of steps is no path. Steps count from 0.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[allow(missing_docs)]
pub enum PathError {
    #[error("step {step} of the path is empty")]
    #[diagnostic(code(path::empty))]
    Empty { step: usize },
    #[error("step {step} of the path, {positions}, names position {position}, but {left} operands are left")]
    #[diagnostic(
        code(path::position),
        help("positions count from 0; each step takes its operands out of the list, and puts their product last")
    )]
    Position { step: usize, positions: String, position: i64, left: usize },
    #[error("step {step} of the path, {positions}, names position {position} twice")]
    #[diagnostic(code(path::repeated))]
    Repeated { step: usize, positions: String, position: i64 },
    #[error("the path ends before step {step}, where {left} of the {operands} operands are left and one must be")]
    #[diagnostic(code(path::unfinished))]
    Unfinished { step: usize, left: usize, operands: usize },
}

impl Path {
    /// The path of these `steps` for so many `operands`.
    pub fn new(steps: &[Vec<i64>], operands: usize) -> Result<Path, PathError> {
        let (mut live, mut groups) = ((0..operands).collect_vec(), Vec::new());
        for (step, own) in steps.iter().enumerate() {
            let (positions, left) = (|| format!("({})", own.iter().join(", ")), live.len());
            if own.is_empty() {
                return Err(PathError::Empty { step });
            } else if let Some(&position) = own.iter().find(|position| !(0..left as i64).contains(position)) {
                return Err(PathError::Position { step, positions: positions(), position, left });
            } else if let Some(&position) = own.iter().duplicates().next() {
                return Err(PathError::Repeated { step, positions: positions(), position });
            }
            groups.push(own.iter().map(|&position| live[position as usize]).collect());
            own.iter().sorted().rev().for_each(|&position| _ = live.remove(position as usize));
            live.push(operands + step);
        }
        match live.len() {
            1 => Ok(Path { groups }),
            left => Err(PathError::Unfinished { step: steps.len(), left, operands }),
        }
    }

    /// Whether it says anything of the order, which one step of all the operands does not.
    pub fn is_binding(&self) -> bool {
        self.groups.iter().filter(|group| group.len() > 1).count() > 1
    }

    /// Its products. A step of three or more operands gets a cheap order of its own.
    pub fn pairs(&self, graph: &Graph) -> Vec<Pair> {
        let tensors = graph.tensors.len();
        let (mut positions, mut contracting) = ((0..tensors).collect_vec(), greedy::Contracting::new(graph));
        for group in &self.groups {
            let mut nodes = group.iter().map(|&it| positions[it]).collect_vec();
            let steps = if nodes.len() > 2 { contracting.part(&nodes).search() } else { vec![[0, 1]; nodes.len() - 1] };
            for pair in steps {
                nodes.push(contracting.multiply(pair.map(|node| nodes[node])));
            }
            positions.extend(nodes.last());
        }
        contracting.steps
    }

    /// `steps` in the form that [`Path::new`] takes.
    pub fn positions(steps: &[Pair]) -> Vec<Pair> {
        let mut live = (0..=steps.len()).collect_vec();
        let step = |(product, pair): (usize, &Pair)| {
            let positions = pair.map(|node| live.partition_point(|&other| other < node));
            positions.iter().sorted().rev().for_each(|&position| _ = live.remove(position));
            live.push(product);
            positions
        };
        (steps.len() + 1..).zip(steps).map(step).collect()
    }
}
