//! From the syntax tree to a [`Program`]: names, ranks, extents and types.

mod analysis;
mod body;
mod bounds;
mod builtins;
mod file;
mod fills;
mod functions;
mod generic;
mod habits;
pub(super) mod lookups;
mod order;
mod packed;
mod padding;
mod range;
mod scope;
mod sizes;
mod slices;
mod statement;
mod subscript;
pub(super) mod typing;
mod widen;

use super::{Program, Statement};
use crate::expression::{BinaryOp, Precision, ReduceOp, Subscript, Value};
use crate::schedule::syntax::WrittenSchedules;
use crate::target::Target;
use crate::units::count;
pub use analysis::{Analysis, Symbol, SymbolKind};
pub use builtins::{BUILTINS, Builtin};
use einsmith_grammar::ast::{self, Name};
use einsmith_grammar::{ErrorKind, Source, SourceError, Span, limits};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind, Signature};
use file::{Expansion, File};
use generic::Template;
pub use generic::{Generic, Instance};
use scope::Scope;
use std::collections::HashMap;
use std::sync::Arc;

type Checked<T> = Result<T, SourceError>;

/// The contractions of `source`, in order, or all its independent mistakes. A generic one has its default types and axes.
pub fn check(source: &Source) -> Result<Vec<Program>, SourceError> {
    programs(source).map_err(|first| {
        let all = if first.kind() == ErrorKind::Limit { Vec::new() } else { Analysis::of(source).errors };
        let mut all = all.into_iter().map(|error| error.within(source));
        all.next().map_or(first, |first| first.followed_by(all))
    })
}

/// The same, but with only the first mistake that is met.
fn programs(source: &Source) -> Checked<Vec<Program>> {
    let (file, expansion) = (Arc::new(File::parse(source)?), Expansion::default());
    let checked = (0..file.contractions.len()).map(|position| default_instance(&file, &expansion, position));
    checked.collect::<Checked<_>>().map_err(|error| error.within(source))
}

impl Program {
    /// The same contraction with other types or axes. It has those of the `sizes` blocks that suit them.
    pub fn instantiate(&self, instance: &Instance) -> Result<Program, SourceError> {
        let Some(Generic { file, position, .. }) = &self.generic else { return Ok(self.clone()) };
        let template = Template::of(file, *position);
        program(file, &Expansion::default(), *position, instance, false).map_err(|error| {
            error.at(template.written.name.span, format!("with `{}`", template.spell(instance))).within(&file.source)
        })
    }
}

/// The first instance that is valid. If none is, the error is that of the one that got furthest.
fn default_instance(file: &Arc<File>, expansion: &Expansion, position: usize) -> Checked<Program> {
    let (template, mut furthest) = (Template::of(file, position), None::<SourceError>);
    for instance in template.defaults()? {
        if furthest.is_some() && expansion.add(template.line, 1, template.written.name.span).is_err() {
            break;
        }
        let start = |error: &SourceError| error.span().map(|span| span.start);
        match program(file, expansion, position, &instance, true) {
            Err(error) if matches!(error.kind(), ErrorKind::Type | ErrorKind::Rank) => {
                furthest = furthest.filter(|known| start(known) >= start(&error)).or(Some(error));
            }
            outcome => return outcome,
        }
    }
    Err(furthest.expect("there is an instance to try"))
}

