//! What a contraction declares: its tensors, scalars and extents.
//!
//! Tensors have names of their own, apart from scalars and extents, so `A[A, B]` is sound.

use super::subscript::{self, Names};
use super::{Checked, declare_once, element, repeated, unknown};
use crate::expression::{Subscript, Tensor};
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Equality, Extent, HostExpr, Kind, Order, Parameter, Signature};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A position in [`Signature::extents`].
pub type ExtentId = usize;

pub struct Scope<'a> {
    pub text: &'a str,
    pub signature: Signature,
    pub tensors: HashMap<String, Declared>,
    /// The results that no statement so far has assigned.
    pub unassigned: HashSet<String>,
    /// The positions of the scalar parameters.
    pub scalars: HashMap<String, usize>,
    pub extents: HashMap<String, ExtentId>,
    /// Where each parameter and `let` is named.
    pub names: HashMap<String, Span>,
    /// Where each of the signature's equalities comes from.
    pub equality_places: Vec<Span>,
    /// Where each extent first occurs, or else is defined.
    extent_places: Vec<Span>,
    equal: HashSet<[ExtentId; 2]>,
}

/// A tensor in scope.
#[derive(Clone)]
pub struct Declared {
    pub tensor: Arc<Tensor>,
    pub extents: Vec<ExtentId>,
    pub span: Span,
}

