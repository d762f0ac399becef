//! Joins the contractions of a sequence, so that values stay on the chip and launches are fewer.
//!
//! Kernels are formed from the last statement to the first. Each looks at the statements before it, the latest first,
//! and takes those to which a rule applies and for which the [`Judge`] agrees. So the statements of a kernel say exactly
//! what it is, and a schedule that lists them gives the same kernel again.
//!
//! | Rule | Takes |
//! |---|---|
//! | [`inline`] | a statement with no reduction that the kernel reads, if no later kernel needs it stored |
//! | [`siblings`] | a statement that the kernel reads at the place of its result, or with which it shares a read |
//!
//! The rule [`chain`](mod@chain) joins whole groups of statements, which the caller chooses first.
//!
//! A fused value is rounded to its statement's type as if it had been stored, so fusion changes no meaning.

mod chain;
mod inline;
mod siblings;

use super::{Contraction, Sequence};
use crate::expression::{Access, Subscript, Tensor, Value};
use crate::setting::Setting;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A kernel takes no more statements once its expressions have this many nodes, or it has this many reductions and
/// stores. Past that, registers run out and compiling takes longer than it saves.
const MOST_NODES: usize = 1024;
const MOST_REDUCTIONS: usize = 8;
const MOST_CHAINED: usize = 16;
const MOST_STORES: usize = 8;

/// A contraction, and the statements that it computes.
#[derive(Clone, Debug)]
pub struct Fused {
    /// What its kernel computes.
    pub contraction: Contraction,
    /// Positions in the unfused sequence. The first is the last to run there, and gives the kernel its name.
    pub statements: Vec<usize>,
}

/// A statement that a kernel could take.
pub struct Offer<'a> {
    /// The kernel as it is.
    pub kernel: &'a Fused,
    /// Its position in the unfused sequence.
    pub statement: usize,
    /// The kernel with the statement, or why there is none.
    pub fused: Result<&'a Contraction, &'static str>,
    /// The kernels that would have to take the statement to save its launch: 1 if this one is enough.
    pub takers: usize,
    /// Whether it saves a launch and memory traffic, and adds no work: there is nothing to weigh.
    pub is_pure_gain: bool,
    /// About how many more instructions it takes, because the statement's elements are computed more than once.
    pub repeated_work: f64,
}

/// Decides which of the possible fusions are made.
pub trait Judge {
    /// Whether the kernel that is named after the statement `kernel` may take `statement` at all.
    fn allows(&self, kernel: usize, statement: usize) -> bool;
    /// Whether that kernel must take all that it may, whatever it costs.
    fn insists(&self, kernel: usize) -> bool;
    /// Whether `statement` keeps a kernel of its own even if nothing reads its tensor.
    fn is_kept(&self, statement: usize) -> bool;
    /// Whether a schedule addresses `statement`, which is then computed even if nothing reads it.
    fn is_addressed(&self, statement: usize) -> bool;
    /// Whether the offer is taken. It is also shown those that cannot be, so that it can say why.
    fn accepts(&mut self, offer: Offer) -> bool;
}

/// A statement that is to share a kernel with others.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// The statement.
    pub statement: &'a Contraction,
    /// Whether the kernel writes its tensor.
    pub is_stored: bool,
}

/// Takes every offer.
struct Eager<'a>(&'a [Member<'a>]);

impl Judge for Eager<'_> {
    fn allows(&self, _: usize, _: usize) -> bool {
        true
    }

    fn insists(&self, _: usize) -> bool {
        false
    }

    fn is_kept(&self, _: usize) -> bool {
        false
    }

    fn is_addressed(&self, statement: usize) -> bool {
        self.0[statement].is_stored
    }

    fn accepts(&mut self, offer: Offer) -> bool {
        offer.fused.is_ok()
    }
}

/// The one kernel that Inline and Siblings make of `members`, which are in order, if they can.
pub fn flat(setting: &Setting, members: &[Member]) -> Option<Contraction> {
    let statements = members.iter().map(|member| member.statement.clone()).collect_vec();
    let mut fuser = Fuser::new(setting, &statements, &Eager(members));
    fuser.needed = members.iter().positions(|member| member.is_stored).map(|member| fuser.tensor(member)).collect();
    let kernel = fuser.kernel(statements.len() - 1, &mut Eager(members));
    (!fuser.is_pending.contains(&true)).then_some(kernel.contraction)
}

/// The kernel that Chain makes of `members`, which are in order, or why there is none.
pub fn chain(setting: &Setting, members: &[Member]) -> Result<Contraction, &'static str> {
    let chain = chain::join(&setting.facts, members)?;
    check(setting, &chain, MOST_CHAINED).map(|()| chain)
}

