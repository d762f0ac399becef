//! Programs that are made from programs: gradients, tangents, batched forms and tasks.
//!
//! Each is source text, so that fusion, the cache, tuning and libraries serve it like any other. It is derived from
//! the checked statements, in which calls are written out and every type is settled.

mod adjoint;
mod batch;
mod draft;
mod flow;
mod keep;
mod mask;
mod parts;
mod print;
mod product;
mod rounding;
mod scalars;
mod solve;
mod spread;
mod zeros;

use super::{Program, Source, SourceError, check};
use crate::expression::{BinaryOp, ReduceOp, Tensor, UnaryOp, Value};
use draft::{Draft, Input, is_float};
use einsmith_grammar::limits::GRADIENT_FACTORS;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Extent, HostExpr, Order, Parameter};
use itertools::Itertools;
use miette::Diagnostic;
pub use spread::{Feed, Procedure, Round, Spread, Total};
use std::collections::HashSet;
use std::sync::Arc;

/// Why a program cannot be derived.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[allow(missing_docs)]
pub enum DeriveError {
    #[error("`{program}` has no input called `{name}`")]
    #[diagnostic(code(grad::unknown_input), help("its inputs are: {known}"))]
    UnknownInput { program: String, name: String, known: String },
    #[error("`{name}` is `{element}`, and only floats and complex values have a gradient")]
    #[diagnostic(code(grad::not_a_float))]
    NotAFloat { name: String, element: String },
    #[error("`{name}` is `{element}`, which is too coarse to hold a gradient")]
    #[diagnostic(code(grad::coarse), help("declare it with a wider float type"))]
    Coarse { name: String, element: String },
    #[error("`{0}` is named twice")]
    #[diagnostic(code(grad::repeated))]
    Repeated(String),
    #[error("`{program}` has no gradient, since it has no {what} of a float or complex type that can hold one")]
    #[diagnostic(code(grad::nothing))]
    Nothing { program: String, what: &'static str },
    #[error("the scalar `{0}` decides an extent, a step or a divisor, so its value must be known before the call")]
    #[diagnostic(code(grad::scalar))]
    Scalar(String),
    #[error("a product of {0} factors is past the limit of {GRADIENT_FACTORS} for a gradient")]
    #[diagnostic(code(grad::factors), help("name the product of a part of them with `let`"))]
    Factors(usize),
    /// The text is past one of the language's limits.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Source(#[from] SourceError),
}

/// The source of a gradient that takes only what it needs.
#[derive(Clone, Debug)]
pub struct Gradient {
    /// It takes the origin's `inputs`, then its `results`, and then the gradients that are given.
    pub text: String,
    /// Positions among the origin's inputs.
    pub inputs: Vec<usize>,
    /// Positions among its results.
    pub results: Vec<usize>,
}

/// A draft whose first `forward` steps are the origin's, and whose others compute `gradients` from `given`.
struct Reversed<'a> {
    draft: Draft<'a>,
    forward: usize,
    given: Vec<Input>,
    gradients: Vec<(Arc<Tensor>, Order)>,
}

/// `draft` as source in the standard layout, and the program that this is.
fn finish(mut draft: Draft, blocks: &[String]) -> Result<(String, Program), DeriveError> {
    draft.prune();
    draft.rejoin();
    let name = format!("<{}>", draft.name);
    let text = einsmith_grammar::format(&Source::new(&name, print::source(&draft, blocks)))?;
    let program = check(&Source::new(name, &text))?.remove(0);
    Ok((text, program))
}

/// The positions of the tensors among `parameters` that have a gradient.
fn float_tensors(parameters: &[Parameter]) -> Vec<usize> {
    parameters.iter().positions(|it| it.shape.is_some() && has_gradient(it.element)).collect()
}

/// Whether a tensor of type `element` can hold its own gradient, which needs a sign and cannot be packed.
pub fn has_gradient(element: Element) -> bool {
    is_float(element) && element.has_zero() && !element.is_packed()
}