impl<'a> Scope<'a> {
    pub fn new(text: &'a str, contraction: &ast::Contraction) -> Checked<Scope<'a>> {
        limits::enforce(contraction.inputs.len(), limits::OPERANDS, "inputs", contraction.name.span)?;
        limits::enforce(contraction.results.len(), limits::RESULTS, "results", contraction.name.span)?;
        limits::enforce(contraction.definitions.len(), limits::DEFINITIONS, "definitions", contraction.name.span)?;
        let name = contraction.name.text.clone();
        let mut scope = Scope {
            text,
            signature: Signature {
                name,
                extents: Vec::new(),
                parameters: Vec::new(),
                result_count: contraction.results.len(),
                equalities: Vec::new(),
                subscript_bounds: Vec::new(),
                subscript_ranges: Vec::new(),
            },
            tensors: HashMap::new(),
            unassigned: contraction.results.iter().map(|result| result.name.text.clone()).collect(),
            scalars: HashMap::new(),
            extents: HashMap::new(),
            names: HashMap::new(),
            equality_places: Vec::new(),
            extent_places: Vec::new(),
            equal: HashSet::new(),
        };
        contraction.inputs.iter().try_for_each(|input| scope.declare(input, input.shape.as_deref()))?;
        for result in &contraction.results {
            scope.declare(result, Some(result.shape.as_deref().unwrap_or_default()))?;
        }
        scope.define_extents(&contraction.definitions)?;
        for (position, written) in contraction.inputs.iter().chain(&contraction.results).enumerate() {
            scope.view(position, written.span);
        }
        Ok(scope)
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
                self.signature.equalities.push(Equality { extents, place: self.quote(place) });
                self.equality_places.push(place);
            }
            _ => {}
        }
        Ok(())
    }

    /// The error for `extents` that have `values`, given at `origins`, although `place` needs them equal.
    pub fn unequal(&self, extents: [ExtentId; 2], values: [i64; 2], origins: [Span; 2], place: Span) -> SourceError {
        let [first, second] = [0, 1].map(|side| match &self.signature.extents[extents[side]].name {
            name if self.is_literal(extents[side]) => name.clone(),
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
        let code = span.of(self.text).lines().map(|line| line.split('#').next().unwrap_or_default());
        let characters = code.flat_map(str::split_whitespace).flat_map(|word| word.chars().chain([' ']));
        characters.take(400).collect::<String>().trim_end().to_owned()
    }

    /// An integer scalar parameter, for use in a subscript or a formula.
    pub fn integer_scalar(&self, name: &Name) -> Checked<Option<Subscript>> {
        let Some(&position) = self.scalars.get(&name.text) else { return Ok(None) };
        let element = self.signature.parameters[position].element;
        if element.kind() == Kind::Integer {
            return Ok(Some(Subscript::Fixed(HostExpr::Scalar(position))));
        }
        Err(SourceError::new(ErrorKind::Type, format!("`{}` is `{element}`, where an integer is needed", name.text))
            .at(name.span, "not an integer")
            .at(self.names[&name.text], "declared here"))
    }

    /// The extent called `name`.
    pub fn extent(&self, name: &Name) -> Checked<ExtentId> {
        let known = || (0..self.extent_places.len()).filter(|&extent| !self.is_literal(extent));
        let names = || known().map(|extent| &self.signature.extents[extent].name);
        let found = self.extents.get(&name.text).copied();
        found.ok_or_else(|| unknown("extent", name).suggest(&name.text, "extents", names()))
    }

    fn is_literal(&self, extent: ExtentId) -> bool {
        self.signature.extents[extent].name.starts_with(|c: char| c.is_ascii_digit())
    }

    fn declare(&mut self, written: &ast::Parameter, shape: Option<&[Expr]>) -> Checked<()> {
        let name = &written.name;
        declare_once(&mut self.names, name)?;
        let element = element(&written.element)?;
        if let Some(shape) = shape {
            limits::enforce(shape.len(), limits::RANK, "axes", written.span)?;
        } else if let Some(&extent) = self.extents.get(&name.text) {
            return Err(repeated(name, self.extent_places[extent]));
        } else {
            self.scalars.insert(name.text.clone(), self.signature.parameters.len());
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
        if self.scalars.contains_key(&name.text) {
            return Err(repeated(name, self.names[&name.text])
                .advise("an extent takes its value from the tensors, so it needs no parameter"));
        }
        let next = self.signature.extents.len();
        let extent = *self.extents.entry(name.text.clone()).or_insert(next);
        if extent == next {
            limits::enforce(next + 1, limits::EXTENTS, "extents", name.span)?;
            self.signature.extents.push(Extent { name: name.text.clone(), formula: None });
            self.extent_places.push(name.span);
        }
        Ok(extent)
    }

    /// Reads `where`, each definition after those that it uses.
    fn define_extents(&mut self, definitions: &[ast::Definition]) -> Checked<()> {
        let mut pending = HashMap::new();
        for definition in definitions {
            declare_once(&mut pending, &definition.name)?;
            let extent = self.introduce(&definition.name)?;
            self.extent_places[extent] = definition.name.span.to(definition.value.span);
        }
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
            self.signature.extents[self.extents[&definition.name.text]].formula = Some(self.formula(definition)?);
        }
        Ok(())
    }

    fn formula(&self, ast::Definition { name, value }: &ast::Definition) -> Checked<HostExpr> {
        let Subscript::Fixed(formula) = subscript::check(self, value)? else { unreachable!("no index is in scope") };
        limits::enforce(operations(&formula), limits::FORMULA, "operations in one extent's formula", value.span)?;
        match formula {
            HostExpr::Const(negative @ ..0) => {
                Err(SourceError::new(ErrorKind::Extent, format!("extent `{}` would be {negative}", name.text))
                    .at(value.span, "negative"))
            }
            _ => Ok(formula),
        }
    }

    /// Brings a parameter into scope, if it is a tensor.
    fn view(&mut self, position: usize, span: Span) {
        let Parameter { name, element, shape: Some(extents), .. } = self.signature.parameters[position].clone() else {
            return;
        };
        let tensor = Tensor {
            name: name.clone(),
            element,
            storage: Storage::Parameter(position),
            shape: extents.iter().map(|&extent| self.value(extent)).collect(),
            strides: (0..extents.len()).map(|axis| HostExpr::Stride(position, axis)).collect(),
        };
        self.tensors.insert(name, Declared { tensor: Arc::new(tensor), extents, span });
    }
}

/// In a formula, a bare name is an extent.
impl Names for Scope<'_> {
    fn bare(&self, name: &Name) -> Checked<Subscript> {
        self.integer_scalar(name)?.map_or_else(|| self.length(name).map(Subscript::Fixed), Ok)
    }

    fn length(&self, name: &Name) -> Checked<HostExpr> {
        let extent = self.extent(name)?;
        Ok(self.signature.extents[extent].formula.clone().unwrap_or(HostExpr::Extent(extent)))
    }
}

fn operations(formula: &HostExpr) -> usize {
    if let HostExpr::Binary(_, a, b) = formula { 1 + operations(a) + operations(b) } else { 0 }
}