/// The kernels for `sequence`, in order, and the temporaries that are still stored. The `chains` are among them.
pub fn fuse(
    setting: &Setting,
    sequence: &Sequence,
    mut chains: Vec<Fused>,
    judge: &mut impl Judge,
) -> (Vec<Fused>, Vec<Arc<Tensor>>) {
    let mut fuser = Fuser::new(setting, &sequence.contractions, judge);
    let mut kernels = Vec::new();
    // A chain's statements still count as readers until it has its place.
    chains.iter().flat_map(|chain| &chain.statements).for_each(|&statement| fuser.is_pending[statement] = false);
    for last in (0..sequence.contractions.len()).rev() {
        if let Some(position) = chains.iter().position(|chain| chain.statements[0] == last) {
            let chain = chains.swap_remove(position);
            chain.statements.iter().for_each(|&statement| fuser.retire(statement));
            fuser.needed.extend(tensors_read(&chain.contraction));
            kernels.push(chain);
        } else if fuser.is_pending[last] {
            kernels.push(fuser.kernel(last, judge));
        }
    }
    kernels.reverse();
    let stored: HashSet<_> =
        kernels.iter().flat_map(|kernel| kernel.contraction.writes()).map(|to| to.tensor.storage).collect();
    let kept = sequence.temporaries.iter().filter(|tensor| stored.contains(&tensor.storage)).enumerate();
    let moved = kept.map(|(position, old)| {
        let mut room = old.shape.clone();
        room.iter_mut().skip(1).last().into_iter().for_each(|row| *row = setting.row_room(row));
        (
            old.storage,
            Arc::new(Tensor {
                shape: old.shape.clone(),
                ..Tensor::temporary(old.name.clone(), old.element, position, room)
            }),
        )
    });
    let moved: indexmap::IndexMap<_, _> = moved.collect();
    let relocate = |access: &Access| Access {
        tensor: moved.get(&access.tensor.storage).unwrap_or(&access.tensor).clone(),
        ..access.clone()
    };
    for Fused { contraction, .. } in &mut kernels {
        *contraction = contraction.map_accesses(&relocate).map_subscripts(&|it| it.map_lookups(&relocate));
    }
    (kernels, moved.into_values().collect())
}

struct Fuser<'a> {
    setting: &'a Setting,
    statements: &'a [Contraction],
    /// The tensors that each statement reads.
    reads: Vec<HashSet<Storage>>,
    /// Whether each statement has yet to find a kernel.
    is_pending: Vec<bool>,
    /// For each tensor, the pending statements that read it.
    readers: HashMap<Storage, Vec<usize>>,
    /// The tensors that finished kernels read.
    needed: HashSet<Storage>,
}

fn tensors_read(contraction: &Contraction) -> HashSet<Storage> {
    contraction.reads().map(|read| read.tensor.storage).collect()
}

