//! A call: the callee's statements are checked again, with its names standing for the caller's tensors and extents.

use super::arguments::{Argument, Arguments};
use super::{Target, fit, name_on_the_way, require_equal};
use crate::program::check::generic::Template;
use crate::program::check::scope::{Declared, ExtentId, Frame, Scope, in_order};
use crate::program::check::{Checked, count, habits, statement, subscript, unknown};
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::HostExpr;
use itertools::Itertools;
use std::collections::HashMap;

/// Adds the statements of the call at `span` to the program, and gives a tensor for each of the `targets`.
pub fn write_out(
    scope: &mut Scope,
    name: &Name,
    arguments: &[Expr],
    span: Span,
    targets: &[Target],
) -> Checked<Vec<Declared>> {
    let position = find(scope, name)?;
    let template = Template::of(scope.file, position);
    require_results(template.written, targets.len(), span)?;
    limits::enforce(scope.calls.len() + 1, limits::CALL_DEPTH, "calls inside one another", span)?;
    scope.calls.push(span);
    let arguments = Arguments::read(scope, template.written, arguments, span, &targets[0].name)?;
    scope.calls.pop();
    let instance = arguments.instance(scope, template, targets, span)?;
    scope.expansion.add(template.line, instance.axes.unwrap_or(0), span)?;
    scope.callees.insert(position);

    let is_outermost = scope.calls.is_empty();
    // A limit is passed deep inside, where the calls on the way would bury the message.
    let in_call = |error: SourceError| match error.kind() {
        ErrorKind::Limit if !is_outermost => error,
        _ => error.at(span, format!("in this call of `{}{}`", name.text, template.spell(&instance))),
    };
    let callee = template.write_out(&instance).map_err(in_call)?;
    let frame = Frame { prefix: Some(targets[0].name.clone()), ..Frame::new(position, &callee)? };
    let mut call = Call { scope, callee: &callee, span, frame, origins: HashMap::new() };
    call.bind_inputs(&arguments)?;
    call.bind_other_extents(&arguments, targets)?;
    call.enter(|call| call.define_extents()).map_err(in_call)?;
    call.bind_results(targets)?;
    call.enter(|call| super::check(call.scope, call.callee)).map_err(in_call)?;
    Ok(callee.results.iter().map(|result| call.frame.tensors[&result.name.text].clone()).collect())
}

/// The position in the file of the contraction `name`.
fn find(scope: &Scope, name: &Name) -> Checked<usize> {
    match scope.file.position(&name.text) {
        Some(position) if position < scope.frame.position => Ok(position),
        Some(position) if position == scope.frame.position => {
            Err(SourceError::new(ErrorKind::Name, format!("`{}` calls itself", name.text))
                .at(name.span, "called here")
                .advise("a call means its body written out, so it is to an earlier contraction"))
        }
        Some(position) => {
            Err(SourceError::new(ErrorKind::Name, format!("`{}` is called before it is defined", name.text))
                .at(name.span, "called here")
                .at(scope.file.contractions[position].name.span, "defined here")
                .advise("move it before the contraction that calls it"))
        }
        None => Err(unknown_contraction(scope, name)),
    }
}

pub fn unknown_contraction(scope: &Scope, name: &Name) -> SourceError {
    let earlier = scope.file.contractions[..scope.frame.position].iter().map(|contraction| &contraction.name.text);
    let error = unknown("contraction", name).suggest(&name.text, "earlier contractions", earlier);
    habits::function(&name.text).into_iter().fold(error, SourceError::advise)
}

fn require_results(callee: &ast::Contraction, taken: usize, span: Span) -> Checked<()> {
    let results = &callee.results;
    if results.len() == taken {
        return Ok(());
    }
    let names = results.iter().take(8).map(|result| &result.name.text).join(", ");
    let left = if results.len() == 1 { names } else { format!("({names})") };
    let message = format!("`{}` gives {}, not {taken}", callee.name.text, count(results.len(), "result", "results"));
    Err(SourceError::new(ErrorKind::Statement, message)
        .at(span, "in this call")
        .at(results[0].span.to(results[results.len() - 1].span), "declared here")
        .advise(format!("name each, as in `let {left} = …`")))
}

struct Call<'a, 'text> {
    scope: &'a mut Scope<'text>,
    /// With nothing generic left.
    callee: &'a ast::Contraction,
    span: Span,
    /// The callee's, but the caller's while the callee is entered.
    frame: Frame,
    /// What gave each of the callee's extents.
    origins: HashMap<String, Span>,
}

impl Call<'_, '_> {
    /// Does `work` under the callee's frame.
    fn enter(&mut self, work: impl FnOnce(&mut Self) -> Checked<()>) -> Checked<()> {
        std::mem::swap(&mut self.frame, &mut self.scope.frame);
        self.scope.calls.push(self.span);
        let outcome = work(self);
        self.scope.calls.pop();
        std::mem::swap(&mut self.frame, &mut self.scope.frame);
        outcome
    }

