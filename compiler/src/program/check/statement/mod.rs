//! One statement: its indices and its expression.

mod derived;
mod refusals;

use super::functions::{self, Function, Reduction};
use super::scope::{Declared, ExtentId, Scalar, Scope};
use super::subscript::{self, Names};
use super::typing::{self, Meaning, Rules, Typed};
use super::{Checked, declare_once, element, lookups, packed, padding, repeated};
use crate::expression::{Access, BinaryOp, Index, IndexId, ReduceOp, Subscript, UnaryOp, Value};
use crate::program::Role;
use einsmith_grammar::ast::{self, Expr, ExprKind, Name, Operator};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::{Element, HostExpr, Kind, Number};
use itertools::Itertools;
pub use refusals::{function, reduction, require_rank, unbound, unknown_value};
use std::collections::HashMap;

/// The most nodes of a scalar argument that is written out at each use. Passed on from call to call, more could double each time.
const LARGEST_SCALAR: usize = 16;

/// Checks `written`, adds it to `scope`, and lets later statements read its tensor.
pub fn check(scope: &mut Scope, written: &ast::Statement) -> Checked<()> {
    let (left, text) = (plain_indices(written)?, &written.name.text);
    let name = if written.is_let { scope.own_name(text) } else { scope.frame.tensors[text].tensor.name.clone() };
    let mut body = Body::new(scope.frame.rules(text), scope, name);
    let ((declared, value), role) = match (written.is_let, &written.element) {
        (false, _) => (body.result(written, &left)?, Role::Result),
        (true, Some(_)) => (body.intermediate(written, &left)?, Role::TypedLet),
        (true, None) => (body.intermediate(written, &left)?, Role::Let),
    };
    let declared = body.scope.push(declared, body.indices, value, role)?;
    scope.frame.unassigned.remove(text);
    scope.frame.tensors.insert(text.clone(), declared);
    Ok(())
}

/// `written` as the argument for a scalar of type `element`. If it must be stored, that is in a tensor called `name`.
pub fn scalar(scope: &mut Scope, written: &Expr, element: Element, name: String) -> Checked<Scalar> {
    let is_integer = element.kind() == Kind::Integer;
    if let Some(given) = written.as_name().and_then(|name| scope.frame.scalars.get(&name.text))
        && given.value.element() == element
    {
        return Ok(given.clone());
    }
    // As after `where`, a bare name may be an extent, and `/` rounds down.
    if is_integer && let Ok(fixed) = scope.fixed(written) {
        if let HostExpr::Const(value) = fixed {
            return constant(value.into(), element, written.span);
        }
        let subscript = Subscript::Fixed(fixed);
        return Ok(Scalar {
            value: Value::Integer(Element::I64, subscript.clone()).cast(element),
            subscript: Some(subscript),
        });
    }
    let mut body = Body::new(scope.frame.rules("").storing(element), scope, name);
    let mut value = body.expression(written)?.pass(element)?.bracketed();
    // Only what is stored can be looked up.
    if is_integer || value.nodes().len() > LARGEST_SCALAR || value.nodes().into_iter().any(derived::is_reduction) {
        value = body.store(body.name.clone(), value, Role::TypedLet, written.span)?;
    }
    let lookup = value.reads().pop().filter(|_| is_integer).map(|access| Subscript::Lookup(access.clone().into()));
    Ok(Scalar { value, subscript: lookup })
}

/// The default value `written` of a scalar of type `element`.
pub fn literal(written: &Expr, element: Element) -> Checked<Scalar> {
    constant(typing::literal(written)?, element, written.span)
}

fn constant(number: Number, element: Element, span: Span) -> Checked<Scalar> {
    let subscript = match typing::held(number, element, span)? {
        Number::Integer(value) if element.kind() == Kind::Integer => {
            subscript::constant(value, span).ok().map(Subscript::Fixed)
        }
        _ => None,
    };
    Ok(Scalar { value: Typed::literal(number, span).pass(element)?, subscript })
}

/// The indices on the left of `written`.
pub fn plain_indices(written: &ast::Statement) -> Checked<Vec<Name>> {
    limits::enforce(written.indices.len(), limits::RANK, "axes", written.left)?;
    written.indices.iter().map(plain_index).collect()
}

