//! NumPy's `einsum` strings, as source text.

mod parse;
mod promote;

use einsmith_grammar::{ErrorKind, Source, SourceError, Span, limits};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::HashMap;

/// The subscripts of `numpy.einsum`, such as `mk,kn->mn`.
#[derive(Clone, Debug)]
pub struct Einsum {
    source: Source,
    operands: Vec<Term>,
    output: Term,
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

/// An axis's index, and the place of its label.
type LabelledAxis = (String, Span);

impl Einsum {
    /// Reads `subscripts`. Beyond NumPy's 52 labels, any other letter is one, as is any character from `À` on.
    pub fn parse(subscripts: &str) -> Result<Einsum, SourceError> {
        let source = Source::new("einsum", subscripts);
        match parse::terms(subscripts) {
            Ok((operands, output)) => Ok(Einsum { source, operands, output }),
            Err(error) => Err(error.within(&source)),
        }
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

    /// The name of the index and the extent that `label` stands for.
    pub fn index_name(label: char) -> String {
        if label.is_ascii() { label.to_string() } else { format!("u{:04x}", u32::from(label)) }
    }

    /// The source of a contraction called `einsum` that means the same for `operands`.
    ///
    /// Its result has the type `result`, or else the one that NumPy gives. Each extent is named by its label, and those
    /// of `...` are `e0`, `e1`…. The text depends on the shapes only through their ranks and what is broadcast.
    pub fn write(&self, operands: &[EinsumOperand], result: Option<Element>) -> Result<Source, SourceError> {
        let result = result.unwrap_or_else(|| promote::result_type(operands.iter().map(|operand| operand.element)));
        let text = self.text(operands, result).map_err(|error| error.within(&self.source))?;
        Ok(Source::new("einsum", text))
    }

    fn text(&self, operands: &[EinsumOperand], result: Element) -> Result<String, SourceError> {
        let broadcast_rank = self.broadcast_rank(operands)?;
        let output: Vec<String> = self.output.axes(broadcast_rank, broadcast_rank).map(|(index, _)| index).collect();
        limits::enforce(output.len(), limits::RANK, "axes", self.output.span)?;
        let axes: Vec<Vec<LabelledAxis>> = (self.operands.iter().zip(operands))
            .map(|(term, operand)| {
                let hidden = operand.shape.as_ref().map_or(broadcast_rank, |shape| shape.len() - term.labels.len());
                term.axes(hidden, broadcast_rank).collect()
            })
            .collect();
        let indices = indices(&axes, operands)?;
        let (mut parameters, mut factors) = (Vec::new(), Vec::new());
        for (position, (operand, indices)) in operands.iter().zip(&indices).enumerate() {
            let list = |stretched| indices.iter().map(|index| index.unwrap_or(stretched)).join(", ");
            let name = Einsum::parameter_name(position);
            parameters.push(format!("{name}: {}[{}]", operand.element, list("1")));
            let read = format!("{name}[{}]", list("0"));
            factors.push(match working_type(operand.element, result) {
                Some(element) => format!("{element}({read})"),
                None => read,
            });
        }
        let (reduction, times) = if result == Element::Bool { ("any", " and ") } else { ("sum", " * ") };
        let reduced =
            indices.iter().flatten().flatten().unique().filter(|index| !output.iter().any(|kept| kept == *index));
        let value = match reduced.format(", ").to_string() {
            none if none.is_empty() => factors.join(times),
            reduced => format!("{reduction}[{reduced}]({})", factors.join(times)),
        };
        let setting = setting(operands, result).map_or_else(String::new, |setting| format!("    {setting}\n"));
        let (name, output, parameters) =
            (Einsum::parameter_name(operands.len()), output.join(", "), parameters.join(", "));
        Ok(format!(
            "contraction einsum({parameters}) -> {name}: {result}[{output}] {{\n{setting}    {name}[{output}] = {value}\n}}\n"
        ))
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
            let (name, labels) = (Einsum::parameter_name(position), term.labels.len());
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
        let labelled = |&(label, span): &(char, Span)| (Einsum::index_name(label), span);
        let (before, after) = self.labels.split_at(self.ellipsis.unwrap_or(0));
        let first = if self.ellipsis.is_some() { broadcast_rank - hidden } else { broadcast_rank };
        let unlabelled = (first..broadcast_rank).map(|axis| (format!("e{axis}"), self.span));
        before.iter().map(labelled).chain(unlabelled).chain(after.iter().map(labelled))
    }
}

/// The index of each axis of each operand, or `None` for an axis of extent 1 that is broadcast.
fn indices<'a>(
    axes: &'a [Vec<LabelledAxis>],
    operands: &[EinsumOperand],
) -> Result<Vec<Vec<Option<&'a str>>>, SourceError> {
    let mut longest: HashMap<&str, (i64, usize, Span)> = HashMap::new();
    for (position, (axes, operand)) in axes.iter().zip(operands).enumerate() {
        let mut own = HashMap::new();
        for ((index, span), &extent) in axes.iter().zip(operand.shape.iter().flatten()) {
            let here = (extent, position, *span);
            let diagonal = *own.entry(index).or_insert(here);
            let shared = if extent == 1 { here } else { *longest.entry(index).or_insert(here) };
            if let Some(other) = [diagonal, shared].into_iter().find(|other| other.0 != extent) {
                return Err(unequal(index, [other, here]));
            }
        }
    }
    let of_operand = |(axes, operand): (&'a Vec<LabelledAxis>, &EinsumOperand)| {
        let is_stretched = |axis: usize, index: &str| {
            operand.shape.as_ref().is_some_and(|shape| shape[axis] == 1) && longest.contains_key(index)
        };
        axes.iter()
            .enumerate()
            .map(|(axis, (index, _))| (!is_stretched(axis, index)).then_some(index.as_str()))
            .collect()
    };
    Ok(axes.iter().zip(operands).map(of_operand).collect())
}

