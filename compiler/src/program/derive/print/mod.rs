//! A draft as source text that a person can read, and that checks to the same computation.

mod names;
mod subscript;
mod value;

use super::draft::{Draft, Input, Step, StepKind, is_float};
use crate::expression::{Tensor, Value};
use crate::program::Cut;
use crate::program::check::typing::Rules;
use einsmith_runtime::{Element, HostExpr, Kind, Order};
use itertools::Itertools;
use names::Names;
use subscript::Place;

/// A longer statement is broken before each of its terms, and a longer heading between its parameters.
const WIDTH: usize = 116;

struct Printer<'a> {
    draft: &'a Draft<'a>,
    names: Names<'a>,
    /// The typing rules of the statement that is being printed.
    rules: Rules,
}

/// The source of `draft`, with `blocks` at the end of its body.
pub fn source(draft: &Draft, blocks: &[String]) -> String {
    let draft = &with_own_widths(draft.clone());
    let mut printer = Printer { draft, names: Names::new(draft), rules: Rules::default() };
    let inputs = draft.inputs.iter().map(|input| printer.input(input)).collect_vec();
    let results = draft.results.iter().map(|(tensor, order)| printer.parameter(tensor, *order)).collect_vec();
    let mut lines = draft.steps.iter().map(|step| printer.statement(step)).collect_vec();
    lines.extend(draft.precision.statement());
    lines.extend(draft.temporaries.map(|element| format!("temporaries {element}")));
    lines.extend(blocks.iter().enumerate().map(|(number, it)| format!("{}{it}", if number == 0 { "\n" } else { "" })));

    let arrow = if results.len() == 1 { results[0].clone() } else { format!("({})", wrapped(&results)) };
    let mut heading = format!("contraction {}({}) -> {arrow}", draft.name, inputs.join(", "));
    if heading.len() > WIDTH {
        heading = format!("contraction {}(\n{}\n) -> {arrow}", draft.name, wrapped(&inputs));
    }
    let definitions = printer.definitions();
    let definitions = if definitions.is_empty() { " ".into() } else { format!("\nwhere {}\n", wrapped(&definitions)) };
    format!("{heading}{definitions}{{\n{}\n}}\n", lines.join("\n"))
}

/// `items` with commas between them, on as few lines as fit.
fn wrapped(items: &[String]) -> String {
    items.iter().fold(String::new(), |text, item| match text.rsplit('\n').next().map_or(0, str::len) {
        0 => item.clone(),
        used if used + item.len() + 8 > WIDTH => format!("{text},\n{item}"),
        _ => format!("{text}, {item}"),
    })
}

/// Whether storing `element` would widen an operation of `value`, as the typing rules have it.
fn is_widened(value: &Value, element: Element) -> bool {
    let is_narrower = |own: Element| match element.kind() {
        Kind::Integer => own.kind() == Kind::Integer && own.bytes() < 8 && element.bytes() == 8,
        _ => is_float(own) && own.real() != Element::F64 && element.real() == Element::F64,
    };
    let mut operations = value.nodes().into_iter().filter(|node| !matches!(node, Value::Cast(..)));
    operations.any(|node| node.operands().iter().any(|operand| is_narrower(operand.element())))
}

/// `draft`, with a `let` for the value of each result that would widen it. A maximum is found again by comparing
/// with its terms, which must then be computed in the same type.
fn with_own_widths(mut draft: Draft) -> Draft {
    for mut step in std::mem::take(&mut draft.steps) {
        if draft.is_result(step.storage()) && is_widened(&step.value, step.tensor.element) {
            step.value = draft.define(format!("{}_value", step.tensor.name), step.left.clone(), step.value, step.kind);
            step.kind = StepKind::Whole;
        }
        draft.steps.push(step);
    }
    draft
}

