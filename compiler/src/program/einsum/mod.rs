//! NumPy's `einsum` strings, as source text.

mod parse;
mod promote;
mod write;

use super::problem::index_name;
use crate::expression::Precision;
use einsmith_grammar::{ErrorKind, Source, SourceError, Span, limits};
use einsmith_runtime::{Element, Extent, Order, Parameter, Signature};
pub use promote::result_type;
use std::collections::BTreeMap;

/// The subscripts of `numpy.einsum`, such as `mk,kn->mn`.
#[derive(Clone, Debug)]
pub struct Einsum {
    source: Source,
    operands: Vec<Term>,
    output: Term,
    naming: Naming,
}

/// How errors refer to operands and labels.
#[derive(Clone, Copy, Debug)]
enum Naming {
    /// As the signature does, by the names of its parameters and extents.
    Declared,
    /// As NumPy does: `operand 0` and `label 'i'`.
    Positional,
}

impl Naming {
    fn operand(self, position: usize) -> String {
        match self {
            Naming::Declared => Einsum::parameter_name(position),
            Naming::Positional => position.to_string(),
        }
    }

    /// An extent, and the operand that has it.
    fn extent(self, extent: i64, position: usize) -> String {
        match self {
            Naming::Declared => format!("{extent} in {}", self.operand(position)),
            Naming::Positional => format!("{extent} in operand {position}"),
        }
    }

    fn label(self, label: Label) -> String {
        match (self, label) {
            (_, Label::Hidden(_)) => "an axis of `...`".to_owned(),
            (Naming::Positional, Label::Written(label)) => format!("label '{label}'"),
            _ => format!("`{}`", label.extent().name),
        }
    }
}

/// What an einsum's meaning depends on of one operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EinsumOperand {
    /// The type of its elements.
    pub element: Element,
    /// Its shape. With none, no axis is broadcast, and `...` stands for as many axes as in the other operands.
    pub shape: Option<Vec<i64>>,
}

/// The labels of one operand or of the output.
#[derive(Clone, Debug)]
struct Term {
    labels: Vec<(char, Span)>,
    /// How many labels precede `...`, if it is there.
    ellipsis: Option<usize>,
    span: Span,
}

/// What an axis runs along.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Written(char),
    /// One of those that `...` stands for.
    Hidden(usize),
    /// Nothing: it has one element, which is broadcast.
    Stretched,
}

type LabelledAxis = (Label, Span);

impl Label {
    fn extent(self) -> Extent {
        match self {
            Label::Written(label) => Extent { name: index_name(label), formula: None },
            Label::Hidden(axis) => Extent { name: format!("e{axis}"), formula: None },
            Label::Stretched => Extent { name: "1".to_owned(), formula: Some(1.into()) },
        }
    }
}

impl Einsum {
    /// Reads `subscripts`. Beyond NumPy's 52 labels, any other letter is one, as is any character from `À` on.
    pub fn parse(subscripts: &str) -> Result<Einsum, SourceError> {
        let source = Source::new("einsum", subscripts);
        match parse::terms(subscripts) {
            Ok((operands, output)) => Ok(Einsum { source, operands, output, naming: Naming::Declared }),
            Err(error) => Err(error.within(&source)),
        }
    }

    /// The same einsum for a caller who sees no signature. Its errors count the operands from 0.
    pub fn positional(self) -> Einsum {
        Einsum { naming: Naming::Positional, ..self }
    }

    /// How many operands it takes.
    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// The name of the parameter at `position`: `A` to `Z`, then `AA`. The result follows the last operand.
    pub fn parameter_name(position: usize) -> String {
        let last = char::from(b'A' + (position % 26) as u8);
        if position < 26 { last.to_string() } else { format!("{}{last}", Einsum::parameter_name(position / 26 - 1)) }
    }

    /// The source of a contraction called `einsum` that means the same for `operands`: that of [`Einsum::signature`].
    pub fn write(&self, operands: &[EinsumOperand], result: Option<Element>) -> Result<Source, SourceError> {
        let all = self.operands[0].span.to(self.operands[self.operands.len() - 1].span);
        limits::enforce(self.operands.len(), limits::OPERANDS, "operands", all).map_err(|error| {
            let advice = format!("from Python, Rust or C, an einsum may have {}", limits::EINSUM_OPERANDS);
            error.advise(advice).within(&self.source)
        })?;
        Ok(Einsum::source(&self.signature(operands, result)?))
    }