fn plain_index(subscript: &Expr) -> Checked<Name> {
    subscript.as_name().cloned().ok_or_else(|| {
        SourceError::new(ErrorKind::Index, "the left side of a statement takes plain indices")
            .at(subscript.span, "not the name of an index")
            .advise(match subscript.kind {
                ExprKind::Read(..) => "write a scatter as `Y[v] = sum[t if ids[t] == v](X[t])`",
                _ => "move the arithmetic to the subscripts on the right",
            })
    })
}

struct Body<'a, 'text> {
    scope: &'a mut Scope<'text>,
    /// The name of the statement's tensor in the program.
    name: String,
    rules: Rules,
    indices: Vec<Index>,
    /// The extent of each of `indices`.
    extents: Vec<ExtentId>,
    /// The indices in scope, and where each is bound.
    bound: HashMap<String, (IndexId, Span)>,
}

impl<'a, 'text> Body<'a, 'text> {
    fn new(rules: Rules, scope: &'a mut Scope<'text>, name: String) -> Body<'a, 'text> {
        Body { scope, name, rules, indices: Vec::new(), extents: Vec::new(), bound: HashMap::new() }
    }

    fn result(&mut self, written: &ast::Statement, left: &[Name]) -> Checked<(Declared, Value)> {
        let result = self.scope.frame.tensors[&written.name.text].clone();
        require_rank(&result, left.len(), written.left)?;
        for (name, &axis) in left.iter().zip(&result.extents) {
            let index = self.bind(name, Some(axis), true)?;
            self.scope.equate([self.extents[index], axis], written.left)?;
        }
        self.rules = self.rules.storing(result.tensor.element);
        let value = self.expression(&written.value)?.convert(result.tensor.element)?;
        Ok((result, value))
    }

    fn intermediate(&mut self, written: &ast::Statement, left: &[Name]) -> Checked<(Declared, Value)> {
        declare_once(&mut self.scope.frame.names, &written.name)?;
        if let Some(name) = &written.element {
            self.rules = self.rules.storing(packed::refuse(element(name)?, name, "a `let`")?);
        }
        self.bind_all(left, &[&written.value], true)?;
        let typed = self.expression(&written.value)?;
        let element = self
            .rules
            .result
            .or(typed.element().map(packed::widened))
            .unwrap_or(self.rules.promote(&[&typed], Kind::Integer));
        let extents = self.extents[..left.len()].to_vec();
        Ok((self.scope.temporary(self.name.clone(), element, extents, written.left), typed.convert(element)?))
    }

    /// Brings `names` into scope for `parts`, where one with no extent of its own finds an axis to range over.
    fn bind_all(&mut self, names: &[Name], parts: &[&Expr], is_left: bool) -> Checked<Vec<IndexId>> {
        let mut axes = HashMap::new();
        if names.iter().any(|name| !self.scope.frame.extents.contains_key(&name.text)) {
            for node in parts.iter().flat_map(|part| part.nodes()) {
                let ExprKind::Read(name, subscripts) = &node.kind else { continue };
                let tensor = self.scope.tensor(name)?;
                require_rank(tensor, subscripts.len(), node.span)?;
                for (index, &axis) in subscripts.iter().zip(&tensor.extents) {
                    index.as_name().map(|index| axes.entry(index.text.as_str()).or_insert(axis));
                }
            }
        }
        names.iter().map(|name| self.bind(name, axes.get(name.text.as_str()).copied(), is_left)).collect()
    }