impl Program {
    /// The source of `NAME_grad`, for the inputs called `wrt`, or else for every float tensor.
    ///
    /// It takes this program's inputs and then `dR` for each float result `R`, and gives `dA` for each input `A`.
    pub fn gradient_source(&self, wrt: &[String]) -> Result<String, DeriveError> {
        let (signature, inputs) = (&self.signature, self.signature.inputs());
        let position = |name: &String| {
            inputs.iter().position(|input| input.name == *name).ok_or_else(|| DeriveError::UnknownInput {
                program: signature.name.clone(),
                name: name.clone(),
                known: inputs.iter().map(|input| &input.name).join(", "),
            })
        };
        let wrt = if wrt.is_empty() { float_tensors(inputs) } else { wrt.iter().map(position).try_collect()? };
        let Reversed { mut draft, given, gradients, .. } =
            self.reversed(&wrt, &float_tensors(signature.results()), false)?;
        let results = std::mem::replace(&mut draft.results, gradients);
        draft.inputs.extend(given);
        draft.prune();
        // An extent that only a result of integers has must come from somewhere.
        for extent in undeclared(&draft) {
            let (own, order) = results.iter().find(|(it, _)| it.shape.contains(&extent)).expect("a parameter has it");
            let like = draft.tensor(format!("like_{}", own.name), own.element, own.shape.clone());
            draft.inputs.push(Input::Tensor(like, *order));
        }
        let of_given = |block: String, (result, _): &(Arc<Tensor>, _)| {
            block.replace(&format!("strides {} ", result.name), &format!("strides d{} ", result.name))
        };
        let blocks = self.sizes_blocks.iter().map(|block| results.iter().fold(block.clone(), of_given)).collect_vec();
        finish(draft.clone(), &blocks).or_else(|_| finish(draft, &[])).map(|(text, _)| text)
    }

    /// The gradient for the inputs at `wrt`, from those of the results at `given`. It reads results, and does not compute them.
    pub fn gradient(&self, wrt: &[usize], given: &[usize]) -> Result<Gradient, DeriveError> {
        let Reversed { mut draft, forward, given, gradients } = self.reversed(wrt, given, true)?;
        keep::read_copies(&mut draft, forward);
        let results = std::mem::replace(&mut draft.results, gradients);
        draft.steps.retain(|step| results.iter().all(|(result, _)| result.storage != step.storage()));
        let offered =
            draft.inputs.drain(..).chain(results.into_iter().map(|(it, order)| Input::Tensor(it, order))).collect_vec();
        let taken = take_needed(&mut draft, &offered, given);
        let (inputs, results): (Vec<_>, Vec<_>) = taken.into_iter().partition(|&it| it < self.signature.inputs().len());
        let results = results.into_iter().map(|position| position - self.signature.inputs().len()).collect();
        Ok(Gradient { text: finish(draft, &[])?.0, inputs, results })
    }

    /// This program with further results, which spare [`Program::gradient`] some reductions. `None` if there are none.
    ///
    /// `extents` are typical values of the signature's.
    pub fn keeping(&self, wrt: &[usize], extents: &[i64]) -> Result<Option<String>, DeriveError> {
        let Reversed { mut draft, forward, gradients, .. } =
            self.reversed(wrt, &float_tensors(self.signature.results()), true)?;
        let mut reading = draft.clone();
        keep::read_copies(&mut reading, forward);
        let mut backward = reading.clone();
        (backward.steps, backward.results) = (reading.steps.split_off(forward), gradients);
        backward.prune();
        let kept =
            keep::worth_keeping(&reading, backward.steps.iter().flat_map(|step| step.sources()).collect(), extents);
        if kept.is_empty() {
            return Ok(None);
        }
        draft.steps.truncate(forward);
        keep::add_results(&mut draft, kept);
        draft.name = self.signature.name.clone();
        Ok(Some(finish(draft, &[])?.0))
    }