    /// What it takes and gives for `operands`. That is all of its meaning, since each index has an extent of its own.
    ///
    /// Its result has the type `result`, or else the one that NumPy gives. Each extent is named by its label, and those
    /// of `...` are `e0`, `e1`…. It depends on the shapes only through their ranks and what is broadcast.
    pub fn signature(&self, operands: &[EinsumOperand], result: Option<Element>) -> Result<Signature, SourceError> {
        let promoted = result_type(operands.iter().map(|operand| operand.element));
        let result = result.unwrap_or(promoted);
        let signature = self.resolve(operands, result).map_err(|error| error.within(&self.source))?;
        // The checker costs more than a small product, and can refuse only a narrowing.
        let is_widening = result == promoted || operands.iter().all(|operand| promote::holds(result, operand.element));
        if let Some((operand, term)) = operands.iter().zip(&self.operands).find(|(it, _)| it.element.is_packed()) {
            let message = format!("an einsum cannot take an operand of type `{}`", operand.element);
            let error = SourceError::new(ErrorKind::Type, message).at(term.span, "this operand");
            return Err(error.advise("declare it as an input of a contraction").within(&self.source));
        }
        if !is_widening && operands.len() <= limits::OPERANDS {
            super::check(&Einsum::source(&signature))?;
        }
        Ok(signature)
    }

    /// The contraction that multiplies the inputs of `signature`, and sums over the extents that its result lacks.
    pub fn source(signature: &Signature) -> Source {
        Einsum::source_with(signature, Precision::default())
    }

    /// The same, with the losses that `precision` allows.
    pub fn source_with(signature: &Signature, precision: Precision) -> Source {
        Source::new("einsum", write::text(signature, precision))
    }

    /// The signature of an einsum whose tensors, the result last, have these types and these of `extents`.
    pub fn declare(extents: Vec<Extent>, tensors: Vec<(Element, Vec<usize>)>) -> Signature {
        let (result, output) = tensors.last().cloned().expect("an einsum has a result");
        let count = tensors.len();
        let parameter = |(position, (element, shape)): (usize, (Element, Vec<usize>))| Parameter {
            name: Einsum::parameter_name(position),
            element,
            may_be_result: position + 1 < count && shape == output && element.bytes() == result.bytes(),
            shape: Some(shape),
            order: Order::RowMajor,
        };
        Signature {
            name: "einsum".to_owned(),
            extents,
            parameters: tensors.into_iter().enumerate().map(parameter).collect(),
            result_count: 1,
            ..Signature::default()
        }
    }

    fn resolve(&self, operands: &[EinsumOperand], result: Element) -> Result<Signature, SourceError> {
        let broadcast_rank = self.broadcast_rank(operands)?;
        let output: Vec<Label> = self.output.axes(broadcast_rank, broadcast_rank).map(|(label, _)| label).collect();
        limits::enforce(output.len(), limits::RANK, "axes", self.output.span)?;
        let axes: Vec<Vec<LabelledAxis>> = (self.operands.iter().zip(operands))
            .map(|(term, operand)| {
                let hidden = operand.shape.as_ref().map_or(broadcast_rank, |shape| shape.len() - term.labels.len());
                term.axes(hidden, broadcast_rank).collect()
            })
            .collect();
        let (mut labels, mut numbers) = (Vec::new(), BTreeMap::new());
        let mut number = |label| *numbers.entry(label).or_insert_with(|| (labels.len(), labels.push(label)).0);
        let shapes = stretch(&axes, operands, self.naming)?.into_iter().chain([output]);
        let elements = operands.iter().map(|operand| operand.element).chain([result]);
        let tensors = elements.zip(shapes.map(|shape| shape.into_iter().map(&mut number).collect())).collect();
        Ok(Einsum::declare(labels.into_iter().map(Label::extent).collect(), tensors))
    }

