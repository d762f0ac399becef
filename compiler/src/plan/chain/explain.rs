//! The plan of a chain in words.

use super::ChainPlan;
use super::order::typical_steps;
use crate::expression::{IndexId, Printer, tile_count};
use crate::plan::gpu::resources::blocks;
use crate::tile::{Loop, StorePath, TileStmt, Transfer};
use crate::units::count;
use itertools::Itertools;

impl ChainPlan {
    /// Lines of a topic and what is to be said of it.
    pub fn explain(&self) -> Vec<(String, String)> {
        let (form, graph, resources) = (&self.form, &self.prepared.graph, &self.resources);
        let (setting, statements) = (&graph.setting, form.statements());
        let printer = Printer { indices: &form.indices, signature: &form.signature, local: &|_| String::new() };
        let reduced = graph.reduced() - self.prepared.looped;
        let whole = reduced.iter().filter(|&index| form.tile[index] > 1).collect::<Vec<IndexId>>();
        let indices = [("parallel", &form.order.indices), ("whole in a tile", &whole)]
            .into_iter()
            .filter(|(_, all)| !all.is_empty());
        let mut lines = vec![(
            "indices".to_owned(),
            indices.map(|(word, all)| format!("{word} {}", printer.names(all))).join("; "),
        )];
        let describe = |steps: &Loop| {
            let all = setting.typical(&tile_count(&form.indices, steps.over.iter().copied(), &form.tile));
            let masked = (!steps.within.is_always()).then(|| {
                let mean = typical_steps(setting, form, steps)[0];
                format!(", of which about {mean:.0} are taken: those where {}", printer.condition(&steps.within))
            });
            format!(
                "over {} in {}{}",
                printer.names(&steps.over),
                count(all, "step", "steps"),
                masked.unwrap_or_default()
            )
        };
        for stmt in &statements {
            let TileStmt::Loop(steps) = stmt else { continue };
            lines.push(("loop".to_owned(), describe(steps)));
        }
        let online =
            graph.live().into_iter().filter_map(|id| Some((graph.node(id).online.as_ref()?.top, &graph.node(id).name)));
        for (top, sums) in &online.sorted().chunk_by(|(top, _)| *top) {
            let (sums, top) = (sums.map(|(_, name)| name).join(", "), &graph.node(top).name);
            lines.push(("online".to_owned(), format!("{sums}: rescaled as {top} changes, so one pass is enough")));
        }
        let atoms = statements.iter().filter_map(|stmt| if let TileStmt::Mma(mma) = stmt { Some(mma) } else { None });
        let atoms = atoms.map(|mma| format!("{} for {}", mma.atom, form.tiles[&mma.acc].name)).join("\n");
        lines.push(("instruction".to_owned(), if atoms.is_empty() { "fma".to_owned() } else { atoms }));
        for load in form.all_loads() {
            let by = match &load.by {
                Transfer::Tma(copy) => format!("tma, boxes of {}", copy.spec.sides.iter().join(" x ")),
                Transfer::Async(copy) => format!("async, {} elements at a time", copy.vector),
                Transfer::Registers(copy) => format!("registers, {} elements at a time", copy.vector),
            };
            lines.push((format!("load {}", load.value.reads().first().map_or("", |read| &read.tensor.name)), by));
        }
        let moved =
            form.tiles.values().filter(|tile| tile.shared().is_some() && tile.ring().is_none()).map(|tile| &tile.name);
        lines.extend(moved.map(|name| ("exchange".to_owned(), format!("{name}: other threads need it than hold it"))));
        for stmt in &statements {
            let TileStmt::Store(store) = stmt else { continue };
            let path = match &store.path {
                StorePath::Staged(staging) if staging.tma.is_some() => "tma",
                StorePath::Staged(_) => "staged",
                _ => "direct",
            };
            lines.push((format!("store {}", store.to.tensor.name), path.to_owned()));
        }
        let pairs = if form.order.folded { ", which take a long and a short tile together" } else { "" };
        let groups = blocks(setting.typical(&form.grid().clusters), setting.target);
        let launch = format!("{groups} of {} threads{pairs}", resources.threads);
        lines.extend([("launch".to_owned(), launch)].into_iter().chain(resources.explain(setting.target)));
        let ways = form.order.split.ways();
        lines.extend((ways > 1).then(|| ("then".to_owned(), format!("a launch joins the {ways} parts in order"))));
        lines
    }
}
