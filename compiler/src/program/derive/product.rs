//! Products as lists of factors, so that a factor can stay outside a sum or cancel a sign.

use super::draft::{Indices, is_float};
use crate::expression::{BinaryOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind, Number};

/// `number * factors / divisors`, worked out in `element`.
#[derive(Clone, PartialEq)]
pub struct Product {
    pub number: f64,
    pub factors: Vec<Value>,
    pub divisors: Vec<Value>,
    pub element: Element,
}

/// The type in which an operation on the two works.
pub fn common(a: Element, b: Element) -> Element {
    match (a.kind().max(b.kind()) == Kind::Complex, a.real() == Element::F64 || b.real() == Element::F64) {
        (true, true) => Element::C128,
        (true, false) => Element::C64,
        (false, true) => Element::F64,
        (false, false) => Element::F32,
    }
}

pub fn constant(element: Element, number: f64) -> Value {
    Value::Const(element, element.round(Number::Float(number)))
}

/// `a op b`, in the type that holds both.
pub fn apply(a: Value, op: BinaryOp, b: Value) -> Value {
    let element = common(a.element(), b.element());
    a.cast(element).binary(op, b.cast(element))
}

/// `value` where all of `conditions` hold, and else 0.
pub fn only_if(value: Value, conditions: impl IntoIterator<Item = Value>) -> Value {
    let zero = Value::zero(value.element());
    Value::all_of(conditions)
        .into_iter()
        .fold(value, |it, all| Value::Select(all.into(), it.into(), zero.clone().into()))
}

pub fn conjugate(value: &Value) -> Value {
    match value {
        _ if value.element().kind() != Kind::Complex => value.clone(),
        Value::Const(element, it) => Value::Const(*element, Number::Complex(it.real(), -it.imaginary())),
        Value::Unary(UnaryOp::Conj, inner) => (**inner).clone(),
        Value::Cast(to, inner) => conjugate(inner).cast(*to),
        _ => value.clone().unary(UnaryOp::Conj),
    }
}

/// `value` without the casts and the guards that leave it as it is.
fn bare(value: &Value) -> &Value {
    match value {
        Value::Cast(to, inner) if is_float(inner.element()) && to.holds(inner.element()) => bare(inner),
        Value::UnlessZero(_, inner) => bare(inner),
        _ => value,
    }
}

impl Product {
    pub fn one(element: Element) -> Product {
        Product { number: 1.0, factors: Vec::new(), divisors: Vec::new(), element: common(element, element) }
    }

    pub fn of(value: &Value) -> Product {
        Product::one(value.element()).times(value)
    }

    pub fn times(mut self, value: &Value) -> Product {
        self.element = common(self.element, value.element());
        match bare(value) {
            Value::Binary(BinaryOp::Mul, a, b) => self.times(a).times(b),
            Value::Binary(BinaryOp::Div, a, b) => self.times(a).over(b),
            Value::Unary(UnaryOp::Neg, inner) => self.scaled(-1.0).times(inner),
            // Other constants stay as they were written, and cannot overflow together.
            Value::Const(_, it) if it.imaginary() == 0.0 && [0.5, 1.0, 2.0].contains(&it.real().abs()) => {
                self.scaled(it.real())
            }
            factor => {
                self.factors.push(factor.clone());
                self
            }
        }
    }

    pub fn over(mut self, value: &Value) -> Product {
        self.element = common(self.element, value.element());
        self.divisors.push(bare(value).clone());
        self
    }

    pub fn scaled(self, by: f64) -> Product {
        Product { number: self.number * by, ..self }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Value> {
        self.factors.iter().chain(&self.divisors)
    }

    /// The nodes of its parts.
    pub fn size(&self) -> usize {
        self.parts().map(|part| part.nodes().len()).sum()
    }

    pub fn map(&self, change: impl Fn(&Value) -> Value) -> Product {
        let [factors, divisors] = [&self.factors, &self.divisors].map(|list| list.iter().map(&change).collect());
        Product { factors, divisors, ..*self }
    }

    /// The number with the parts that `are_outer`, and the rest.
    pub fn split(self, are_outer: impl Fn(&Value) -> bool) -> (Product, Product) {
        let [(factors, inner_factors), (divisors, inner_divisors)] =
            [self.factors, self.divisors].map(|list| list.into_iter().partition::<Vec<_>, _>(&are_outer));
        let types = inner_factors.iter().chain(&inner_divisors).map(Value::element);
        let element = types.fold(self.element.real(), common);
        let inner = Product { number: 1.0, factors: inner_factors, divisors: inner_divisors, element };
        (Product { factors, divisors, ..self }, inner)
    }

    /// The value, if it is just one factor.
    pub fn only_factor(&self) -> Option<&Value> {
        if let ([factor], [], 1.0) = (&self.factors[..], &self.divisors[..], self.number) { Some(factor) } else { None }
    }

    /// The same product, in which a divisor with fewer indices than the whole is not applied for each element.
    pub fn with_cheap_divisions(&self) -> Product {
        let all: Indices = self.parts().flat_map(Value::free_indices).collect();
        let reduces = self.parts().flat_map(Value::nodes).any(|node| matches!(node, Value::Reduce(..)));
        let mut product = Product { divisors: Vec::new(), ..self.clone() };
        for divisor in &self.divisors {
            let own = divisor.free_indices();
            let covers = |factor: &&mut Value| own.is_subset(&factor.free_indices()) && factor.free_indices() != all;
            let divided = |factor: Value| apply(factor, BinaryOp::Div, divisor.clone()).bracketed();
            match product.factors.iter_mut().filter(covers).min_by_key(|factor| factor.free_indices().len()) {
                _ if own == all || reduces => product.divisors.push(divisor.clone()),
                Some(factor) => *factor = divided(factor.clone()),
                None => product.factors.push(divided(constant(self.element.real(), 1.0))),
            }
        }
        product
    }

    pub fn value(&self) -> Value {
        let typed = |part: &Value| part.clone().cast(self.element);
        let (fixed, varying): (Vec<_>, Vec<_>) = self.factors.iter().partition(|it| it.subscripts().next().is_none());
        let mut factors = fixed.into_iter().chain(varying).map(typed);
        let first = match (self.number.abs() == 1.0).then(|| factors.next()).flatten() {
            Some(first) if self.number < 0.0 => first.unary(UnaryOp::Neg),
            Some(first) => first,
            None => constant(self.element, self.number),
        };
        let product = factors.fold(first, |product, factor| product.binary(BinaryOp::Mul, factor));
        self.divisors.iter().fold(product, |product, divisor| product.binary(BinaryOp::Div, typed(divisor)))
    }
}