    /// Checks the operands' number and ranks, and counts the axes that `...` stands for.
    fn broadcast_rank(&self, operands: &[EinsumOperand]) -> Result<usize, SourceError> {
        if operands.len() != self.operands.len() {
            let message = format!("the subscripts are for {} operands, not {}", self.operands.len(), operands.len());
            let all = self.operands[0].span.to(self.operands[self.operands.len() - 1].span);
            return Err(SourceError::new(ErrorKind::Einsum, message).at(all, "one term for each operand"));
        }
        let mut most = 0;
        for (position, (term, operand)) in self.operands.iter().zip(operands).enumerate() {
            let Some(shape) = &operand.shape else { continue };
            let (name, labels) = (self.naming.operand(position), term.labels.len());
            limits::enforce(shape.len(), limits::RANK, "axes", term.span)?;
            if shape.len() < labels || (shape.len() > labels && term.ellipsis.is_none()) {
                let message = format!("operand {name} has shape {shape:?}, but its subscripts name {labels} axes");
                return Err(SourceError::new(ErrorKind::Rank, message)
                    .at(term.span, format!("for an operand of rank {}", shape.len()))
                    .advise("give one label for each axis, or let `...` stand for the others"));
            }
            if shape.len() > labels && self.output.ellipsis.is_none() {
                let message = format!("`...` stands for axes of operand {name}, but the output has no `...`");
                return Err(SourceError::new(ErrorKind::Einsum, message)
                    .at(self.output.span, "needs `...`")
                    .at(term.span, format!("has shape {shape:?}"))
                    .advise("keep those axes with `...`, or give them labels to sum over them"));
            }
            most = most.max(shape.len() - labels);
        }
        Ok(most)
    }
}

impl Term {
    /// Its axes, when its `...` stands for the last `hidden` of `broadcast_rank` axes.
    fn axes(&self, hidden: usize, broadcast_rank: usize) -> impl Iterator<Item = LabelledAxis> {
        let labelled = |&(label, span): &(char, Span)| (Label::Written(label), span);
        let (before, after) = self.labels.split_at(self.ellipsis.unwrap_or(0));
        let first = if self.ellipsis.is_some() { broadcast_rank - hidden } else { broadcast_rank };
        let unlabelled = (first..broadcast_rank).map(|axis| (Label::Hidden(axis), self.span));
        before.iter().map(labelled).chain(unlabelled).chain(after.iter().map(labelled))
    }
}

/// The label of each axis of each operand, once those of extent 1 that are broadcast have lost theirs.
fn stretch(
    axes: &[Vec<LabelledAxis>],
    operands: &[EinsumOperand],
    naming: Naming,
) -> Result<Vec<Vec<Label>>, SourceError> {
    let mut longest: BTreeMap<Label, (i64, usize, Span)> = BTreeMap::new();
    for (position, (axes, operand)) in axes.iter().zip(operands).enumerate() {
        let mut own = BTreeMap::new();
        for (&(label, span), &extent) in axes.iter().zip(operand.shape.iter().flatten()) {
            let here = (extent, position, span);
            let diagonal = *own.entry(label).or_insert(here);
            let shared = if extent == 1 { here } else { *longest.entry(label).or_insert(here) };
            if let Some(other) = [diagonal, shared].into_iter().find(|other| other.0 != extent) {
                return Err(unequal(label, [other, here], naming));
            }
        }
    }
    let of_operand = |(axes, operand): (&Vec<LabelledAxis>, &EinsumOperand)| {
        let label = |(axis, &(label, _)): (usize, &LabelledAxis)| match &operand.shape {
            Some(shape) if shape[axis] == 1 && longest.contains_key(&label) => Label::Stretched,
            _ => label,
        };
        axes.iter().enumerate().map(label).collect()
    };
    Ok(axes.iter().zip(operands).map(of_operand).collect())
}

fn unequal(label: Label, axes: [(i64, usize, Span); 2], naming: Naming) -> SourceError {
    let [first, second] = axes.map(|(extent, operand, _)| naming.extent(extent, operand));
    SourceError::new(ErrorKind::Extent, format!("{} has extent {first}, but {second}", naming.label(label)))
        .at(axes[1].2, second)
        .at(axes[0].2, first)
        .advise("axes with one label need equal extents; only between operands is an extent of 1 broadcast")
}