    /// Takes the inputs and then a tangent for each of those at `wrt`, and gives the tangent of each float result.
    ///
    /// A gradient is linear in what it is given, so its own gradient in that is the tangent.
    pub fn tangent(&self, wrt: &[usize]) -> Result<String, DeriveError> {
        let floats = float_tensors(self.signature.results());
        let Reversed { mut draft, given, gradients, .. } = self.reversed(wrt, &floats, false)?;
        let inputs = draft.inputs.len();
        draft.results = gradients;
        draft.inputs.extend(given);
        let (_, reverse) = finish(draft, &[])?;
        let (linear, all) = ((inputs..inputs + floats.len()).collect_vec(), (0..wrt.len()).collect_vec());
        let Reversed { mut draft, given, gradients, .. } = reverse.reversed(&linear, &all, false)?;
        draft.name = format!("{}_tangent", self.signature.name);
        draft.results = gradients;
        draft.inputs.truncate(inputs);
        draft.inputs.extend(given);
        Ok(finish(draft, &[])?.0)
    }

    /// This program with a further first axis in the tensor inputs at `positions`, and in every result.
    pub fn batched(&self, positions: &[usize]) -> Result<String, DeriveError> {
        let mut signature = self.signature.clone();
        let is_free = |name: &String| signature.extent(name).is_none() && signature.parameter(name).is_none();
        let name = (0..).map(|number| format!("batch{number}")).find(is_free).unwrap_or_default();
        signature.extents.push(Extent { name, formula: None });
        let mut draft = Draft::of(self, &signature);
        batch::batch(&mut draft, positions, HostExpr::Extent(signature.extents.len() - 1));
        Ok(finish(draft, &[])?.0)
    }

    /// This program with a tensor of rank 0 for each of the scalars at `positions`.
    pub fn with_tensors_for(&self, positions: &[usize]) -> Result<String, DeriveError> {
        let (mut draft, inputs) = (Draft::of(self, &self.signature), self.signature.inputs());
        for &position in positions.iter().filter(|&&position| inputs[position].shape.is_none()) {
            scalars::into_tensor(&mut draft, position)
                .ok_or_else(|| DeriveError::Scalar(inputs[position].name.clone()))?;
        }
        Ok(finish(draft, &[])?.0)
    }

    /// The positions of the inputs that are themselves a factor of a product of a matrix, which autocast narrows.
    pub fn matrix_factors(&self) -> Vec<usize> {
        fn input(program: &Program, factor: &Value) -> Option<usize> {
            match factor {
                Value::Read(read) => match read.tensor.storage {
                    Storage::Parameter(position) => Some(position),
                    Storage::Window(window) => Some(program.signature.windows[window].parameter),
                    Storage::Workspace(_) => None,
                },
                Value::Cast(_, inner) | Value::Bracket(inner) | Value::Unary(UnaryOp::Conj, inner) => {
                    input(program, inner)
                }
                _ => input(program, &Value::Read(check::lookups::as_padded(factor)?.0.clone())),
            }
        }
        let of_sum = |node: &Value| {
            let Value::Reduce(ReduceOp::Sum, summed, term) = node else { return Vec::new() };
            let factors = parts::varying_factors(term);
            let spans = factors.iter().map(|factor| factor.free_indices()).collect_vec();
            let meets =
                |a: &draft::Indices| spans.iter().any(|b| a != b && (a & b).iter().any(|index| summed.contains(index)));
            factors.iter().zip(&spans).filter(|(_, span)| meets(span)).filter_map(|(it, _)| input(self, it)).collect()
        };
        let all = self.written_statements().iter().flat_map(|statement| statement.value.nodes()).flat_map(of_sum);
        all.filter(|&position| position < self.signature.inputs().len()).sorted().dedup().collect()
    }