    fn bind(&mut self, name: &Name, axis: Option<ExtentId>, is_left: bool) -> Checked<IndexId> {
        let text = &name.text;
        if self.scope.frame.scalars.contains_key(text) {
            return Err(
                repeated(name, self.scope.frame.names[text]).advise("an index cannot have the name of a scalar")
            );
        }
        if let Some(&(_, first)) = self.bound.get(text) {
            let (message, help) = match is_left {
                true => ("is on the left twice", "to fill a diagonal, write `D[i, j] = select(i == j, …, 0)`"),
                false => ("is already in scope, and cannot be reduced", "give the reduced index another name"),
            };
            return Err(SourceError::new(ErrorKind::Index, format!("index `{text}` {message}"))
                .at(name.span, "again here")
                .at(first, "first here")
                .advise(help));
        }
        let Some(extent) = self.scope.frame.extents.get(text).copied().or(axis) else {
            return Err(SourceError::new(ErrorKind::Extent, format!("nothing gives the extent of index `{text}`"))
                .at(name.span, "not the name of an extent, and no axis has it as a plain subscript")
                .advise(format!("check its spelling, or add `where {text} = …` after the result")));
        };
        self.bound.insert(text.clone(), (self.indices.len(), name.span));
        self.indices.push(Index { name: text.clone(), extent: self.scope.value(extent) });
        self.extents.push(extent);
        self.scope.bindings.extend(self.scope.calls.is_empty().then_some((name.span, extent)));
        Ok(self.indices.len() - 1)
    }

    fn expression(&mut self, expr: &Expr) -> Checked<Typed> {
        let span = expr.span;
        let value = match &expr.kind {
            ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Imaginary(_) => {
                return Ok(Typed::literal(typing::literal(expr)?, span));
            }
            ExprKind::Name(name) => return self.name(name),
            ExprKind::Negate(inner) => return self.rules.negate(self.expression(inner)?, span),
            ExprKind::Power(base, exponent) => return self.rules.power(self.expression(base)?, exponent, span),
            ExprKind::Chain(first, rest) => match self.chain(first, rest)?.meaning {
                Meaning::Value(value) if expr.is_bracketed() => value.bracketed(),
                meaning => return Ok(Typed { meaning, span }),
            },
            ExprKind::Else(..) => return self.operand(expr, None),
            ExprKind::Not(inner) => self.expression(inner)?.condition("`not`")?.unary(UnaryOp::Not),
            ExprKind::Range(_) => return Err(subscript::misplaced_range(span)),
            ExprKind::Named(..) => {
                return Err(SourceError::new(ErrorKind::Syntax, "only a contraction takes arguments by name")
                    .at(span, "given by name")
                    .advise("a comparison is written `==`"));
            }
            ExprKind::Read(name, subscripts) => lookups::read(self.access(name, subscripts, span)?),
            ExprKind::Call(name, _) if ["len", "segment"].contains(&&*name.text) => {
                Value::Integer(Element::I64, self.subscript(expr)?)
            }
            ExprKind::Call(name, arguments) => self.call(name, arguments)?,
            ExprKind::Reduce(name, indices, body, condition) => {
                self.reduction(name, indices, body, condition.as_deref())?
            }
        };
        Ok(Typed::value(value, span))
    }

    /// An expression, directly under the reduction `user` or the function of its name.
    fn operand(&mut self, expr: &Expr, user: Option<ReduceOp>) -> Checked<Typed> {
        let ExprKind::Else(read, outside) = &expr.kind else { return self.expression(expr) };
        let ExprKind::Read(name, subscripts) = &read.kind else {
            return self.expression(read).and(Err(padding::misplaced(read.span)));
        };
        let (access, outside) = (self.access(name, subscripts, read.span)?, self.operand(outside, user)?);
        Ok(Typed::value(padding::padded(self.rules, user, access, read.span, outside)?, expr.span))
    }

    fn chain(&mut self, first: &Expr, rest: &[(Operator, Expr)]) -> Checked<Typed> {
        let last = rest.iter().rposition(|(operator, _)| matches!(operator, Operator::Mod | Operator::FloorDiv));
        let (start, rest) = match last.and_then(|last| Some((self.on_indices(first, &rest[..=last])?, last))) {
            Some((subscript, last)) => (
                Typed::value(Value::Integer(Element::I64, subscript), first.span.to(rest[last].1.span)),
                &rest[last + 1..],
            ),
            None => (self.expression(first)?, rest),
        };
        rest.iter()
            .try_fold(start, |left, (operator, right)| self.rules.binary(left, *operator, self.expression(right)?))
    }

