//! Type parameters and `...`. A generic contraction is checked as an *instance*, in which both are written out.

use super::file::File;
use super::{Checked, declare_once, element};
use crate::program::Program;
use einsmith_grammar::ast::{self, ELLIPSIS, Expr, ExprKind, Name, Operator};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::Element;
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;

/// The defaults of a type parameter and of `...`, in the order in which they are tried.
const DEFAULT_TYPES: [Element; 4] = [Element::F32, Element::I32, Element::C64, Element::Bool];
const DEFAULT_AXES: [usize; 5] = [1, 2, 0, 3, 4];
const MOST_DEFAULT_TYPES: usize = 256;

/// A choice of all that a contraction leaves open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instance {
    /// The type of each type parameter.
    pub types: Vec<Element>,
    /// How many axes `...` stands for, if it is there.
    pub axes: Option<usize>,
}

/// The contraction that a program is an instance of.
#[derive(Clone, Debug)]
pub struct Generic {
    pub file: Arc<File>,
    pub position: usize,
    pub instance: Instance,
}

/// A contraction of a file, which may be generic.
#[derive(Clone, Copy)]
pub struct Template<'a> {
    pub written: &'a ast::Contraction,
    /// Its source on one line.
    pub line: &'a str,
}

impl<'a> Template<'a> {
    pub fn of(file: &'a File, position: usize) -> Template<'a> {
        Template { written: &file.contractions[position], line: &file.lines[position] }
    }

    pub fn is_generic(self) -> bool {
        !self.written.generics.types.is_empty() || self.has_ellipsis()
    }

    pub fn has_ellipsis(self) -> bool {
        self.written.parameters().any(|parameter| named_axes(parameter).is_some())
    }

    /// The position of the type parameter called `name`.
    pub fn type_parameter(self, name: &Name) -> Option<usize> {
        self.written.generics.types.iter().position(|(own, _)| own.text == name.text)
    }

    /// The types that it declares as defaults.
    pub fn declared_types(self) -> Checked<Vec<Option<Element>>> {
        let (generics, mut names) = (&self.written.generics, HashMap::new());
        limits::enforce(generics.types.len(), limits::TYPE_PARAMETERS, "type parameters", generics.span)?;
        generics.types.iter().try_for_each(|(name, _)| declare_once(&mut names, name))?;
        generics.types.iter().map(|(_, default)| default.as_ref().map(element).transpose()).collect()
    }

    /// The number of axes that it declares as the default.
    pub fn declared_axes(self) -> Checked<Option<usize>> {
        match &self.written.generics.axes {
            None => Ok(None),
            Some(Expr { span, .. }) if !self.has_ellipsis() => Err(undeclared(*span)),
            Some(Expr { kind: ExprKind::Integer(axes), .. }) => Ok(Some(*axes as usize)),
            Some(Expr { span, .. }) => {
                Err(SourceError::new(ErrorKind::Rank, "`...` stands for a whole number of axes").at(*span, "not one"))
            }
        }
    }

    /// The instances that could be its default, which is the first of them that is valid.
    pub fn defaults(self) -> Checked<impl Iterator<Item = Instance>> {
        let declared = self.declared_types()?;
        let among = |count: usize| {
            let each = declared.iter().map(|own| own.map_or(DEFAULT_TYPES[..count].to_vec(), |own| vec![own]));
            each.multi_cartesian_product().take(MOST_DEFAULT_TYPES)
        };
        let types = among(2).chain(among(DEFAULT_TYPES.len())).unique();
        let sized = self
            .written
            .sizes
            .first()
            .map(|block| self.axes_among(block.values.iter().map(|definition| definition.name.text.as_str())));
        let axes = match self.declared_axes()?.or(sized) {
            _ if !self.has_ellipsis() => vec![None],
            Some(axes) => vec![Some(axes)],
            None => DEFAULT_AXES.map(Some).to_vec(),
        };
        Ok(types.cartesian_product(axes).map(|(types, axes)| Instance { types, axes }))
    }

    /// What the extents of `...` are called before their number: `e`, unless it has such names of its own.
    fn prefix(self) -> String {
        let words = || self.line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let numbered = words().filter_map(|word| word.strip_suffix(|it: char| it.is_ascii_digit()));
        let taken = numbered.filter_map(|word| word.trim_end_matches(|it: char| it.is_ascii_digit()).strip_prefix('e'));
        let longest = taken.filter(|rest| rest.bytes().all(|byte| byte == b'_')).map(str::len).max();
        format!("e{}", "_".repeat(longest.map_or(0, |longest| longest + 1)))
    }

    /// How many axes `...` has, if these extents include all of its own.
    fn axes_among<'n>(self, extents: impl Iterator<Item = &'n str>) -> usize {
        let prefix = self.prefix();
        let numbers = extents.filter_map(|name| name.strip_prefix(&prefix)?.parse::<u16>().ok());
        numbers.max().map_or(0, |last| usize::from(last) + 1)
    }

