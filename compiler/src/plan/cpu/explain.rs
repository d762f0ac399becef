//! A CPU plan in words.

use super::CpuPlan;
use crate::layout::Dim;
use crate::target::DotInstruction;
use crate::tile::cpu::{Dot, Feed, Source};
use crate::units::{bytes, count};
use itertools::Itertools;

impl CpuPlan {
    /// Each choice, under its topic.
    pub fn explain(&self) -> Vec<(String, String)> {
        let (nest, blocking, mut rows) = (&self.nest, &self.loops.blocking, Vec::new());
        let mut say = |topic: &str, text: String| rows.push((topic.to_owned(), text));
        let tasks = nest.tiles(nest.free(), &blocking.tile).div_ceil(self.loops.sparsity.tiles_of_a_task.into());
        let (tasks, units) = (nest.setting.typical(&tasks), nest.setting.units);
        say(
            "tasks",
            format!(
                "{tasks} for {}, each with {} of scratch memory",
                count(units, "thread", "threads"),
                bytes(self.loops.scratch_bytes() as f64)
            ),
        );
        if let Some(lanes) = blocking.lanes {
            let joined = if nest.product().groups[lanes] == Dim::K { ", joined at the end" } else { "" };
            say("vectors", format!("{} lanes along {}{joined}", blocking.width, nest.name(lanes)));
        }
        if let Some(across) = self.loops.sweep.as_ref().and_then(|sweep| sweep.across) {
            say("values", format!("read along {} and transposed in registers", nest.name(across)));
        }
        if self.loops.sums.is_some() {
            let accumulators = blocking.vectors(0..blocking.micro.len());
            if let Some(Dot { instruction, depth, flips, .. }) = blocking.dot {
                let flipped = if flips { ", with the rows moved by 128 and the sums corrected" } else { "" };
                let terms = format!("{} terms at a time along {}", instruction.terms(), nest.name(depth));
                say("instruction", format!("{}, {terms}{flipped}", instruction.name));
            }
            let (number, unit) = match blocking.takes_tiles() {
                true => (accumulators / DotInstruction::TILE_SIDE, "tile registers"),
                false => (accumulators, "vectors"),
            };
            say("register tile", format!("{number} {unit} of {}", nest.product().accumulator()));
            nest.product()
                .operands
                .iter()
                .zip(&self.loops.operands)
                .for_each(|(operand, feed)| say(&operand.name, self.describe(feed)));
            let split =
                self.loops.part.map(|part| format!(", in {} parts that a second launch joins", nest.extent(part)));
            say(
                "reduction",
                format!(
                    "{}{}",
                    count(nest.setting.typical(&self.loops.blocks(&nest.indices)), "block", "blocks"),
                    split.unwrap_or_default()
                ),
            );
            nest.product().runs.inspect(|runs| say("runs", runs.to_string()));
        }
        if let Some(lookahead) = &self.loops.lookahead {
            let names = lookahead.streams.iter().map(|stream| match &stream.source {
                Source::Tensor(access) => access.tensor.name.as_str(),
                Source::Sums(_) => "partial sums",
            });
            say("fetched ahead", names.unique().join(", "));
        }
        if self.loops.streams_result {
            say("result", "stored past the caches, if it starts at a multiple of 64 bytes".to_owned());
        }
        rows
    }

    fn describe(&self, feed: &Feed) -> String {
        let Some((sweep, panels)) = &feed.packing else { return "read where it lies".to_owned() };
        let how = match (sweep.along, sweep.across) {
            (_, Some(across)) => format!("read along {} and transposed in registers", self.nest.name(across)),
            (Some(along), _) if sweep.width > 1 => format!("in vectors along {}", self.nest.name(along)),
            _ => "one element at a time".to_owned(),
        };
        format!("packed as {} into {}, {how}", feed.value.element(), bytes(panels.bytes() as f64))
    }
}