    fn reversed(&self, wrt: &[usize], given: &[usize], reads_results: bool) -> Result<Reversed<'_>, DeriveError> {
        let (signature, mut draft) = (&self.signature, Draft::of(self, &self.signature));
        for (list, what) in [(wrt, "input tensor"), (given, "result")] {
            if list.is_empty() {
                return Err(DeriveError::Nothing { program: signature.name.clone(), what });
            }
        }
        let asked =
            wrt.iter().map(|&it| &signature.inputs()[it]).chain(given.iter().map(|&it| &signature.results()[it]));
        if let Some(Parameter { name, element, .. }) = asked.clone().find(|it| !has_gradient(it.element)) {
            let (is_coarse, name, element) = (is_float(*element), name.clone(), element.to_string());
            return Err(if is_coarse {
                DeriveError::Coarse { name, element }
            } else {
                DeriveError::NotAFloat { name, element }
            });
        }
        if let Some(parameter) = asked.duplicates().next() {
            return Err(DeriveError::Repeated(parameter.name.clone()));
        }
        let input = |&position: &usize| match &draft.inputs[position] {
            Input::Tensor(tensor, order) => (tensor.clone(), *order),
            Input::Scalar(_) => {
                let (Parameter { name, element, .. }, storage) =
                    (signature.parameters[position].clone(), Storage::Parameter(position));
                (Arc::new(Tensor { name, element, storage, shape: Vec::new(), strides: Vec::new() }), Order::RowMajor)
            }
        };
        let (wrt, orders): (Vec<_>, Vec<_>) = wrt.iter().map(input).unzip();
        let seed = |&position: &usize| {
            let (result, order) = draft.results[position].clone();
            let tensor = draft.tensor(format!("d{}", result.name), result.element, result.shape.clone());
            ((result.storage, tensor.clone()), Input::Tensor(tensor, order))
        };
        let (seeds, given): (Vec<_>, Vec<_>) = given.iter().map(seed).unzip();
        let most = self.statements.iter().map(|statement| most_factors(&statement.value).1).max().unwrap_or(0);
        if most > GRADIENT_FACTORS {
            return Err(DeriveError::Factors(most));
        }
        let (forward, gradients) = adjoint::add_gradients(&mut draft, &wrt, &seeds, reads_results);
        draft.name = format!("{}_grad", signature.name);
        Ok(Reversed { draft, forward, given, gradients: gradients.into_iter().zip(orders).collect() })
    }
}

/// The factors of `value`, and the most of any product in it.
fn most_factors(value: &Value) -> (usize, usize) {
    let operands = value.operands().into_iter().map(most_factors).collect_vec();
    let is_product = matches!(value, Value::Binary(BinaryOp::Mul | BinaryOp::Div, ..) | Value::Cast(..));
    let own = if is_product { operands.iter().map(|(own, _)| own).sum() } else { 1 };
    (own, operands.iter().map(|&(_, most)| most).fold(own, usize::max))
}

/// The extents with no formula that `draft` uses, but that none of its parameters has.
fn undeclared(draft: &Draft) -> Vec<HostExpr> {
    let parameters = || draft.input_tensors().chain(draft.results.iter().map(|(tensor, _)| tensor));
    let is_free =
        |it: &HostExpr| matches!(it, HostExpr::Extent(own) if draft.signature.extents[*own].formula.is_none());
    draft.formulas().into_iter().filter(|it| is_free(it) && !parameters().any(|own| own.shape.contains(it))).collect()
}

/// Makes the inputs of `draft` those of `offered` that it needs and then `more`, and gives the positions of the first.
fn take_needed(draft: &mut Draft, offered: &[Input], more: Vec<Input>) -> Vec<usize> {
    draft.prune();
    let read: HashSet<_> = draft.steps.iter().flat_map(|step| step.sources()).collect();
    let is_read = |input: &Input| !matches!(input, Input::Tensor(it, _) if !read.contains(&it.storage));
    let mut taken = offered.iter().positions(is_read).collect_vec();
    loop {
        draft.inputs = taken.iter().map(|&position| offered[position].clone()).chain(more.clone()).collect();
        // A tensor may be needed only for its shape.
        let Some(extent) = undeclared(draft).pop() else { return taken };
        let has_it = |input: &Input| matches!(input, Input::Tensor(it, _) if it.shape.contains(&extent));
        taken.push(offered.iter().position(has_it).expect("a parameter has it"));
        taken.sort_unstable();
    }
}