/// An instance of the contraction at `position`. Only if it `is_default` must every `sizes` block suit it.
fn program(
    file: &Arc<File>,
    expansion: &Expansion,
    position: usize,
    instance: &Instance,
    is_default: bool,
) -> Checked<Program> {
    let template = Template::of(file, position);
    let (written, contraction) = (template.written, template.write_out(instance)?);
    let mut scope = Scope::new(file, expansion, position, &contraction)?;
    order::check(&contraction)?;
    body::check(&mut scope, &contraction)?;
    let mut statements = std::mem::take(&mut scope.statements);
    // The last call may have a result that nothing takes.
    while statements.pop_if(|last| matches!(last.tensor.storage, Storage::Workspace(_))).is_some() {}
    widen::on_the_way_to_floats(&mut statements);
    let (precision, temporaries) = settings(&contraction, &statements)?;
    limits::enforce(written.sizes.len(), limits::SIZES, "`sizes` blocks", written.name.span)?;
    let blocks = written.sizes.iter().map(|block| {
        Ok((sizes::check(&scope, block)?, fills::check(&scope, block)?, block.span.of(&file.source.text).to_owned()))
    });
    let (sizes, fills, sizes_blocks) = blocks.filter(|block| is_default || block.is_ok()).collect::<Checked<_>>()?;
    let unpacked = packed::as_bytes(&statements).map(|packed| std::mem::replace(&mut statements, packed));
    let mut signature = scope.signature;
    allow_aliases(&mut signature, &statements);
    signature.subscript_bounds = bounds::of(&statements);
    let callees: String = scope.callees.iter().map(|&callee| format!("{} ", file.lines[callee])).collect();
    let heading = format!("{callees}contraction {}{}", written.name.text, template.spell(instance));
    let schedule_blocks =
        written.schedules.iter().flat_map(|block| block.span.of(&file.source.text).split(['\n', '\r']));
    let schedule_blocks =
        schedule_blocks.flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    limits::enforce(written.schedules.len(), limits::SCHEDULES, "`schedule` blocks", written.name.span)?;
    let mut schedules = Vec::new();
    written.schedules.iter().try_for_each(|block| add_schedule(&mut schedules, &file.source, block))?;
    let generic = || Generic { file: file.clone(), position, instance: instance.clone() };
    Ok(Program {
        source: file.source.clone(),
        text: heading.clone() + Span { start: written.generics.span.end, ..written.span }.of(&file.source.text),
        definition: heading + template.line.trim_start_matches(|letter| letter != '('),
        callees: scope.callees.iter().map(|&callee| file.contractions[callee].name.text.clone()).collect(),
        generic: template.is_generic().then(generic),
        signature,
        statements,
        unpacked,
        slices: scope.slices,
        sizes_blocks,
        precision,
        temporaries,
        sizes,
        fills,
        schedules,
        schedule_blocks: schedule_blocks.map(|word| format!(" {word}")).collect(),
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
    let help = || format!("the words are {}; narrow other values with a cast", Precision::WORDS);
    *precision.of(&word.text).ok_or_else(|| unknown("precision", word).advise(help()))? = true;
    Ok(())
}

/// Integer temporaries wrap, so they are allowed only where the order of products cannot show in the result.
fn temporary_type(name: &Name, statements: &[Statement]) -> Checked<Element> {
    let element = packed::refuse(element(name)?, name, "temporaries")?;
    if !element.has_zero() {
        return Err(SourceError::new(ErrorKind::Type, format!("temporaries cannot have the type `{element}`"))
            .at(name.span, "it has no sign and no 0"));
    }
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

/// Adds the items of `block` to those of its target among `all`.
fn add_schedule(all: &mut Vec<(String, WrittenSchedules)>, source: &Arc<Source>, block: &ast::Schedule) -> Checked<()> {
    let (target, targets) = (&block.target, || Target::all().iter().map(|target| target.name).chain(["cpu"]));
    if !targets().any(|known| known == target.text) {
        return Err(unknown("target", target).suggest(&target.text, "targets", targets()));
    }
    let position = all.iter().position(|(known, _)| *known == target.text).unwrap_or_else(|| {
        all.push((target.text.clone(), WrittenSchedules::empty(source.clone())));
        all.len() - 1
    });
    block.groups.iter().try_for_each(|group| all[position].1.read(group))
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
            && input.element.bits() == last.tensor.element.bits();
    }
    for window in &signature.windows {
        signature.parameters[window.parameter].may_be_result = false;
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
        let familiar = habits::element(&name.text).map_or(name.text.clone(), |element| element.to_string());
        unknown("type", name).suggest(&familiar, "types", Element::ALL.map(|element| element.to_string()))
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
