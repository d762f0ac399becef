//! An order for candidates that does not trust their estimates too far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How much slower a candidate counts for each earlier one that is just like it.
const REPEAT_PENALTY: f64 = 0.08;

/// `items` with the first `count` chosen in turn, each the most promising of those that are unlike the ones before.
///
/// `describe` gives an item's estimate and its traits, in which a difference of 1 means a different kind of kernel.
/// Estimates err alike on similar kernels, so this finds a fast one sooner than their plain order would.
pub fn varied<T>(items: Vec<T>, count: usize, describe: impl Fn(&T) -> (f64, Vec<f64>)) -> Vec<T> {
    let (estimates, traits): (Vec<f64>, Vec<_>) = items.iter().map(describe).unzip();
    // Estimates only grow, so each takes its penalties when it would be the best without them. The bits of a positive
    // float are in its order.
    let entry = |seconds: f64, item: usize, penalties: usize| Reverse((seconds.to_bits(), item, penalties));
    let mut left: BinaryHeap<_> =
        estimates.into_iter().enumerate().map(|(item, seconds)| entry(seconds, item, 0)).collect();
    let mut chosen: Vec<usize> = Vec::new();
    while chosen.len() < count
        && let Some(Reverse((bits, item, penalties))) = left.pop()
    {
        let penalise = |seconds: f64, &earlier: &usize| {
            let distance: f64 = traits[earlier].iter().zip(&traits[item]).map(|(a, b)| (a - b).abs()).sum();
            seconds * (1.0 + REPEAT_PENALTY / (1.0 + distance).powi(3))
        };
        match &chosen[penalties..] {
            [] => chosen.push(item),
            new => left.push(entry(new.iter().fold(f64::from_bits(bits), penalise), item, chosen.len())),
        }
    }
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let first: Vec<_> = chosen.into_iter().map(|item| items[item].take()).collect();
    first.into_iter().chain(items).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::varied;

    #[test]
    fn a_slightly_worse_stranger_comes_before_a_twin() {
        let items = vec![(1.0, 0.0), (1.01, 0.0), (1.04, 3.0), (2.0, 9.0)];
        let order = varied(items, 4, |&(seconds, kind)| (seconds, vec![kind]));
        assert_eq!(order, [(1.0, 0.0), (1.04, 3.0), (1.01, 0.0), (2.0, 9.0)]);
    }
}