impl Printer<'_> {
    fn input(&mut self, input: &Input) -> String {
        let position = match input {
            Input::Tensor(tensor, order) => return self.parameter(tensor, *order),
            Input::Scalar(position) => *position,
        };
        let (signature, own) = (self.draft.signature, &self.draft.signature.parameters[position]);
        let default =
            signature.default_of(position).map(|it| format!(" = {}", self.number(own.element, it, true).text));
        format!("{}: {}{}", own.name, own.element, default.unwrap_or_default())
    }

    fn parameter(&mut self, tensor: &Tensor, order: Order) -> String {
        let axis = |extent: &HostExpr| match extent {
            HostExpr::Const(value) => value.to_string(),
            _ => self.names.extent(extent),
        };
        let shape = tensor.shape.iter().map(axis).join(", ");
        let order = if order == Order::ColumnMajor { " column_major" } else { "" };
        format!("{}: {}[{shape}]{order}", self.names.tensor(tensor), tensor.element)
    }

    /// What follows `where`. A formula may name further extents.
    fn definitions(&mut self) -> Vec<String> {
        let mut definitions = Vec::new();
        while let Some((name, formula)) = self.names.defined.get(definitions.len()).cloned() {
            definitions.push(format!("{name} = {}", self.fixed(&formula, Place::Formula).text));
        }
        definitions
    }

    fn statement(&mut self, step: &Step) -> String {
        let (name, element) = (self.names.tensor(&step.tensor), step.tensor.element);
        if let (StepKind::Slice(cuts), Value::Read(read)) = (&step.kind, &step.value) {
            let cuts = cuts.iter().zip(&read.tensor.shape).map(|(cut, extent)| self.cut(cut, extent)).join(", ");
            return format!("let {name} = {}[{cuts}]", self.names.tensor(&read.tensor));
        }
        let types = self.draft.inputs.iter().map(|input| match input {
            Input::Scalar(position) => self.draft.signature.parameters[*position].element,
            Input::Tensor(tensor, _) => tensor.element,
        });
        let results = self.draft.results.iter().map(|(it, _)| (self.names.tensor(it), it.element)).collect_vec();
        self.rules = Rules::of(&types.collect_vec(), &results, &name);

        let (is_result, may_declare) = (self.draft.is_result(step.storage()), !is_widened(&step.value, element));
        let left = self.names.bind(&step.left, &step.value, is_result);
        let stored = match &step.value {
            Value::Cast(_, inner) if may_declare => inner,
            whole => whole,
        };
        let right = self.value(stored);
        // An integer `let` with no type of its own could be made wider, and would then not wrap.
        let is_told = element.kind() == Kind::Integer && element.bytes() < 8;
        let (start, right) = match right.element() == Some(element) && !is_told {
            _ if is_result => (format!("{name}[{left}]"), right),
            true => (format!("let {name}[{left}]"), right),
            false if may_declare => (format!("let {name}: {element}[{left}]"), right),
            false => (format!("let {name}[{left}]"), right.cast(element)),
        };
        self.names.unbind(&step.left);
        let line = format!("{start} = {}", right.text);
        if line.len() > WIDTH { broken(&line) } else { line }
    }

    fn cut(&mut self, Cut { start, end, step }: &Cut, extent: &HostExpr) -> String {
        let Some(end) = end else { return self.fixed(start, Place::Formula).text };
        let start = if *start == 0.into() { String::new() } else { self.fixed(start, Place::Formula).text };
        let end = if self.draft.are_equal(end, extent) { String::new() } else { self.fixed(end, Place::Formula).text };
        if *step == 1 { format!("{start}:{end}") } else { format!("{start}:{end}:{step}") }
    }
}

/// `line` with a break before the last of its outermost `+` and `-` that keeps each line within the width.
fn broken(line: &str) -> String {
    let (mut depth, mut terms) = (0, vec![String::new()]);
    for word in line.split(' ') {
        if depth == 0 && ["+", "-"].contains(&word) {
            terms.push(String::new());
        }
        depth += word.matches(['(', '[']).count() as i32 - word.matches([')', ']']).count() as i32;
        terms.last_mut().into_iter().for_each(|term| *term += &format!("{word} "));
    }
    let join = |text: String, term: String| match text.rsplit('\n').next().map_or(0, str::len) + term.len() > WIDTH {
        true => format!("{}\n{term}", text.trim_end()),
        false => text + &term,
    };
    terms.into_iter().reduce(join).unwrap_or_default().trim_end().to_owned()
}
