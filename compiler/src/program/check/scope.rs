//! What a contraction declares: its tensors, scalars and extents; and the statements that it has come to so far.
//!
//! Tensors have names of their own, apart from scalars and extents, so `A[A, B]` is sound. A call's body is checked in
//! the caller's scope under a [`Frame`] of its own, so that it adds to the same program.

use super::file::{Expansion, File};
use super::subscript::{self, Names};
use super::typing::{self, Rules};
use super::{Checked, declare_once, element, functions, packed, repeated, unknown};
use crate::expression::{Index, Subscript, Tensor, Value};
use crate::program::{Role, Slice, Statement};
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Equality, Extent, HostExpr, Kind, Order, Parameter, Signature};
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// A position in [`Signature::extents`].
pub type ExtentId = usize;

pub struct Scope<'a> {
    pub file: &'a File,
    pub expansion: &'a Expansion,
    pub signature: Signature,
    pub statements: Vec<Statement>,
    pub slices: Vec<Slice>,
    pub frame: Frame,
    /// The calls that are being written out, outermost first.
    pub calls: Vec<Span>,
    /// The positions in the file of all that have been called.
    pub callees: BTreeSet<usize>,
    /// Where each of the signature's equalities comes from, and the outermost call around that.
    pub equality_places: Vec<(Span, Option<Span>)>,
    /// Where each index outside the calls is bound, and its extent.
    pub bindings: Vec<(Span, ExtentId)>,
    /// Where each extent first occurs, or else is defined.
    extent_places: Vec<Span>,
    equal: HashSet<[ExtentId; 2]>,
    /// The names of the program's tensors, and those that its own statements will take.
    taken: HashSet<String>,
    temporaries: usize,
}

/// What the names of one contraction stand for.
#[derive(Default)]
pub struct Frame {
    /// The contraction's position in the file.
    pub position: usize,
    /// In a call, what the names of its `let`s start with in the program.
    pub prefix: Option<String>,
    pub tensors: HashMap<String, Declared>,
    /// The results that no statement so far has assigned.
    pub unassigned: HashSet<String>,
    pub scalars: HashMap<String, Scalar>,
    pub extents: HashMap<String, ExtentId>,
    /// Where each parameter and `let` is named.
    pub names: HashMap<String, Span>,
    /// The types of the inputs, and the names and types of the results.
    pub inputs: Vec<Element>,
    pub results: Vec<(String, Element)>,
}

/// A tensor in scope.
#[derive(Clone)]
pub struct Declared {
    pub tensor: Arc<Tensor>,
    pub extents: Vec<ExtentId>,
    pub span: Span,
}

/// A scalar in scope: a parameter of the program, or the argument of a call.
#[derive(Clone)]
pub struct Scalar {
    pub value: Value,
    /// The same number, if it is an integer.
    pub subscript: Option<Subscript>,
}

impl Frame {
    /// The frame of the contraction at `position`, before its parameters stand for anything.
    pub fn new(position: usize, contraction: &ast::Contraction) -> Checked<Frame> {
        let result = |ast::Parameter { name, element: written, .. }: &ast::Parameter| {
            Ok((name.text.clone(), packed::refuse(element(written)?, written, "a result")?))
        };
        let input = |ast::Parameter { element: written, shape, .. }: &ast::Parameter| match shape.as_deref() {
            None => packed::refuse(element(written)?, written, "a scalar"),
            Some([]) => packed::refuse(element(written)?, written, "a tensor of rank 0"),
            Some(_) => element(written),
        };
        let mut names = HashMap::new();
        contraction.parameters().try_for_each(|parameter| declare_once(&mut names, &parameter.name))?;
        Ok(Frame {
            position,
            unassigned: contraction.results.iter().map(|result| result.name.text.clone()).collect(),
            names,
            inputs: contraction.inputs.iter().map(input).collect::<Checked<_>>()?,
            results: contraction.results.iter().map(result).collect::<Checked<_>>()?,
            ..Frame::default()
        })
    }

    /// The rules for the statement that defines `tensor`.
    pub fn rules(&self, tensor: &str) -> Rules {
        Rules::of(&self.inputs, &self.results, tensor)
    }
}

