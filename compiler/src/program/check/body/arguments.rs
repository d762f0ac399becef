//! The arguments of a call: which parameter each is for, and what they say of the callee's types and axes.

use super::{Target, tensor};
use crate::program::check::generic::{Instance, Template, named_axes};
use crate::program::check::scope::{Declared, Scope};
use crate::program::check::{Checked, count, element, repeated, unknown};
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::Element;
use itertools::Itertools;

/// What a call gives for one input.
pub enum Argument<'a> {
    /// A tensor, and where the call has it.
    Tensor(Declared, Span),
    /// `None` for the default.
    Scalar(Option<&'a Expr>),
}

pub struct Arguments<'a> {
    /// One for each input.
    pub inputs: Vec<Argument<'a>>,
    /// The extents that are given by name.
    pub extents: Vec<(&'a Name, &'a Expr)>,
}

impl<'a> Arguments<'a> {
    /// Reads the list `written` of the call at `span`. The tensors that it makes have names that start with `prefix`.
    pub fn read(
        scope: &mut Scope,
        callee: &ast::Contraction,
        written: &'a [Expr],
        span: Span,
        prefix: &str,
    ) -> Checked<Self> {
        let (mut given, mut extents) = (vec![None::<&Expr>; callee.inputs.len()], Vec::<(&Name, &Expr)>::new());
        let mut is_by_name = false;
        for (position, argument) in written.iter().enumerate() {
            let ExprKind::Named(name, value) = &argument.kind else {
                *given
                    .get_mut(position)
                    .filter(|_| !is_by_name)
                    .ok_or_else(|| misplaced(callee, argument, position))? = Some(argument);
                continue;
            };
            is_by_name = true;
            let first = match callee.inputs.iter().position(|input| input.name.text == name.text) {
                Some(position) => given[position].replace(value),
                None => {
                    require_extent(callee, name)?;
                    extents.push((name, value));
                    extents.iter().rev().skip(1).find(|(known, _)| known.text == name.text).map(|(_, first)| *first)
                }
            };
            first.map_or(Ok(()), |first| Err(repeated(name, first.span)))?;
        }
        let argument = |(input, given): (&ast::Parameter, Option<&'a Expr>)| match (given, &input.shape) {
            (None, _) if input.default.is_none() => {
                let message = format!("`{}` is given nothing for `{}`", callee.name.text, input.name.text);
                Err(SourceError::new(ErrorKind::Type, message).at(span, "in this call").at(input.span, "declared here"))
            }
            (Some(given), Some(_)) => {
                let name = scope.new_name(prefix, &input.name.text);
                let declared = tensor(scope, given, name)?.ok_or_else(|| not_a_tensor(input, given))?;
                Ok(Argument::Tensor(declared, given.span))
            }
            _ => Ok(Argument::Scalar(given)),
        };
        Ok(Arguments { inputs: callee.inputs.iter().zip(given).map(argument).try_collect()?, extents })
    }

    /// The instance of `callee` that the call at `span` asks for. What no tensor settles comes from the `targets`, from
    /// scalars that are passed on, and last from the declared defaults.
    pub fn instance(&self, scope: &Scope, callee: Template, targets: &[Target], span: Span) -> Checked<Instance> {
        let (written, defaults) = (callee.written, callee.declared_types()?);
        let mut choices = Choices { callee, types: vec![None; defaults.len()], axes: None };
        for (input, argument) in written.inputs.iter().zip(&self.inputs) {
            if let Argument::Tensor(declared, place) = argument {
                choices.take_type(input, declared.tensor.element, *place)?;
                choices.take_rank(input, declared.extents.len(), *place)?;
            }
        }
        let scalar = |argument: &Argument| {
            let Argument::Scalar(Some(given)) = argument else { return None };
            Some(scope.frame.scalars.get(&given.as_name()?.text)?.value.element())
        };
        let results = || written.results.iter().zip(targets);
        let scalars = written.inputs.iter().zip(self.inputs.iter().map(scalar));
        let hints = results().map(|(result, target)| (result, target.element)).chain(scalars);
        let types = written.generics.types.iter().enumerate().map(|(position, (name, _))| {
            let hint = hints.clone().filter(|(it, _)| it.element.text == name.text).find_map(|(_, element)| element);
            choices.types[position].map(|(element, _)| element).or(hint).or(defaults[position]).ok_or_else(|| {
                SourceError::new(ErrorKind::Type, format!("no argument gives the type `{}`", name.text))
                    .at(span, "in this call")
                    .at(name.span, "declared here")
                    .advise(format!(
                        "declare the result's type, as in `let Y: f32 = …`, or a default: `<{} = f32>`",
                        name.text
                    ))
            })
        });
        let hint = results()
            .find_map(|(result, target)| Some(target.extents.as_ref()?.len().saturating_sub(named_axes(result)?)));
        let axes = choices.axes.map(|(axes, _)| axes).or(hint).or(callee.declared_axes()?).unwrap_or(0);
        Ok(Instance { types: types.try_collect()?, axes: callee.has_ellipsis().then_some(axes) })
    }
}

