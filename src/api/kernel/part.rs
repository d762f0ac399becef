//! The launches that compute one network, wherever its tensors are.

use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Binding, Composition};
use itertools::Itertools;

pub(super) struct Part {
    /// Each with the memory behind its parameters: a tensor of the network, or an entry of `temporaries`.
    pub launches: Vec<(Binding, Vec<Storage>)>,
    pub temporaries: Vec<i64>,
}

impl Part {
    /// A bound on the workspace that it adds.
    pub fn bytes(&self) -> u64 {
        let own = self.launches.iter().map(|(binding, _)| binding.workspace_bytes() as u64).max().unwrap_or(0);
        self.temporaries.iter().fold(own, |sum, &bytes| sum.saturating_add(bytes as u64))
    }

    /// # Safety
    /// Each tensor of the network lies within its entry of `tensors`.
    pub unsafe fn append_to(&self, composition: &mut Composition, tensors: &[Storage]) {
        let temporaries = self.temporaries.iter().map(|&bytes| composition.temporary(bytes)).collect_vec();
        let outer = |storage: &Storage| match *storage {
            Storage::Parameter(tensor) => tensors[tensor],
            Storage::Workspace(temporary) => Storage::Workspace(temporaries[temporary]),
            Storage::Window(_) => unreachable!("a part has no windows"),
        };
        for (binding, own) in &self.launches {
            // SAFETY: a part stays within the network's tensors and its own temporaries.
            unsafe { composition.push(binding.clone(), own.iter().map(outer).collect()) };
        }
    }
}
