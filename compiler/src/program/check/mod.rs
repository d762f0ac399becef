//! From the syntax tree to a [`Program`]: names, ranks, extents and types.

mod bounds;
mod fills;
mod functions;
mod lookups;
mod order;
mod padding;
mod range;
mod scope;
mod sizes;
mod statement;
mod subscript;
mod typing;
mod widen;

use super::{Program, Statement};
use crate::expression::{BinaryOp, Precision, ReduceOp, Subscript, Value};
use crate::schedule::syntax::WrittenSchedules;
use crate::target::Target;
use einsmith_grammar::ast::{self, Name};
use einsmith_grammar::{ErrorKind, Source, SourceError, Span, limits};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind, Signature};
use scope::Scope;
use std::collections::HashMap;
use std::sync::Arc;

type Checked<T> = Result<T, SourceError>;

/// The contractions of `source`, in order, or its first mistake.
pub fn check(source: &Source) -> Result<Vec<Program>, SourceError> {
    let contractions = einsmith_grammar::parse(source)?;
    let (shared, mut names) = (Arc::new(source.clone()), HashMap::new());
    let checked = |contraction: &ast::Contraction| {
        declare_once(&mut names, &contraction.name)?;
        program(&shared, contraction)
    };
    contractions.iter().map(checked).collect::<Checked<_>>().map_err(|error| error.within(source))
}

fn program(source: &Arc<Source>, contraction: &ast::Contraction) -> Checked<Program> {
    let mut scope = Scope::new(&source.text, contraction)?;
    order::check(contraction)?;
    let mut statements: Vec<Statement> =
        contraction.statements.iter().map(|written| statement::check(&mut scope, written)).collect::<Checked<_>>()?;
    widen::on_the_way_to_floats(&mut statements, &contraction.statements);
    let (precision, temporaries) = settings(contraction, &statements)?;
    limits::enforce(contraction.sizes.len(), limits::SIZES, "`sizes` blocks", contraction.name.span)?;
    let sizes = contraction.sizes.iter().map(|block| sizes::check(&scope, block)).collect::<Checked<_>>()?;
    let fills = contraction.sizes.iter().map(|block| fills::check(&scope, block)).collect::<Checked<_>>()?;
    let mut signature = scope.signature;
    allow_aliases(&mut signature, &statements);
    signature.subscript_bounds = bounds::of(&statements);
    Ok(Program {
        source: source.clone(),
        span: contraction.span,
        definition: einsmith_grammar::one_line(source, contraction),
        signature,
        statements,
        precision,
        temporaries,
        sizes,
        fills,
        schedules: schedules(source, contraction)?,
    })
}

fn settings(contraction: &ast::Contraction, statements: &[Statement]) -> Checked<(Precision, Option<Element>)> {
    let (mut precision, mut temporaries, mut names) = (Precision::default(), None, HashMap::new());
    for ast::Setting { name, values } in &contraction.settings {
        declare_once(&mut names, name)?;
        match (name.text.as_str(), &values[..]) {
            ("temporaries", [_, second, ..]) => {
                let error = SourceError::new(ErrorKind::Syntax, "`temporaries` takes one type");
                return Err(error.at(second.span, "a second word"));
            }
            ("temporaries", _) => temporaries = Some(temporary_type(&values[0], statements)?),
            _ => values.iter().try_for_each(|word| allow(&mut precision, word))?,
        }
    }
    Ok((precision, temporaries))
}

fn allow(precision: &mut Precision, word: &Name) -> Checked<()> {
    match word.text.as_str() {
        "tf32" => precision.tf32 = true,
        "fast" => precision.fast = true,
        _ => {
            let help = "the words are `tf32` and `fast`; narrow other values with a cast";
            return Err(unknown("precision", word).advise(help));
        }
    }
    Ok(())
}