    /// `instance` as it is written after the contraction's name.
    pub fn spell(self, instance: &Instance) -> String {
        let types = self.written.generics.types.iter().zip(&instance.types);
        let types = types.map(|((name, _), element)| format!("{} = {element}", name.text));
        let all = types.chain(instance.axes.map(|axes| format!("{ELLIPSIS} = {axes}"))).join(", ");
        if all.is_empty() { all } else { format!("<{all}>") }
    }

    /// Its parameters, definitions, statements and settings in `instance`.
    pub fn write_out(self, instance: &Instance) -> Checked<ast::Contraction> {
        let written = self.written;
        limits::enforce(instance.axes.unwrap_or(0), limits::RANK, "axes", written.name.span)?;
        let axes = instance.axes.map(|axes| (0..axes).cartesian_product([self.prefix()]));
        let axes = axes.map(|axes| axes.map(|(number, prefix)| format!("{prefix}{number}")).collect());
        let writer = Writer { template: self, types: &instance.types, axes };
        let mut own = ast::Contraction {
            name: written.name.clone(),
            generics: ast::Generics::default(),
            inputs: written.inputs.clone(),
            results: written.results.clone(),
            definitions: written.definitions.clone(),
            statements: written.statements.clone(),
            settings: written.settings.clone(),
            sizes: Vec::new(),
            schedules: Vec::new(),
            span: written.span,
        };
        for parameter in own.inputs.iter_mut().chain(&mut own.results) {
            writer.element(&mut parameter.element);
            parameter.shape.iter_mut().try_for_each(|shape| writer.subscripts(shape))?;
        }
        own.definitions.iter_mut().try_for_each(|definition| writer.expression(&mut definition.value))?;
        for statement in &mut own.statements {
            statement.element.iter_mut().for_each(|name| writer.element(name));
            writer.subscripts(&mut statement.indices)?;
            writer.expression(&mut statement.value)?;
        }
        let temporaries = own.settings.iter_mut().filter(|setting| setting.name.text == "temporaries");
        temporaries.flat_map(|setting| &mut setting.values).for_each(|name| writer.element(name));
        Ok(own)
    }
}

/// How many axes `parameter` has beside those of `...`, if it has that.
pub fn named_axes(parameter: &ast::Parameter) -> Option<usize> {
    parameter.shape.as_ref().filter(|shape| shape.iter().any(Expr::is_ellipsis)).map(|shape| shape.len() - 1)
}

struct Writer<'a> {
    template: Template<'a>,
    types: &'a [Element],
    /// The names of the axes of `...`.
    axes: Option<Vec<String>>,
}

impl Writer<'_> {
    fn element(&self, name: &mut Name) {
        if let Some(position) = self.template.type_parameter(name) {
            name.text = self.types[position].to_string();
        }
    }

    /// The names that the `...` at `span` stands for.
    fn names(&self, span: Span) -> Checked<impl Iterator<Item = Name>> {
        Ok(self
            .axes
            .as_ref()
            .ok_or_else(|| undeclared(span))?
            .iter()
            .map(move |text| Name { text: text.clone(), span }))
    }

    /// Puts what `item` makes of each of those names in the place of the `...` that `find` finds in `list`.
    fn splice<T>(&self, list: &mut Vec<T>, find: fn(&T) -> Option<&Name>, item: fn(Name) -> T) -> Checked<()> {
        let found = list.iter().enumerate().filter_map(|(at, it)| Some((at, find(it)?)));
        let found = found.filter(|(_, name)| name.text == ELLIPSIS).map(|(at, name)| (at, name.span)).collect_vec();
        match found[..] {
            [] => {}
            [(at, span)] => _ = list.splice(at..=at, self.names(span)?.map(item)),
            [(_, first), (_, second), ..] => {
                return Err(SourceError::new(ErrorKind::Rank, "`...` stands twice in one list")
                    .at(second, "again here")
                    .at(first, "first here"));
            }
        }
        Ok(())
    }

    fn subscripts(&self, list: &mut Vec<Expr>) -> Checked<()> {
        self.splice(list, Expr::as_name, named)
    }

    fn expression(&self, expr: &mut Expr) -> Checked<()> {
        let (span, is_slice) = (expr.span, expr.is_slice());
        match &mut expr.kind {
            ExprKind::Name(name) if name.text == ELLIPSIS => {
                return Err(SourceError::new(ErrorKind::Syntax, "`...` stands for axes, and has no value")
                    .at(span, "used as a value")
                    .advise("it goes among subscripts, among the indices of a reduction, or in `len(...)`"));
            }
            // In a slice it is every axis that is not mentioned, as in NumPy.
            ExprKind::Read(_, list) if is_slice => {
                return list.iter_mut().filter(|it| !it.is_ellipsis()).try_for_each(|it| self.expression(it));
            }
            ExprKind::Read(_, list) => self.subscripts(list)?,
            ExprKind::Reduce(_, indices, ..) => self.splice(indices, |name| Some(name), |name| name)?,
            ExprKind::Call(name, list) if name.text == "len" && matches!(&list[..], [only] if only.is_ellipsis()) => {
                let length = |axis| Expr { kind: ExprKind::Call(name.clone(), vec![named(axis)]), span };
                let factors = self.names(span)?.map(|axis| (Operator::Mul, length(axis))).collect_vec();
                let one = Expr { kind: ExprKind::Integer(1), span };
                expr.kind = if factors.is_empty() { one.kind } else { ExprKind::Chain(one.into(), factors) };
            }
            ExprKind::Call(name, _) => self.element(name),
            _ => {}
        }
        expr.operands_mut().into_iter().try_for_each(|operand| self.expression(operand))
    }
}

