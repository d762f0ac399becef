//! A CPU's tile form as text. Each part is taken apart field by field, so that a new field cannot be left out.

use super::{
    Blocking, Dot, Feed, Lookahead, PanelStride, Panels, Source, Sparsity, Stream, Sweep, TaskKernel, TaskLoops,
};
use crate::expression::{Access, IndexId, Printer, Value};
use crate::tile::print::{indented, when};
use itertools::Itertools;
use std::fmt;

fn sweep(printer: &Printer, Sweep { order, along, across, width, step, whole_rows }: &Sweep) -> String {
    let index = |word: &str, index: &Option<IndexId>| {
        when(index.is_some(), format!(" {word} {}", printer.names(index.as_slice())))
    };
    let lanes = index("along", along) + &index("transposed from", across);
    let whole = whole_rows.map(|width| format!(", and {width} in rows that are contiguous")).unwrap_or_default();
    format!("sweep ({}) with {step} of {width} lanes{lanes}{whole}", printer.names(order))
}

fn panels(printer: &Printer, Panels { element, width, axes, plane }: &Panels) -> String {
    let stride = |&PanelStride { index, panel, inner, outer }: &PanelStride| {
        format!("{}[{panel}*{inner}{}]", printer.names(&[index]), when(outer > 0, format!(" _*{outer}")))
    };
    format!("{element}x{width} panels {} of {plane} bytes", axes.iter().map(stride).join(" "))
}

fn stream(printer: &Printer, Stream { source, horizon, segments, samples, spacing, axes }: &Stream) -> String {
    let source = match source {
        Source::Tensor(access) => printer.access(access),
        Source::Sums(plane) => format!("plane {plane} of the sums"),
    };
    let runs =
        axes.iter().map(|&(index, extent, count)| format!(", {count} x {extent} along {}", printer.names(&[index])));
    format!("{source} of the next {horizon:?}: {segments} x {samples} addresses {spacing:.1} apart{}", runs.format(""))
}

impl TaskLoops {
    fn describe(&self, printer: &Printer) -> Vec<String> {
        let TaskLoops {
            blocking: Blocking { lanes, width, micro, tile, packed: _, ways, dot },
            operands,
            sweep: whole,
            sums,
            keeps_sums,
            keeps_remainders,
            starts,
            staging,
            strip,
            task_order,
            row_order,
            column_order,
            reduced_order,
            result_order,
            unroll,
            stores_registers,
            streams_result,
            lookahead,
            sparsity: Sparsity { tiles_of_a_task, ahead, short },
            part,
        } = self;
        let sizes = |order: &[IndexId], sizes: &[u32]| {
            order.iter().map(|&index| format!("{}={}", printer.names(&[index]), sizes[index])).join(", ")
        };
        let operand = |Feed { name, value, packing }: &Feed| {
            let packing = packing
                .iter()
                .map(|(by, into)| format!("packed into {}\nby {}", panels(printer, into), sweep(printer, by)));
            format!("operand {name} = {}{}", printer.expression(value), indented(packing))
        };
        let split = when(part.is_some(), format!(", split {ways} ways along {}", printer.names(part.as_slice())));
        let mut lines = vec![format!("tasks ({}){split}", sizes(task_order, tile))];
        lines.extend(operands.iter().map(operand).chain(whole.iter().map(|whole| sweep(printer, whole))));
        if let Some(sums) = sums {
            let kept = when(*keeps_sums, ", kept between blocks") + &when(*keeps_remainders, " with their remainders");
            let in_registers = sizes(&[&column_order[..], row_order].concat(), micro);
            lines.extend([
                format!("blocks ({}), strips ({})", sizes(reduced_order, tile), sizes(row_order, strip)),
                format!("register tiles ({in_registers}) of {width} lanes along ({})", printer.names(lanes.as_slice())),
                format!("steps ({}), unrolled {unroll} times", sizes(reduced_order, micro)),
                format!("sums in {}{kept}", panels(printer, sums)),
                format!(
                    "epilogue ({}){}",
                    printer.names(result_order),
                    when(*stores_registers, ", whole tiles from registers")
                ),
            ]);
        }
        lines.extend(dot.map(|Dot { instruction, depth, swaps, flips }| {
            let changes = when(swaps, ", columns first") + &when(flips, ", rows flipped");
            format!("{} on words along {}{changes}", instruction.name, printer.names(&[depth]))
        }));
        lines.extend(starts.iter().map(|starts| format!("sums start from {}", panels(printer, starts))));
        lines.extend(staging.iter().map(|staging| format!("runs pass through {}", panels(printer, staging))));
        lines.extend(lookahead.iter().map(|Lookahead { depth, iterations, streams }| {
            let streams = indented(streams.iter().map(|each| stream(printer, each)));
            format!("prefetch every {iterations} iterations at depth {depth}{streams}")
        }));
        let gathered = |(access, index): &(Access, IndexId)| {
            format!("prefetch {} along {}", printer.access(access), printer.names(&[*index]))
        };
        lines.extend(ahead.iter().map(gathered));
        lines.extend(short.map(|index| format!("one run of {} needs no totals", printer.names(&[index]))));
        lines.extend((*tiles_of_a_task > 1).then(|| format!("{tiles_of_a_task} tiles a task")));
        lines.extend(streams_result.then(|| "stores pass the caches".to_owned()));
        lines
    }
}

impl fmt::Display for TaskKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TaskKernel {
            name,
            target,
            signature,
            facts,
            indices,
            ragged,
            groups,
            reduce,
            pair,
            term,
            run,
            local,
            epilogue,
            result,
            loops,
        } = self;
        let printer = Printer { indices, signature, local: &|id| format!("%{}", id.0) };
        let index = |(index, group): (&crate::expression::Index, _)| {
            format!("index {} < {} along {group:?}", index.name, printer.fixed(&index.extent))
        };
        let (own, names) = (
            printer.expression(&Value::Local(term.element(), *local)),
            loops.operands.iter().map(|feed| &feed.name).join(", "),
        );
        let operands =
            if loops.operands.len() == 2 { format!("{}({names})", format!("{pair:?}").to_lowercase()) } else { names };
        let runs = run.map(|terms| format!(", in runs of {terms}")).unwrap_or_default();
        let formula = match reduce {
            Some(op) => format!("{own} = {op}(let {own} = {operands} in {}){runs}", printer.expression(term)),
            None => format!("{own} = {operands}"),
        };
        let lines = (facts.describe(signature).into_iter())
            .chain(indices.iter().zip(groups).map(index))
            .chain(printer.ragged(ragged))
            .chain(loops.describe(&printer))
            .chain([formula, format!("store {} = {}", printer.access(result), printer.expression(epilogue))]);
        writeln!(f, "kernel {name} for {} {{{}\n}}", target.name, indented(lines))
    }
}
