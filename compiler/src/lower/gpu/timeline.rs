//! Merges lists of statements into one, in which each is spread evenly over a span of time.

use crate::kernel::{Builder, Op, Stmt};
use std::ops::Range;

/// Products, and the work that runs beside them, each at its time.
#[derive(Default)]
pub struct Timeline {
    events: Vec<Event>,
}

struct Event {
    time: f64,
    is_product: bool,
    stmt: Stmt,
}

/// About how long a thread takes to issue `statements`, in accesses to memory.
pub fn weight(statements: &[Stmt]) -> f64 {
    let one = |stmt: &Stmt| match stmt {
        Stmt::Let { .. } | Stmt::Assign { op: Op::Move | Op::Bitcast | Op::Extract(_), .. } => 0.0,
        Stmt::Assign { .. } => 0.25,
        _ => 1.0,
    };
    statements.iter().map(one).sum()
}

impl Timeline {
    /// Spreads `statements` over `span`. At equal times, what was added first comes first.
    pub fn spread(&mut self, statements: Vec<Stmt>, span: Range<f64>) {
        let (pace, mut before) = ((span.end - span.start) / weight(&statements).max(1.0), 0.0);
        let is_product = statements.iter().any(|stmt| matches!(stmt, Stmt::Mma { .. }));
        for stmt in statements {
            let time = span.start + before * pace;
            before += weight(std::slice::from_ref(&stmt));
            self.events.push(Event { time: time.min(span.end), is_product, stmt });
        }
    }

    /// Appends all in the order of time, which the code generator must keep between the products and the rest.
    pub fn write(mut self, b: &Builder) {
        self.events.sort_by(|first, second| first.time.total_cmp(&second.time));
        let mut last = None;
        for Event { is_product, stmt, .. } in self.events {
            if weight(std::slice::from_ref(&stmt)) > 0.0 && last.replace(is_product) != Some(is_product) {
                b.push(Stmt::KeepOrder);
            }
            b.push(stmt);
        }
        b.push(Stmt::KeepOrder);
    }
}