fn named(name: Name) -> Expr {
    Expr { span: name.span, kind: ExprKind::Name(name) }
}

fn undeclared(span: Span) -> SourceError {
    SourceError::new(ErrorKind::Rank, "no parameter has `...` among its axes")
        .at(span, "stands for nothing")
        .advise("declare it in a shape, as in `X: f32[..., d]`, or name each axis")
}

impl Program {
    fn template(&self) -> Option<Template<'_>> {
        self.generic.as_ref().map(|generic| Template::of(&generic.file, generic.position))
    }

    /// Its types and the axes of its `...`, if it is an instance of a generic contraction.
    pub fn instance(&self) -> Option<&Instance> {
        self.generic.as_ref().map(|generic| &generic.instance)
    }

    /// The names of its type parameters.
    pub fn type_parameters(&self) -> impl Iterator<Item = &str> {
        self.template().into_iter().flat_map(|it| &it.written.generics.types).map(|(name, _)| name.text.as_str())
    }

    /// For each parameter, the name of the type parameter that gives its type, if one does.
    pub fn generic_types(&self) -> Vec<Option<&str>> {
        let Some(template) = self.template() else { return vec![None; self.signature.parameters.len()] };
        template
            .written
            .parameters()
            .map(|it| template.type_parameter(&it.element).map(|_| &*it.element.text))
            .collect()
    }

    /// Its name, parameters and results, with what is generic left open.
    pub fn declaration(&self) -> String {
        let heading =
            |template: Template<'_>| Some(template.line.strip_prefix("contraction ")?.split_once(" {")?.0.to_owned());
        self.template().and_then(heading).unwrap_or_else(|| self.signature.to_string())
    }

    /// `instance`, changed to suit `tensors`: the type and the rank of each parameter that is given. The first decides.
    ///
    /// A type that the tensor may be passed for stays, as `u4` does for an array of `i32`.
    pub fn with_tensors(&self, mut instance: Instance, tensors: &[Option<(Element, usize)>]) -> Instance {
        let Some(template) = self.template() else { return instance };
        let given = template.written.parameters().zip(tensors).filter_map(|(parameter, it)| Some((parameter, (*it)?)));
        let defaults = instance.types.clone();
        for (parameter, (element, rank)) in given.collect_vec().into_iter().rev() {
            if let Some(position) = template.type_parameter(&parameter.element) {
                let default = defaults[position];
                instance.types[position] = if default.is_passed_as(element) { default } else { element };
            }
            named_axes(parameter).inspect(|&named| instance.axes = Some(rank.saturating_sub(named)));
        }
        instance
    }

    /// `instance`, with an axis of `...` for each of `e0`, `e1` and so on among the `extents` that are given a size.
    pub fn with_sizes(&self, mut instance: Instance, extents: &[&str]) -> Instance {
        if let Some(template) = self.template().filter(|it| it.has_ellipsis() && !extents.is_empty()) {
            // A `sizes` block lends the extents that are left out.
            let axes = template.axes_among(extents.iter().copied());
            instance.axes = if axes == 0 && !self.sizes.is_empty() { instance.axes } else { Some(axes) };
        }
        instance
    }
}