/// What the tensors so far have settled, each with the argument that did.
struct Choices<'a> {
    callee: Template<'a>,
    types: Vec<Option<(Element, Span)>>,
    axes: Option<(usize, Span)>,
}

impl Choices<'_> {
    fn take_type(&mut self, input: &ast::Parameter, given: Element, place: Span) -> Checked<()> {
        let (needed, first) = match self.callee.type_parameter(&input.element) {
            Some(position) => {
                let (needed, first) = *self.types[position].get_or_insert((given, place));
                (needed, Some(first))
            }
            None => (element(&input.element)?, None),
        };
        if given == needed {
            return Ok(());
        }
        let message = format!(
            "`{}` takes `{needed}` for `{}`, but is given `{given}`",
            self.callee.written.name.text, input.name.text
        );
        let error = SourceError::new(ErrorKind::Type, message)
            .at(place, format!("this is `{given}`"))
            .at(input.span, "declared here")
            .advise(format!("give the argument that type, as in `let H: {needed}[…] = …`"));
        Err(first
            .into_iter()
            .fold(error, |error, first| error.at(first, format!("this makes `{}` `{needed}`", input.element.text))))
    }

    fn take_rank(&mut self, input: &ast::Parameter, given: usize, place: Span) -> Checked<()> {
        let (needed, first) = match named_axes(input) {
            Some(named) => {
                let (axes, first) = *self.axes.get_or_insert((given.saturating_sub(named), place));
                (named + axes, Some((axes, first)))
            }
            None => (input.shape.as_ref().map_or(0, Vec::len), None),
        };
        if given == needed {
            return Ok(());
        }
        let [needed, given] = [needed, given].map(|rank| count(rank, "axis", "axes"));
        let needed = if first.is_some_and(|(_, first)| first == place) { format!("at least {needed}") } else { needed };
        let message = format!(
            "`{}` takes {needed} for `{}`, but is given {given}",
            self.callee.written.name.text, input.name.text
        );
        let error = SourceError::new(ErrorKind::Rank, message)
            .at(place, format!("this has {given}"))
            .at(input.span, "declared here");
        let first = first.into_iter().filter(|&(_, first)| first != place);
        Err(first.fold(error, |error, (axes, first)| {
            error.at(first, format!("this makes `...` {}", count(axes, "axis", "axes")))
        }))
    }
}

/// Refuses a `name` that is neither an input of `callee` nor an extent of its parameters.
fn require_extent(callee: &ast::Contraction, name: &Name) -> Checked<()> {
    let axes =
        callee.parameters().flat_map(|parameter| parameter.shape.iter().flatten()).filter(|it| !it.is_ellipsis());
    let known = callee.inputs.iter().map(|input| &input.name).chain(axes.filter_map(Expr::as_name)).map(|it| &it.text);
    if known.clone().contains(&name.text) {
        return Ok(());
    }
    let error = unknown("input or extent", name).at(callee.name.span, "of this contraction");
    Err(error.suggest(&name.text, "inputs and extents", known.unique()))
}

/// The error for an `argument` with no name, at a `position` that is too late.
fn misplaced(callee: &ast::Contraction, argument: &Expr, position: usize) -> SourceError {
    if position < callee.inputs.len() {
        let error = SourceError::new(ErrorKind::Syntax, "an argument with no name follows one that has a name");
        return error.at(argument.span, "needs its name");
    }
    let message = format!("`{}` takes {}", callee.name.text, count(callee.inputs.len(), "argument", "arguments"));
    SourceError::new(ErrorKind::Type, message).at(argument.span, "one too many").at(callee.name.span, "declared here")
}

fn not_a_tensor(input: &ast::Parameter, given: &Expr) -> SourceError {
    SourceError::new(ErrorKind::Type, format!("`{}` takes a whole tensor", input.name.text))
        .at(given.span, "not a tensor's name, a slice or a call")
        .at(input.span, "declared here")
        .advise("name it first with `let`, and pass that name with no subscripts")
}