    fn bind_inputs(&mut self, arguments: &Arguments) -> Checked<()> {
        for (position, (input, argument)) in self.callee.inputs.iter().zip(&arguments.inputs).enumerate() {
            let name = input.name.text.clone();
            match argument {
                Argument::Tensor(declared, place) => {
                    for (axis, &given) in input.shape.iter().flatten().zip(&declared.extents) {
                        self.bind_axis(axis, given, *place)?;
                    }
                    self.frame.tensors.insert(name, Declared { span: input.span, ..declared.clone() });
                }
                Argument::Scalar(given) => {
                    let (element, prefix) =
                        (self.frame.inputs[position], self.frame.prefix.as_deref().unwrap_or_default());
                    let own = self.scope.new_name(prefix, &name);
                    let scalar = match (given, &input.default) {
                        (Some(given), _) => statement::scalar(self.scope, given, element, own)
                            .map_err(|error| error.at(input.span, "for this parameter"))?,
                        (None, default) => statement::literal(default.as_ref().expect("it was required"), element)
                            .map_err(|error| error.at(self.span, "in this call"))?,
                    };
                    self.frame.scalars.insert(name, scalar);
                }
            }
        }
        Ok(())
    }

    /// Lets an `axis` of a parameter stand for the extent `given`, which comes from `place`.
    fn bind_axis(&mut self, axis: &Expr, given: ExtentId, place: Span) -> Checked<()> {
        let Some(known) = self.extent(axis)? else {
            let name = &axis.as_name().expect("any other axis is a number").text;
            self.frame.extents.insert(name.clone(), given);
            self.origins.insert(name.clone(), place);
            return Ok(());
        };
        let origin = axis.as_name().and_then(|name| self.origins.get(&name.text));
        require_equal(self.scope, [given, known], [place, *origin.unwrap_or(&axis.span)], self.span)
            .map_err(|error| if origin.is_some() { error.at(axis.span, "both are this extent") } else { error })
    }

    /// The extent of an `axis` of a parameter, if it has one yet.
    fn extent(&mut self, axis: &Expr) -> Checked<Option<ExtentId>> {
        match &axis.kind {
            ExprKind::Integer(value) => {
                self.scope.derived(String::new(), subscript::constant((*value).into(), axis.span)?, axis.span).map(Some)
            }
            _ => Ok(axis.as_name().and_then(|name| self.frame.extents.get(&name.text)).copied()),
        }
    }

    /// Gives the extents that the call names, and takes from the `targets` those that only a result has.
    fn bind_other_extents(&mut self, arguments: &Arguments, targets: &[Target]) -> Checked<()> {
        for &(name, value) in &arguments.extents {
            let formula = self.scope.formula(&ast::Definition { name: name.clone(), value: value.clone() })?;
            let extent = self.derived(name, formula)?;
            self.bind_axis(&Expr { kind: ExprKind::Name(name.clone()), span: name.span }, extent, value.span)?;
        }
        for (result, target) in self.callee.results.iter().zip(targets) {
            let shape = result.shape.as_deref().unwrap_or_default();
            let wanted = target.extents.iter().filter(|wanted| wanted.len() == shape.len()).flatten();
            for (name, wanted) in shape.iter().zip(wanted).filter_map(|(axis, wanted)| axis.as_name().zip(*wanted)) {
                if !self.is_defined(name) {
                    self.frame.extents.entry(name.text.clone()).or_insert(wanted);
                }
            }
        }
        let mut axes =
            self.callee.results.iter().flat_map(|result| result.shape.iter().flatten()).filter_map(Expr::as_name);
        let Some(Name { text, span }) =
            axes.find(|it| !self.frame.extents.contains_key(&it.text) && !self.is_defined(it))
        else {
            return Ok(());
        };
        Err(SourceError::new(
            ErrorKind::Extent,
            format!("no argument gives the extent `{text}` of `{}`", self.callee.name.text),
        )
        .at(self.span, "in this call")
        .at(*span, "only a result has it")
        .advise(format!("add `{text} = …` to the arguments")))
    }

    /// Whether the callee's `where` defines the extent `name`.
    fn is_defined(&self, name: &Name) -> bool {
        self.callee.definitions.iter().any(|definition| definition.name.text == name.text)
    }

    fn derived(&mut self, name: &Name, formula: HostExpr) -> Checked<ExtentId> {
        self.scope.derived(format!("{}_{}", self.callee.name.text, name.text), formula, name.span)
    }

    /// Reads the callee's `where`, under its frame.
    fn define_extents(&mut self) -> Checked<()> {
        for definition in in_order(&self.callee.definitions)? {
            let (name, place) = (&definition.name, definition.name.span.to(definition.value.span));
            let defined = self.derived(name, self.scope.formula(definition)?)?;
            let given = *self.scope.frame.extents.entry(name.text.clone()).or_insert(defined);
            let origin = self.origins.get(&name.text).copied().unwrap_or(place);
            require_equal(self.scope, [given, defined], [origin, place], place)?;
        }
        Ok(())
    }

    /// A result is the caller's own where that has its type, and else a temporary.
    fn bind_results(&mut self, targets: &[Target]) -> Checked<()> {
        for (position, (result, target)) in self.callee.results.iter().zip(targets).enumerate() {
            let extents = result.shape.iter().flatten().map(|axis| self.extent(axis)).flatten_ok();
            let (extents, element): (Vec<_>, _) = (extents.try_collect()?, self.frame.results[position].1);
            limits::enforce(extents.len(), limits::RANK, "axes", self.span)?;
            fit(self.scope, target, &extents, result.span, self.span)?;
            let declared = match &target.result {
                Some(own) if own.tensor.element == element => Declared { span: result.span, ..own.clone() },
                _ => {
                    let name = name_on_the_way(self.scope, target, Some(element));
                    self.scope.temporary(name, element, extents, result.span)
                }
            };
            self.frame.tensors.insert(result.name.text.clone(), declared);
        }
        Ok(())
    }
}
