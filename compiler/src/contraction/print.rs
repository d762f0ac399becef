//! A contraction as text, for `explain`.

use super::{Contraction, Item};
use crate::expression::{LocalId, Printer};
use einsmith_runtime::Signature;
use itertools::Itertools;

impl Contraction {
    /// As a statement of the source if it is one, and else as its tree. `signature` names scalars and extents.
    pub fn describe(&self, signature: &Signature) -> String {
        let name = |local: LocalId| self.locals[local.0 as usize].clone();
        let printer = Printer { indices: &self.indices, signature, local: &name };
        if self.chained {
            let statement = |item: &Item| match item {
                Item::Loop { over, body } => {
                    let each = body.iter().map(|inner| match inner {
                        Item::Fold { into, op, term } => {
                            format!("let {} = {}", name(*into), printer.reduction(*op, over, term))
                        }
                        _ => lines(&printer, inner),
                    });
                    each.collect_vec().join("\n")
                }
                _ => lines(&printer, item),
            };
            return self.body.iter().map(statement).join("\n");
        }
        if let [Item::Loop { over, body }, store] = &self.body[..]
            && let [Item::Fold { op, term, .. }] = &body[..]
        {
            return lines(&Printer { local: &|_| printer.reduction(*op, over, term), ..printer }, store);
        }
        self.body.iter().map(|item| lines(&printer, item)).join("\n")
    }
}

fn lines(printer: &Printer, item: &Item) -> String {
    match item {
        Item::Let(local, value) => format!("let {} = {}", (printer.local)(*local), printer.expression(value)),
        Item::Loop { over, body } => {
            let inside = body.iter().map(|item| lines(printer, item)).join("\n");
            format!("for {} {{\n    {}\n}}", printer.names(over), inside.replace('\n', "\n    "))
        }
        Item::Fold { into, op, term } => format!("{} = {op}({})", (printer.local)(*into), printer.expression(term)),
        Item::Store(store) => format!("{} = {}", printer.access(&store.to), printer.expression(&store.value)),
    }
}
