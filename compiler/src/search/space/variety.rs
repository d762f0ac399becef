//! An order for candidates that does not trust their estimates too far.

/// How much slower a candidate counts for each earlier one that is just like it.
const REPEAT_PENALTY: f64 = 0.08;

/// `items` with the first `count` chosen in turn, each the most promising of those that are unlike the ones before.
///
/// `describe` gives an item's estimate and its traits, in which a difference of 1 means a different kind of kernel.
/// Estimates err alike on similar kernels, so this finds a fast one sooner than their plain order would.
pub fn varied<T>(items: Vec<T>, count: usize, describe: impl Fn(&T) -> (f64, Vec<f64>)) -> Vec<T> {
    let mut left: Vec<_> = items.into_iter().map(|item| (describe(&item), item)).collect();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let best = (0..left.len()).min_by(|&a, &b| left[a].0.0.total_cmp(&left[b].0.0));
        let Some(((_, traits), item)) = best.map(|best| left.remove(best)) else { break };
        for ((seconds, others), _) in &mut left {
            let distance: f64 = traits.iter().zip(&*others).map(|(a, b)| (a - b).abs()).sum();
            *seconds *= 1.0 + REPEAT_PENALTY / (1.0 + distance).powi(3);
        }
        chosen.push(item);
    }
    chosen.extend(left.into_iter().map(|(_, item)| item));
    chosen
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
