//! A binding that is made of other contractions' bindings, which run in order on its tensors and on temporaries.

use super::binding::{self, Binding, Bound, Loop, Stage};
use crate::manifest::{Storage, Temporary};
use crate::workspace::Layout;
use crate::{CallError, Executable, Problem};
use std::ops::Range;
use std::sync::Arc;

/// A [`Binding`] that is being put together.
pub struct Composition {
    bound: Bound,
    temporaries: Vec<Temporary>,
    /// The parts so far.
    parts: usize,
    /// For each loop that has not ended: the stages before it, the loop without its body, and its first part.
    open: Vec<(Vec<Stage>, Loop, usize)>,
}

impl Composition {
    /// Starts a binding that checks its calls against the signature of `executable` and against `problem`.
    pub fn new(executable: Executable, problem: &Problem) -> Result<Composition, CallError> {
        let mut tensors = binding::tensors(executable.signature(), problem)?;
        tensors.iter_mut().flatten().for_each(|(_, alignment)| *alignment = 1);
        let bound = Bound { executable, variant: None, tensors, layout: Arc::default(), stages: vec![] };
        Ok(Composition { bound, temporaries: vec![], parts: 0, open: vec![] })
    }

    /// Adds an entry of the workspace, which lives from the first part that uses it to the last.
    pub fn temporary(&mut self, bytes: i64) -> usize {
        self.temporaries.push(Temporary { bytes: bytes.into(), live: 0..0, is_local: false });
        self.temporaries.len() - 1
    }

    /// Starts a loop over `slices`. Each of `advances` moves a tensor by so many bytes for each slice.
    pub fn repeat(&mut self, slices: Range<u64>, advances: Vec<(Storage, i64)>) {
        self.open.push((std::mem::take(&mut self.bound.stages), Loop { slices, advances, body: vec![] }, self.parts));
    }

    /// Ends the latest loop. What it takes from before, or takes in slices, is needed throughout.
    pub fn end(&mut self) {
        let Some((before, empty, first)) = self.open.pop() else { return };
        let body = std::mem::replace(&mut self.bound.stages, before);
        for (storage, _) in &empty.advances {
            if let Storage::Workspace(sliced) = *storage {
                let live = &mut self.temporaries[sliced].live;
                *live = live.start.min(first)..self.parts;
            }
        }
        self.bound.stages.push(Stage::Loop(Loop { body, ..empty }.into()));
        let lives = self.temporaries.iter_mut().map(|temporary| &mut temporary.live);
        lives.filter(|live| live.start < first && first < live.end).for_each(|live| live.end = self.parts);
    }

    /// Appends `part`, with the memory behind each of its parameters.
    ///
    /// # Safety
    /// Each tensor of `part` lies within that memory in each slice, and its results are results or temporaries of the whole.
    pub unsafe fn push(&mut self, part: Binding, tensors: Vec<Storage>) {
        let (number, scratch) = (self.parts, self.temporary(part.workspace_bytes() as i64));
        self.parts += 1;
        for storage in tensors.iter().chain([&Storage::Workspace(scratch)]) {
            if let Storage::Workspace(temporary) = *storage {
                let live = &mut self.temporaries[temporary].live;
                *live = if live.end == 0 { number } else { live.start }..number + 1;
            }
        }
        for (storage, inner) in tensors.iter().zip(&part.0.tensors) {
            if let (&Storage::Parameter(position), Some((_, needed))) = (storage, inner)
                && let Some((_, alignment)) = &mut self.bound.tensors[position]
            {
                *alignment = (*needed).max(*alignment);
            }
        }
        self.bound.stages.push(Stage::Nested(part, tensors, scratch));
    }

    /// The binding of all the parts.
    pub fn finish(self) -> Result<Binding, CallError> {
        let nothing = Problem { extents: vec![], arguments: vec![] };
        let layout = Layout::of(&self.temporaries, &[], |bytes| bytes.evaluate(&nothing, 0));
        let layout = layout.ok_or_else(|| CallError::Overflow("the workspace".to_owned()))?.into();
        Ok(Binding(Arc::new(Bound { layout, ..self.bound })))
    }
}
