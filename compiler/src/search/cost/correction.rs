//! What the model's estimates miss, as regression trees that `tools/cost_model` has grown on timings.
//!
//! The model knows the pipes of a unit, and little of what a tile's shape does to memory's pages, to the last cache or to
//! the clock. Those decide between its favourites. The trees' leaves add up to the logarithm of a factor on its estimate.
//!
//! In the file, the first line is the target. Each other line is a tree, with every node before those under it: a test such
//! as `memory<0.5`, what follows if that holds, and what follows if not. A leaf is a whole number of ten-thousandths.

use super::feature_names;
use crate::target::Target;
use itertools::Itertools;
use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

/// What a leaf counts in.
pub const LEAF_UNIT: f64 = 1e-4;

/// Trees over the features of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Correction {
    /// The target whose timings they come from. They say nothing of another.
    pub target: String,
    /// The trees.
    pub trees: Vec<Tree>,
}

/// The nodes of a tree, each before those under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub Vec<Node>);

/// A node of a [`Tree`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Node {
    /// The next node follows if the feature is less than the threshold, and else the one at `otherwise`.
    Test {
        feature: u16,
        threshold: f32,
        otherwise: u16,
    },
    Leaf(i16),
}

impl Correction {
    /// The one in use, if it is for `target`. No other target waits for its trees to be read.
    pub(crate) fn fitted_for(target: &Target) -> Option<&'static Correction> {
        static TEXT: &str = include_str!("correction.txt");
        static FITTED: LazyLock<Correction> = LazyLock::new(|| TEXT.parse().expect("the tool has written it"));
        (TEXT.lines().next() == Some(target.name)).then(|| &*FITTED)
    }

    /// How much longer than its estimate a kernel with these features takes, as far as that differs between a problem's kernels.
    pub fn factor(&self, features: &[f32]) -> f64 {
        self.trees.iter().map(|tree| tree.leaf(features)).sum::<f64>().exp()
    }
}

impl Tree {
    /// The value of the leaf that `features` lead to.
    pub fn leaf(&self, features: &[f32]) -> f64 {
        let mut at = 0;
        loop {
            match self.0[at] {
                Node::Leaf(value) => return f64::from(value) * LEAF_UNIT,
                Node::Test { feature, threshold, otherwise } => {
                    at = if features[usize::from(feature)] < threshold { at + 1 } else { otherwise.into() };
                }
            }
        }
    }

    /// Appends the node that `words` start with, and those under it.
    fn read<'a>(&mut self, words: &mut impl Iterator<Item = &'a str>, features: &HashMap<String, u16>) -> Option<()> {
        let (word, at) = (words.next()?, self.0.len());
        let Some((name, threshold)) = word.split_once('<') else {
            self.0.push(Node::Leaf(word.parse().ok()?));
            return Some(());
        };
        let (feature, threshold) = (*features.get(name)?, threshold.parse().ok()?);
        self.0.push(Node::Leaf(0));
        self.read(words, features)?;
        self.0[at] = Node::Test { feature, threshold, otherwise: self.0.len().try_into().ok()? };
        self.read(words, features)
    }
}

impl FromStr for Correction {
    type Err = String;

    fn from_str(text: &str) -> Result<Correction, String> {
        let (mut lines, features) = (text.lines(), feature_names().into_iter().zip(0..).collect());
        let target = lines.next().unwrap_or_default().to_owned();
        let tree = |(number, line): (u32, &str)| {
            let (mut tree, mut words) = (Tree::default(), line.split(' '));
            let is_whole = tree.read(&mut words, &features).is_some() && words.next().is_none();
            is_whole.then_some(tree).ok_or_else(|| format!("line {number} is not a tree over known features"))
        };
        Ok(Correction { target, trees: (2..).zip(lines).map(tree).try_collect()? })
    }
}

impl fmt::Display for Correction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = feature_names();
        let word = |node: &Node| match *node {
            Node::Test { feature, threshold, .. } => format!("{}<{threshold}", names[usize::from(feature)]),
            Node::Leaf(value) => value.to_string(),
        };
        writeln!(f, "{}", self.target)?;
        self.trees.iter().try_for_each(|tree| writeln!(f, "{}", tree.0.iter().map(word).format(" ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leaves_that_a_kernel_reaches_add_up() {
        let text = "sm_90a\ncycles<5 kernel<0.5 100 200 -300\n7\n";
        let correction: Correction = text.parse().unwrap();
        assert_eq!(correction.to_string(), text);
        for (features, leaves) in [([4.0, 0.4], 107.0), ([4.0, 0.5], 207.0), ([5.0, 0.4], -293.0)] {
            assert!((correction.factor(&features).ln() - leaves * LEAF_UNIT).abs() < 1e-12, "{features:?}");
        }
    }

    #[test]
    fn a_tree_that_is_not_whole_or_has_an_unknown_feature_is_refused() {
        for tree in ["cycles<5 1", "cycles<5 1 2 3", "colour<5 1 2"] {
            assert!(format!("sm_90a\n1\n{tree}").parse::<Correction>().unwrap_err().contains("line 3"), "{tree}");
        }
    }
}
