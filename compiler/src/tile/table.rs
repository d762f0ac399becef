//! The launches that make tables for a kernel with ragged indices. They have no tiles, and no schedule.

use super::print::indented;
use crate::expression::ragged::{Groups, Sort};
use crate::expression::{Index, Printer};
use crate::facts::Facts;
use crate::target::Target;
use einsmith_runtime::Signature;
use itertools::Itertools;
use std::fmt;
use std::sync::Arc;

/// One such launch.
#[derive(Clone, Debug)]
pub struct TableKernel {
    /// Its symbol.
    pub name: String,
    /// What it runs on.
    pub target: &'static Target,
    /// The program's parameters and extents.
    pub signature: Arc<Signature>,
    /// What holds of every call.
    pub facts: Arc<Facts>,
    /// What it does.
    pub job: TableJob,
}

/// What a [`TableKernel`] does.
#[derive(Clone, Debug)]
pub enum TableJob {
    /// A whole counting sort, by one thread.
    Sort(Sort),
    /// Counts the digits of this pass of a radix sort, for each work-group.
    Count(Sort, u32),
    /// Moves each point of this pass to its place.
    Place(Sort, u32),
    /// Finds where each key starts among the sorted ones.
    Starts(Sort),
    /// Finds where each group starts, and counts its tiles of so many rows.
    List(Groups, u32),
}

impl TableJob {
    /// The launches of `sort`, in order. A single pass knows where each key starts.
    pub fn of(sort: &Sort) -> Vec<TableJob> {
        let passes = (0..sort.passes)
            .flat_map(|pass| [TableJob::Count(sort.clone(), pass), TableJob::Place(sort.clone(), pass)]);
        match sort.passes {
            0 => vec![TableJob::Sort(sort.clone())],
            several => passes.chain((several > 1).then(|| TableJob::Starts(sort.clone()))).collect(),
        }
    }
}

impl fmt::Display for TableKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TableKernel { name, target, signature, facts: _, job } = self;
        let local = &|_| String::new();
        let sorted = |sort: &Sort| {
            let printer = Printer { indices: &sort.indices, signature, local };
            let key = sort
                .key
                .iter()
                .map(|(digit, extent)| format!("{} < {}", printer.coordinate(digit), printer.fixed(extent)));
            format!("{} by {}", sort.indices.iter().map(|index| &index.name).join(", "), key.format(", "))
        };
        let line = match job {
            TableJob::Sort(sort) => format!("sort {}", sorted(sort)),
            TableJob::Count(sort, pass) => format!("count digit {pass} of {}", sorted(sort)),
            TableJob::Place(sort, pass) => format!("place by digit {pass} of {}", sorted(sort)),
            TableJob::Starts(sort) => format!("find the starts of {}", sorted(sort)),
            TableJob::List(groups, rows) => {
                let indices = &[Index { name: "group".to_owned(), extent: groups.count.clone() }];
                format!(
                    "list tiles of {rows} for groups that end at {}",
                    Printer { indices, signature, local }.coordinate(&groups.end)
                )
            }
        };
        writeln!(f, "kernel {name} for {} {{{}\n}}", target.name, indented([line]))
    }
}