    /// A chain that ends in `%` or `//`, if it is arithmetic on indices as in a subscript. There, `%` makes each `/`
    /// before it round down.
    fn on_indices(&self, first: &Expr, rest: &[(Operator, Expr)]) -> Option<Subscript> {
        let subscript = subscript::chain(self, first, rest).ok().filter(|subscript| !subscript.looks_up())?;
        let inner = rest.iter().map(|(_, operand)| operand).chain([first]).flat_map(Expr::nodes);
        let inner = inner.flat_map(|node| if let ExprKind::Chain(_, links) = &node.kind { &links[..] } else { &[] });
        let (links, is_remainder) = (inner.chain(rest).collect_vec(), rest.last()?.0 == Operator::Mod);
        if links.iter().any(|(operator, _)| *operator == Operator::Div) {
            return is_remainder.then_some(subscript);
        }
        // A subscript's divisor must be positive, and a scalar need not be.
        let is_scalar = |node: &Expr| node.as_name().is_some_and(|it| self.scope.frame.scalars.contains_key(&it.text));
        let mut divisors = links.iter().filter(|(operator, _)| matches!(operator, Operator::Mod | Operator::FloorDiv));
        let is_positive = !divisors.any(|(_, divisor)| divisor.nodes().any(is_scalar));
        (is_positive && (is_remainder || !subscript.indices().is_empty())).then_some(subscript)
    }

    fn name(&mut self, name: &Name) -> Checked<Typed> {
        let text = name.text.as_str();
        let meaning = if let Some(&(index, _)) = self.bound.get(text) {
            Meaning::Value(Value::Integer(Element::I64, Subscript::Index(index)))
        } else if let Some(scalar) = self.scope.frame.scalars.get(text) {
            Meaning::Value(scalar.value.clone())
        } else if self.scope.frame.tensors.contains_key(text) {
            Meaning::Value(Value::Read(self.access(name, &[], name.span)?))
        } else {
            let constant = typing::constant(text, name.span).filter(|_| !self.scope.frame.extents.contains_key(text));
            constant.ok_or_else(|| unknown_value(self.scope, name, self.bound.keys().map(String::as_str)))?.meaning
        };
        Ok(Typed { meaning, span: name.span })
    }

    fn access(&mut self, name: &Name, written: &[Expr], span: Span) -> Checked<Access> {
        let declared = self.scope.tensor(name)?.clone();
        require_rank(&declared, written.len(), span)?;
        let subscripts = written.iter().map(|expr| self.subscript(expr)).collect::<Checked<_>>()?;
        self.equate_axes(&declared, written, span)?;
        Ok(Access { tensor: declared.tensor, subscripts })
    }

    fn subscript(&mut self, expr: &Expr) -> Checked<Subscript> {
        let subscript = subscript::check(self, expr)?;
        for node in expr.nodes() {
            if let ExprKind::Read(name, written) = &node.kind {
                self.equate_axes(&self.scope.tensor(name)?.clone(), written, node.span)?;
            }
        }
        Ok(subscript)
    }

    /// Requires each axis of `declared` whose subscript is a plain index to have the extent of that.
    fn equate_axes(&mut self, declared: &Declared, written: &[Expr], span: Span) -> Checked<()> {
        for (subscript, &axis) in written.iter().zip(&declared.extents) {
            if let Subscript::Index(index) = subscript::check(self, subscript)? {
                self.scope.equate([self.extents[index], axis], span)?;
            }
        }
        Ok(())
    }

    /// What follows `if` in a reduction.
    fn condition(&mut self, expr: &Expr) -> Checked<Value> {
        if let ExprKind::Chain(first, rest) = &expr.kind
            && rest[0].0 == Operator::And
        {
            let first = self.condition(first)?;
            return rest.iter().try_fold(first, |all, (_, part)| Ok(all.binary(BinaryOp::And, self.condition(part)?)));
        }
        let value = self.expression(expr)?.condition("`if`")?;
        lookups::refuse_equal_quotient(expr, |part| subscript::check(self, part).is_ok())?;
        let solvable = lookups::sides(expr).and_then(|(a, operator, b)| {
            lookups::comparison(subscript::check(self, a).ok()?, operator, subscript::check(self, b).ok()?)
        });
        Ok(solvable.unwrap_or(value))
    }