impl<'a> Scope<'a> {
    /// The scope of `contraction`, which is the one at `position` of `file` with nothing generic left.
    pub fn new(
        file: &'a File,
        expansion: &'a Expansion,
        position: usize,
        contraction: &ast::Contraction,
    ) -> Checked<Scope<'a>> {
        limits::enforce(contraction.inputs.len(), limits::OPERANDS, "inputs", contraction.name.span)?;
        limits::enforce(contraction.results.len(), limits::RESULTS, "results", contraction.name.span)?;
        limits::enforce(contraction.definitions.len(), limits::DEFINITIONS, "definitions", contraction.name.span)?;
        let (name, result_count) = (contraction.name.text.clone(), contraction.results.len());
        let (frame, lets) =
            (Frame::new(position, contraction)?, contraction.statements.iter().flat_map(|it| it.names()));
        let mut scope = Scope {
            file,
            expansion,
            signature: Signature { name, result_count, ..Signature::default() },
            statements: Vec::new(),
            slices: Vec::new(),
            taken: frame.names.keys().chain(lets.map(|name| &name.text)).cloned().collect(),
            frame,
            calls: Vec::new(),
            callees: BTreeSet::new(),
            equality_places: Vec::new(),
            bindings: Vec::new(),
            extent_places: Vec::new(),
            equal: HashSet::new(),
            temporaries: 0,
        };
        contraction.inputs.iter().try_for_each(|input| scope.declare(input, input.shape.as_deref()))?;
        for result in &contraction.results {
            scope.declare(result, Some(result.shape.as_deref().unwrap_or_default()))?;
        }
        scope.define_extents(&contraction.definitions)?;
        for (position, written) in contraction.parameters().enumerate() {
            scope.view(position, written.span)?;
        }
        Ok(scope)
    }

    /// The name in the program of the frame's own tensor `name`.
    pub fn own_name(&mut self, name: &str) -> String {
        self.frame.prefix.clone().map_or_else(|| name.to_owned(), |prefix| self.new_name(&prefix, name))
    }

    /// A name that no tensor of the program has, for a `part` of `whole`.
    pub fn new_name(&mut self, whole: &str, part: &str) -> String {
        let name = unused(format!("{whole}_{part}"), |name| self.taken.contains(name));
        self.taken.insert(name.clone());
        name
    }

    /// A temporary over `extents`. It gets its entry of the workspace from [`Scope::push`].
    pub fn temporary(&self, name: String, element: Element, extents: Vec<ExtentId>, span: Span) -> Declared {
        let shape = extents.iter().map(|&extent| self.value(extent)).collect();
        Declared { tensor: Tensor::temporary(name, element, 0, shape).into(), extents, span }
    }

    /// Adds the statement that defines `declared`, and gives what later ones read.
    pub fn push(&mut self, mut declared: Declared, indices: Vec<Index>, value: Value, role: Role) -> Checked<Declared> {
        if let Storage::Workspace(_) = declared.tensor.storage {
            Arc::make_mut(&mut declared.tensor).storage = Storage::Workspace(self.temporaries);
            self.temporaries += 1;
            let what = "`let` statements, with the calls written out,";
            limits::enforce(self.temporaries, limits::DEFINITIONS, what, declared.span)?;
        }
        self.statements.push(Statement { tensor: declared.tensor.clone(), indices, value, role });
        Ok(declared)
    }

    /// The tensor called `name`, if it may be read here.
    pub fn tensor(&self, name: &Name) -> Checked<&Declared> {
        let (text, Frame { tensors, unassigned, .. }) = (&name.text, &self.frame);
        match tensors.get(text) {
            Some(_) if unassigned.contains(text) => {
                let help = match self.frame.results[..] {
                    [_] => "to update in place, add an input of the same shape and pass the same memory for both",
                    _ => "only the statements after its own can read a result",
                };
                let message = format!("the result `{text}` is read before it is assigned");
                Err(SourceError::new(ErrorKind::Statement, message).at(name.span, "read here").advise(help))
            }
            Some(declared) => Ok(declared),
            None if self.frame.scalars.contains_key(text) => {
                Err(SourceError::new(ErrorKind::Rank, format!("`{text}` is a scalar, and takes no subscripts"))
                    .at(name.span, "subscripted here")
                    .at(self.frame.names[text], "declared here"))
            }
            None if functions::reduction(name).is_ok() => {
                Err(unknown("tensor", name).advise(format!("a reduction's body is in parentheses: `{text}[k](…)`")))
            }
            None => {
                let readable = tensors.keys().filter(|name| !unassigned.contains(*name));
                Err(unknown("tensor", name).suggest(text, "tensors here", readable.sorted()))
            }
        }
    }

    /// The extent whose value is `formula`. If there is none yet, it is added under about this `name`.
    pub fn derived(&mut self, name: String, formula: HostExpr, span: Span) -> Checked<ExtentId> {
        let extents = &mut self.signature.extents;
        let name = match formula {
            HostExpr::Extent(extent) => return Ok(extent),
            _ if let Some(known) = extents.iter().position(|it| it.formula.as_ref() == Some(&formula)) => {
                return Ok(known);
            }
            HostExpr::Const(value) => value.to_string(),
            _ => unused(name, |name| extents.iter().any(|extent| extent.name == name)),
        };
        limits::enforce(extents.len() + 1, limits::EXTENTS, "extents", span)?;
        extents.push(Extent { name, formula: Some(formula) });
        self.extent_places.push(span);
        Ok(extents.len() - 1)
    }

    /// An extent's value in terms of those that have no formula.
    pub fn formula_of(&self, extent: ExtentId) -> HostExpr {
        self.signature.extents[extent].formula.clone().unwrap_or(HostExpr::Extent(extent))
    }

    /// A number that is fixed for a call, written as after `where`.
    pub fn fixed(&self, written: &Expr) -> Checked<HostExpr> {
        let Subscript::Fixed(formula) = subscript::check(self, written)? else { unreachable!("no index is in scope") };
        within_limit(formula, written.span)
    }

    /// The source at `span`, as a refusal of a call quotes it between backquotes. It names the call that led there.
    pub fn place(&self, span: Span) -> String {
        match self.calls.first().filter(|&&call| call != span) {
            Some(&call) => format!("{}` in `{}", self.quote(span), self.quote(call)),
            None => self.quote(span),
        }
    }

    /// An extent's value at a call.
    pub fn value(&self, extent: ExtentId) -> HostExpr {
        match self.signature.extents[extent].formula {
            Some(HostExpr::Const(value)) => HostExpr::Const(value),
            _ => HostExpr::Extent(extent),
        }
    }

    /// Requires two extents to be equal, because of what is written at `place`.
    pub fn equate(&mut self, extents: [ExtentId; 2], place: Span) -> Checked<()> {
        let [a, b] = extents;
        match extents.map(|extent| self.value(extent)) {
            [first, second] if first == second => {}
            [HostExpr::Const(first), HostExpr::Const(second)] => {
                return Err(self.unequal(extents, [first, second], extents.map(|id| self.extent_places[id]), place));
            }
            _ if self.equal.insert([a.min(b), a.max(b)]) => {
                self.signature.equalities.push(Equality { extents, place: self.place(place) });
                self.equality_places.push((place, self.calls.first().copied().filter(|&call| call != place)));
            }
            _ => {}
        }
        Ok(())
    }

    /// The error for `extents` that have `values`, given at `origins`, although `place` needs them equal.
    pub fn unequal(&self, extents: [ExtentId; 2], values: [i64; 2], origins: [Span; 2], place: Span) -> SourceError {
        let [first, second] = [0, 1].map(|side| match &self.signature.extents[extents[side]].name {
            name if is_number(name) => name.clone(),
            name => format!("{name} = {}", values[side]),
        });
        SourceError::new(ErrorKind::Extent, format!("extents {first} and {second} must be equal"))
            .at(place, format!("an index of extent {} subscripts an axis of extent {}", values[0], values[1]))
            .at(origins[0], first)
            .at(origins[1], second)
            .advise("check the order of the subscripts, or make the extents equal")
    }

    /// The source at `span` on one short line.
    pub fn quote(&self, span: Span) -> String {
        let code = span.of(&self.file.source.text).lines().map(|line| line.split('#').next().unwrap_or_default());
        let characters = code.flat_map(str::split_whitespace).flat_map(|word| word.chars().chain([' ']));
        characters.take(400).collect::<String>().trim_end().to_owned()
    }

    /// An integer scalar parameter, for use in a subscript or a formula.
    pub fn integer_scalar(&self, name: &Name) -> Checked<Option<Subscript>> {
        let Some(Scalar { value, subscript }) = self.frame.scalars.get(&name.text) else { return Ok(None) };
        if subscript.is_some() {
            return Ok(subscript.clone());
        }
        let element = value.element();
        Err(SourceError::new(ErrorKind::Type, format!("`{}` is `{element}`, where an integer is needed", name.text))
            .at(name.span, "not an integer")
            .at(self.frame.names[&name.text], "declared here"))
    }

    /// The extent called `name`.
    pub fn extent(&self, name: &Name) -> Checked<ExtentId> {
        let known = || self.frame.extents.iter().filter(|(name, _)| !is_number(name));
        let names = || known().sorted_by_key(|&(name, extent)| (extent, name)).map(|(name, _)| name);
        let found = self.frame.extents.get(&name.text).copied();
        found.ok_or_else(|| unknown("extent", name).suggest(&name.text, "extents", names()))
    }

    fn declare(&mut self, written: &ast::Parameter, shape: Option<&[Expr]>) -> Checked<()> {
        let name = &written.name;
        let (element, position) = (element(&written.element)?, self.signature.parameters.len());
        if let Some(shape) = shape {
            limits::enforce(shape.len(), limits::RANK, "axes", written.span)?;
        } else if let Some(&extent) = self.frame.extents.get(&name.text) {
            return Err(repeated(name, self.extent_places[extent]));
        } else {
            let subscript = (element.kind() == Kind::Integer).then_some(Subscript::Fixed(HostExpr::Scalar(position)));
            self.frame.scalars.insert(name.text.clone(), Scalar { value: Value::Scalar(element, position), subscript });
        }
        match (&written.default, shape) {
            (None, _) => {}
            (Some(default), None) => {
                let value = typing::held(typing::literal(default)?, element, default.span)?;
                self.signature.defaults.push((position, element.encode(value)));
            }
            (Some(default), Some(_)) => {
                return Err(SourceError::new(ErrorKind::Type, "only a scalar input has a default value")
                    .at(default.span, format!("for the tensor `{}`", name.text)));
            }
        }
        let shape = shape.map(|shape| shape.iter().map(|axis| self.dimension(axis)).collect()).transpose()?;
        let is_column_major = written.order.as_ref().is_some_and(|order| order.text == "column_major");
        let order = if is_column_major { Order::ColumnMajor } else { Order::RowMajor };
        let parameter = Parameter { name: name.text.clone(), element, shape, order, may_be_result: false };
        self.signature.parameters.push(parameter);
        Ok(())
    }

    fn dimension(&mut self, axis: &Expr) -> Checked<ExtentId> {
        match &axis.kind {
            ExprKind::Name(name) => self.introduce(name),
            ExprKind::Integer(value) => {
                let extent = self.introduce(&Name { text: value.to_string(), span: axis.span })?;
                self.signature.extents[extent].formula = Some(subscript::constant((*value).into(), axis.span)?);
                Ok(extent)
            }
            _ => Err(SourceError::new(ErrorKind::Extent, "an axis is given by a name or a whole number")
                .at(axis.span, "neither")
                .advise(format!("name it, and add `where NAME = {}` after the result", self.quote(axis.span)))),
        }
    }

    fn introduce(&mut self, name: &Name) -> Checked<ExtentId> {
        if self.frame.scalars.contains_key(&name.text) {
            return Err(repeated(name, self.frame.names[&name.text])
                .advise("an extent takes its value from the tensors, so it needs no parameter"));
        }
        let next = self.signature.extents.len();
        let extent = *self.frame.extents.entry(name.text.clone()).or_insert(next);
        if extent == next {
            limits::enforce(next + 1, limits::EXTENTS, "extents", name.span)?;
            self.signature.extents.push(Extent { name: name.text.clone(), formula: None });
            self.extent_places.push(name.span);
        }
        Ok(extent)
    }

    /// Reads `where`.
    fn define_extents(&mut self, definitions: &[ast::Definition]) -> Checked<()> {
        for definition in definitions {
            let extent = self.introduce(&definition.name)?;
            self.extent_places[extent] = definition.name.span.to(definition.value.span);
        }
        for definition in in_order(definitions)? {
            self.signature.extents[self.frame.extents[&definition.name.text]].formula = Some(self.formula(definition)?);
        }
        Ok(())
    }

    /// The value that `where` gives to an extent.
    pub fn formula(&self, ast::Definition { name, value }: &ast::Definition) -> Checked<HostExpr> {
        match self.fixed(value)? {
            HostExpr::Const(negative @ ..0) => {
                Err(SourceError::new(ErrorKind::Extent, format!("extent `{}` would be {negative}", name.text))
                    .at(value.span, "negative"))
            }
            formula => Ok(formula),
        }
    }

    /// Brings a parameter into scope, if it is a tensor.
    fn view(&mut self, position: usize, span: Span) -> Checked<()> {
        let Parameter { name, element, shape: Some(extents), .. } = self.signature.parameters[position].clone() else {
            return Ok(());
        };
        if element.is_packed()
            && let Some(HostExpr::Const(last)) = extents.last().map(|&last| self.value(last))
            && last % 2 != 0
        {
            return Err(SourceError::new(
                ErrorKind::Extent,
                format!("the last axis of `{name}` has the odd extent {last}"),
            )
            .at(span, "declared here")
            .advise(format!("each byte holds two `{element}` elements of that axis")));
        }
        let tensor = Tensor {
            name: name.clone(),
            element,
            storage: Storage::Parameter(position),
            shape: extents.iter().map(|&extent| self.value(extent)).collect(),
            strides: (0..extents.len()).map(|axis| HostExpr::Stride(position, axis)).collect(),
        };
        self.frame.tensors.insert(name, Declared { tensor: Arc::new(tensor), extents, span });
        Ok(())
    }
}

