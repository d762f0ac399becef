//! Sets of indices. A chain is planned many times over, so these are bits and not trees.

use crate::expression::IndexId;
use std::ops::{BitAnd, BitOr, Sub};

/// A set of indices, each below [`IndexSet::CAPACITY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexSet(u64);

impl IndexSet {
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn contains(self, index: IndexId) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has all of `other`.
    pub fn covers(self, other: IndexSet) -> bool {
        (other - self).is_empty()
    }

    /// Whether it has some of `other`.
    pub fn meets(self, other: IndexSet) -> bool {
        !(self & other).is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = IndexId> + Clone {
        (0..Self::CAPACITY - self.0.leading_zeros() as usize).filter(move |&index| self.contains(index))
    }

    pub fn to_vec(self) -> Vec<IndexId> {
        self.iter().collect()
    }
}

impl FromIterator<IndexId> for IndexSet {
    fn from_iter<T: IntoIterator<Item = IndexId>>(indices: T) -> IndexSet {
        IndexSet(indices.into_iter().fold(0, |bits, index| bits | 1 << index))
    }
}

impl BitOr for IndexSet {
    type Output = IndexSet;
    fn bitor(self, other: IndexSet) -> IndexSet {
        IndexSet(self.0 | other.0)
    }
}

impl BitAnd for IndexSet {
    type Output = IndexSet;
    fn bitand(self, other: IndexSet) -> IndexSet {
        IndexSet(self.0 & other.0)
    }
}

impl Sub for IndexSet {
    type Output = IndexSet;
    fn sub(self, other: IndexSet) -> IndexSet {
        IndexSet(self.0 & !other.0)
    }
}