impl<'a> Fuser<'a> {
    fn new(setting: &'a Setting, statements: &'a [Contraction], judge: &impl Judge) -> Fuser<'a> {
        let (reads, is_pending) = (statements.iter().map(tensors_read).collect(), vec![false; statements.len()]);
        let mut fuser =
            Fuser { setting, statements, reads, is_pending, readers: HashMap::new(), needed: HashSet::new() };
        for statement in (0..statements.len()).rev() {
            if fuser.is_result(statement) || judge.is_addressed(statement) || !fuser.readers(statement).is_empty() {
                fuser.is_pending[statement] = true;
                fuser.reads[statement].iter().for_each(|&read| fuser.readers.entry(read).or_default().push(statement));
            }
        }
        fuser
    }

    fn tensor(&self, statement: usize) -> Storage {
        self.statements[statement].writes().next().expect("a statement stores its tensor").tensor.storage
    }

    fn is_result(&self, statement: usize) -> bool {
        matches!(self.tensor(statement), Storage::Parameter(_))
    }

    /// Whether the caller or a finished kernel reads its tensor.
    fn is_stored(&self, statement: usize) -> bool {
        self.is_result(statement) || self.needed.contains(&self.tensor(statement))
    }

    fn readers(&self, statement: usize) -> &[usize] {
        self.readers.get(&self.tensor(statement)).map_or(&[], Vec::as_slice)
    }

    fn retire(&mut self, statement: usize) {
        self.is_pending[statement] = false;
        for read in &self.reads[statement] {
            self.readers.entry(*read).or_default().retain(|&reader| reader != statement);
        }
    }

    /// The kernel whose last statement is `last`.
    fn kernel(&mut self, last: usize, judge: &mut impl Judge) -> Fused {
        self.retire(last);
        let mut kernel = Fused { contraction: self.statements[last].clone(), statements: vec![last] };
        let (mut reads, mut declined, mut has_grown) = (self.reads[last].clone(), HashSet::new(), true);
        // A statement that shares a loop can join only after the one that brings the loop, which may be earlier.
        while std::mem::take(&mut has_grown) {
            for statement in (0..last).rev() {
                let is_read = reads.contains(&self.tensor(statement));
                let is_related =
                    is_read || (!kernel.statements.contains(&statement) && !reads.is_disjoint(&self.reads[statement]));
                if !self.is_pending[statement]
                    || !is_related
                    || declined.contains(&statement)
                    || !judge.allows(last, statement)
                {
                    continue;
                }
                match self.offer(&kernel, statement, is_read, judge) {
                    Some((contraction, true)) => {
                        (reads, has_grown) = (tensors_read(&contraction), true);
                        kernel.statements = kernel.statements.into_iter().chain([statement]).unique().collect();
                        kernel.contraction = contraction;
                        let is_written =
                            kernel.contraction.writes().any(|to| to.tensor.storage == self.tensor(statement));
                        let is_done = is_written || !self.is_stored(statement);
                        if is_done && self.readers(statement).is_empty() && !judge.is_kept(statement) {
                            self.retire(statement);
                        }
                    }
                    Some((_, false)) => _ = declined.insert(statement),
                    None => {}
                }
            }
        }
        self.needed.extend(reads);
        kernel
    }

    /// `kernel` with `statement`, if a rule applies, and whether the judge accepts that.
    fn offer(
        &self,
        kernel: &Fused,
        statement: usize,
        is_read: bool,
        judge: &mut impl Judge,
    ) -> Option<(Contraction, bool)> {
        let (own, others) = (&self.statements[statement], self.readers(statement).len());
        let is_stored = self.is_stored(statement);
        let is_looked_up = kernel.contraction.lookups().any(|it| it.tensor.storage == self.tensor(statement));
        let is_read = is_read && !is_looked_up;
        let inlined = (is_read && !is_stored).then(|| inline::inline(self.setting, &kernel.contraction, own)).flatten();
        let (is_pure_gain, repeated_work) =
            inlined.as_ref().map_or((false, 0.0), |it| (it.is_computed_once && others == 0, it.repeated_work));
        let fused = match inlined {
            Some(inlined) => Ok(inlined.contraction),
            None if is_looked_up => Err("a subscript looks it up"),
            None if others > 0 => Err("a statement that is not in this kernel reads it too"),
            None if judge.is_kept(statement) => Err("it has a kernel of its own"),
            // The statement with more indices gives the kernel its shape, whichever comes first.
            None if !is_read && own.parallel > kernel.contraction.parallel => {
                let merged = siblings::merge(&self.setting.facts, own, &kernel.contraction, true);
                merged.map(|merged| Contraction { name: kernel.contraction.name.clone(), ..merged })
            }
            None => siblings::merge(&self.setting.facts, &kernel.contraction, own, is_stored),
        };
        // It is then computed here, and again where it is stored.
        let again = || {
            inline::inline(self.setting, &kernel.contraction, own)
                .filter(|_| is_read && judge.insists(kernel.statements[0]))
        };
        let fused = fused.or_else(|why| again().map(|inlined| inlined.contraction).ok_or(why));
        let fused = fused.and_then(|fused| check(self.setting, &fused, MOST_REDUCTIONS).map(|()| fused));
        let offer = Offer {
            kernel,
            statement,
            fused: fused.as_ref().map_err(|why| *why),
            takers: others + 1,
            is_pure_gain,
            repeated_work,
        };
        let is_accepted = judge.accepts(offer);
        fused.ok().map(|fused| (fused, is_accepted))
    }
}

/// Refuses a kernel that is too large, or that has more than `most_reductions`, or that could not run in place.
fn check(setting: &Setting, fused: &Contraction, most_reductions: usize) -> Result<(), &'static str> {
    let in_subscripts: usize = fused.values().flat_map(Value::subscripts).map(Subscript::operations).sum();
    let nodes = fused.values().flat_map(Value::nodes).count() + in_subscripts;
    if nodes > MOST_NODES || fused.reduction_count() > most_reductions || fused.writes().count() > MOST_STORES {
        return Err("the kernel would be too large");
    }
    // Such an input may be the result's own memory, which other work-groups are overwriting.
    let parameters = &setting.signature.parameters;
    let may_be_result = |read: &&Access| matches!(read.tensor.storage, Storage::Parameter(position) if parameters[position].may_be_result);
    let results = fused.writes().filter(|to| matches!(to.tensor.storage, Storage::Parameter(_))).collect_vec();
    let is_elsewhere = |read: &Access| results.iter().any(|to| to.subscripts != read.subscripts);
    if fused.reads().filter(may_be_result).any(is_elsewhere) {
        return Err("it reads an input that the result may overwrite");
    }
    Ok(())
}