/// In a formula, a bare name is an extent.
impl Names for Scope<'_> {
    fn bare(&self, name: &Name) -> Checked<Subscript> {
        match self.integer_scalar(name)? {
            Some(fixed @ Subscript::Fixed(_)) => Ok(fixed),
            Some(_) => self.lookup(name, &[], name.span),
            None => self.length(name).map(Subscript::Fixed),
        }
    }

    fn length(&self, name: &Name) -> Checked<HostExpr> {
        Ok(self.formula_of(self.extent(name)?))
    }
}

/// The definitions of `where`, each after those that it uses.
pub fn in_order(definitions: &[ast::Definition]) -> Checked<Vec<&ast::Definition>> {
    let (mut pending, mut ordered) = (HashMap::new(), Vec::new());
    definitions.iter().try_for_each(|definition| declare_once(&mut pending, &definition.name))?;
    let mut waiting: Vec<(&ast::Definition, Vec<&Name>)> = (definitions.iter())
        .map(|definition| (definition, definition.value.nodes().filter_map(Expr::as_name).collect()))
        .collect();
    while let Some((first, _)) = waiting.first() {
        let place = first.name.span;
        let is_ready = |(_, uses): &mut (_, Vec<&Name>)| {
            while uses.pop_if(|name| !pending.contains_key(&name.text)).is_some() {}
            uses.is_empty()
        };
        let Some(ready) = waiting.iter_mut().position(is_ready) else {
            return Err(SourceError::new(ErrorKind::Extent, "the definitions after `where` go round in a circle")
                .at(place, "cannot be worked out")
                .advise("define each extent by others that do not depend on it"));
        };
        let (definition, _) = waiting.remove(ready);
        pending.remove(&definition.name.text);
        ordered.push(definition);
    }
    Ok(ordered)
}

/// Refuses a `formula` of too many operations.
pub fn within_limit(formula: HostExpr, span: Span) -> Checked<HostExpr> {
    limits::enforce(operations(&formula), limits::FORMULA, "operations in one extent's formula", span).map(|()| formula)
}

/// `name`, or else that with the first number after it for which it is not taken.
fn unused(name: String, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}{number}")));
    names.find(|name| !is_taken(name)).expect("there are more numbers than names")
}

fn is_number(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit())
}

fn operations(formula: &HostExpr) -> usize {
    if let HostExpr::Binary(_, a, b) = formula { 1 + operations(a) + operations(b) } else { 0 }
}
