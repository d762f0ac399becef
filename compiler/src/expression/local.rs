//! Locals: values that have a name, so that they are computed once.

use super::{LocalId, Value};

impl Value {
    /// The locals that it uses and does not name itself, once for each use.
    pub fn locals(&self) -> Vec<LocalId> {
        match self {
            Value::Local(_, local) => vec![*local],
            Value::Let(own, value, body) => {
                value.locals().into_iter().chain(body.locals().into_iter().filter(|local| local != own)).collect()
            }
            _ => self.operands().into_iter().flat_map(Value::locals).collect(),
        }
    }

    /// This value with `value` written out for each use of `local`.
    pub fn replace(&self, local: LocalId, value: &Value) -> Value {
        self.rewrite(&mut |node| matches!(node, Value::Local(_, used) if *used == local).then(|| value.clone()))
    }

    /// This value where `local` is `value`. One use is replaced. Several share a [`Value::Let`], which lies as deep as
    /// it can, so that the factors of a product stay apart.
    pub fn bind(&self, local: LocalId, value: &Value) -> Value {
        let uses = |part: &Value| part.locals().contains(&local);
        match self.locals().into_iter().filter(|&used| used == local).count() {
            0 => self.clone(),
            1 => self.replace(local, value),
            _ if self.operands().into_iter().filter(|operand| uses(operand)).count() == 1 => {
                self.map_operands(|operand| operand.bind(local, value))
            }
            _ => Value::Let(local, value.clone().into(), self.clone().into()),
        }
    }

    /// This value with each local, and each name that it gives, replaced.
    pub fn renumber_locals(&self, with: &impl Fn(LocalId) -> LocalId) -> Value {
        match self.map_operands(|operand| operand.renumber_locals(with)) {
            Value::Local(element, local) => Value::Local(element, with(local)),
            Value::Let(local, value, body) => Value::Let(with(local), value, body),
            other => other,
        }
    }
}