/// Integer temporaries wrap, so they are allowed only where the order of products cannot show in the result.
fn temporary_type(name: &Name, statements: &[Statement]) -> Checked<Element> {
    let element = element(name)?;
    let wraps_alike = |node: &&Value| match node {
        Value::Cast(to, _) => to.kind() == Kind::Integer && to.bytes() >= element.bytes(),
        _ => matches!(node, Value::Read(_) | Value::Binary(BinaryOp::Mul, ..) | Value::Reduce(ReduceOp::Sum, ..)),
    };
    let is_plain =
        |statement: &Statement| statement.tensor.element == element && statement.value.nodes().iter().all(wraps_alike);
    if element.kind() != Kind::Integer || statements.iter().all(is_plain) {
        return Ok(element);
    }
    Err(SourceError::new(ErrorKind::Type, format!("temporaries of type `{element}` could change the result"))
        .at(name.span, "would wrap")
        .advise("an integer type is allowed for a plain sum of products with a result of that type"))
}

fn schedules(source: &Arc<Source>, contraction: &ast::Contraction) -> Checked<Vec<(String, WrittenSchedules)>> {
    let targets = || Target::all().iter().map(|target| target.name).chain(["cpu"]);
    let mut all: Vec<(String, WrittenSchedules)> = Vec::new();
    for ast::Schedule { target, groups, .. } in &contraction.schedules {
        if !targets().any(|known| known == target.text) {
            return Err(unknown("target", target).suggest(&target.text, "targets", targets()));
        }
        let position = all.iter().position(|(known, _)| *known == target.text).unwrap_or_else(|| {
            all.push((target.text.clone(), WrittenSchedules::empty(source.clone())));
            all.len() - 1
        });
        groups.iter().try_for_each(|group| all[position].1.read(group))?;
    }
    Ok(all)
}

/// Marks the inputs that are read only at the result's own indices.
fn allow_aliases(signature: &mut Signature, statements: &[Statement]) {
    // One of several results could be stored before another has read the input.
    if signature.results().len() > 1 {
        return;
    }
    let last = &statements[statements.len() - 1];
    let own = &last.indices[..last.tensor.shape.len()];
    let inputs = signature.result_position();
    for input in &mut signature.parameters[..inputs] {
        input.may_be_result = input.shape.as_ref().is_some_and(|shape| shape.len() == own.len())
            && input.element.bytes() == last.tensor.element.bytes();
    }
    for statement in statements {
        let left = &statement.indices[..statement.tensor.shape.len()];
        // Other work-groups may look an element up after its own has stored the result there.
        for access in statement.value.lookups() {
            if let Storage::Parameter(position) = access.tensor.storage {
                signature.parameters[position].may_be_result = false;
            }
        }
        for access in statement.value.reads() {
            let is_own = access.subscripts.iter().zip(own).all(|(subscript, own)| match subscript {
                Subscript::Index(index) => left.get(*index).is_some_and(|index| index.name == own.name),
                _ => false,
            });
            if let Storage::Parameter(position) = access.tensor.storage {
                signature.parameters[position].may_be_result &= is_own;
            }
        }
    }
}

fn element(name: &Name) -> Checked<Element> {
    Element::from_name(&name.text).ok_or_else(|| {
        let familiar = match name.text.as_str() {
            "float" | "float32" | "fp32" | "single" => "f32",
            "double" | "float64" | "fp64" => "f64",
            "half" | "float16" | "fp16" => "f16",
            "bfloat16" => "bf16",
            "complex" | "complex64" => "c64",
            "complex128" => "c128",
            "int" => "i32",
            other => &other.replace("uint", "u").replace("int", "i"),
        };
        unknown("type", name).suggest(familiar, "types", Element::ALL.map(|element| element.to_string()))
    })
}

fn unknown(what: &str, name: &Name) -> SourceError {
    SourceError::new(ErrorKind::Name, format!("there is no {what} called `{}`", name.text)).at(name.span, "unknown")
}

fn repeated(name: &Name, first: Span) -> SourceError {
    SourceError::new(ErrorKind::Name, format!("`{}` is given twice", name.text))
        .at(name.span, "again here")
        .at(first, "first here")
        .advise("remove or rename one of them")
}

fn declare_once(names: &mut HashMap<String, Span>, name: &Name) -> Checked<()> {
    names.insert(name.text.clone(), name.span).map_or(Ok(()), |first| Err(repeated(name, first)))
}

/// `1 axis`, `2 axes`.
fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