    fn call(&mut self, name: &Name, arguments: &[Expr]) -> Checked<Value> {
        let function = function(self.scope, name, arguments)?;
        let (outer, user) = (self.rules, functions::reduction(name).ok().map(Reduction::op));
        if let Function::Cast(to) = function {
            self.rules.ends_in_float = packed::refuse(to, name, "a cast")?.kind() >= Kind::Float;
        }
        let typed: Vec<_> = arguments.iter().map(|argument| self.operand(argument, user)).collect::<Checked<_>>()?;
        self.rules = outer;
        // Against a literal, `max` and `min` clamp one value, and do not choose among several.
        if matches!(function, Function::Extreme(_)) && typed.iter().all(|argument| argument.element().is_some()) {
            arguments.iter().zip(&typed).for_each(|(written, typed)| self.keep_inside(name, written, typed));
        }
        function.apply(self.rules, name, typed)
    }

    /// Makes calls refuse an `operand` of `user` that is a read with no `else`, if it leaves its tensor.
    fn keep_inside(&mut self, user: &Name, written: &Expr, operand: &Typed) {
        let in_scope = self.bound.values().map(|&(index, _)| index).sorted().collect_vec();
        let site =
            padding::Site { user: &user.text, text: &self.scope.file.source.text, indices: &self.indices, in_scope };
        self.scope.signature.subscript_ranges.extend(site.subscript_ranges(written, operand));
    }

    fn reduction(&mut self, name: &Name, names: &[Name], body: &Expr, condition: Option<&Expr>) -> Checked<Value> {
        let reduction = reduction(self.scope, name)?;
        limits::enforce(names.len(), limits::EXTENTS, "indices in one reduction", name.span)?;
        let indices = self.bind_all(names, &[body].into_iter().chain(condition).collect_vec(), false)?;
        let condition = condition.map(|condition| self.condition(condition)).transpose()?;
        let typed = self.operand(body, Some(reduction.op()))?;
        // A condition may be what keeps the read inside.
        if !matches!(reduction.op(), ReduceOp::Sum | ReduceOp::Any) && !indices.is_empty() && condition.is_none() {
            self.keep_inside(name, body, &typed);
        }
        let term = functions::term(self.rules, name, reduction, typed)?;
        names.iter().for_each(|name| _ = self.bound.remove(&name.text));
        self.reduce(reduction, derived::Terms { indices, condition, span: name.span }, term)
    }
}

/// In a subscript, a bare name is an index.
impl Names for Body<'_, '_> {
    fn bare(&self, name: &Name) -> Checked<Subscript> {
        if let Some(&(index, _)) = self.bound.get(&name.text) {
            return Ok(Subscript::Index(index));
        }
        if self.scope.frame.tensors.get(&name.text).is_some_and(|declared| declared.extents.is_empty()) {
            return self.lookup(name, &[], name.span);
        }
        self.scope.integer_scalar(name)?.ok_or_else(|| {
            let text = &name.text;
            let reduce = format!("reduce it, as in `sum[{text}](…)`, or add it to the left side");
            let extent = self.scope.frame.extents.contains_key(text).then(|| format!("; its extent is `len({text})`"));
            unbound(name).advise(reduce + &extent.unwrap_or_default())
        })
    }

    fn length(&self, name: &Name) -> Checked<HostExpr> {
        match self.bound.get(&name.text) {
            Some(&(index, _)) => Ok(self.indices[index].extent.clone()),
            None => Ok(self.scope.value(self.scope.extent(name)?)),
        }
    }

    fn lookup(&self, name: &Name, written: &[Expr], span: Span) -> Checked<Subscript> {
        let declared = self.scope.tensor(name)?;
        require_rank(declared, written.len(), span)?;
        lookups::lookup(
            declared,
            written.iter().map(|expr| subscript::check(self, expr)).collect::<Checked<_>>()?,
            span,
        )
    }

    fn segment(&self, ends: &Name, place: &Expr) -> Checked<Subscript> {
        lookups::segment(self.scope.tensor(ends)?, ends, subscript::check(self, place)?)
    }
}