fn unequal(index: &str, axes: [(i64, usize, Span); 2]) -> SourceError {
    let [first, second] = axes.map(|(extent, operand, _)| format!("{extent} in {}", Einsum::parameter_name(operand)));
    let what =
        if index.len() > 1 && index.starts_with('e') { "an axis of `...`".to_owned() } else { format!("`{index}`") };
    SourceError::new(ErrorKind::Extent, format!("{what} has extent {first}, but {second}"))
        .at(axes[1].2, second)
        .at(axes[0].2, first)
        .advise("axes with one label need equal extents; only between operands is an extent of 1 broadcast")
}

/// The statement that keeps the partial products of a narrow `result` on a matrix instruction.
fn setting(operands: &[EinsumOperand], result: Element) -> Option<String> {
    let all = |holds: fn(Element) -> bool| operands.iter().all(|operand| holds(operand.element));
    match result.kind() {
        _ if result.bytes() >= 4 => None,
        Kind::Integer if all(|element| element.kind() <= Kind::Integer) => Some(format!("temporaries {result}")),
        // Two operands have no partial product, and `bf16` has the range of `f32`.
        Kind::Float if operands.len() <= 2 || result == Element::BF16 => Some(format!("temporaries {result}")),
        // The others would overflow or underflow where the result does not. `tf32` has the precision of `f16`.
        Kind::Float if all(|element| element.bytes() < 4) => Some("precision tf32".to_owned()),
        _ => None,
    }
}

/// The cast that an operand needs to be multiplied as NumPy would, in the kind of the result.
fn working_type(operand: Element, result: Element) -> Option<Element> {
    match result.kind() {
        Kind::Bool => (operand != result).then_some(result),
        Kind::Float | Kind::Complex if operand.kind() <= Kind::Integer => {
            Some(if promote::holds(result.real(), operand) || result.bytes() >= 4 {
                result.real()
            } else {
                Element::F32
            })
        }
        _ => None,
    }
}
