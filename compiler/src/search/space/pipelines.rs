//! The ways to load and store that are worth planning for a tile.

use super::Search;
use super::sketches::{Kind, Sketch};
use crate::layout::Dim::{K, M, N};
use crate::plan::prepare;
use crate::schedule::{Instruction, Schedule, StorePath, Transport};
use itertools::{Itertools, iproduct};

/// A matrix product that is larger than this in every direction reuses too much to bypass shared memory.
const WIDEST_DIRECT: f64 = 64.0;

impl Search<'_> {
    /// `sketch` with each way to pipeline it. The given items stay as they are.
    pub(super) fn pipelines(self, kind: Kind, sketch: &Sketch) -> Vec<Schedule> {
        let base = &sketch.schedule;
        let Ok((nest, _)) = prepare(self.setting, self.contraction, base, self.first_temporary) else {
            return Vec::new();
        };
        let with = |producers: u32, persistent: u32, stages: Option<u32>| Schedule {
            producers: base.producers.or(Some(producers)),
            persistent: base.persistent.or((persistent > 0).then_some(persistent)),
            stages: base.stages.or(stages),
            ..base.clone()
        };
        let loaded = |mut schedule: Schedule, transport: Option<Transport>| {
            let open =
                nest.operands().into_iter().filter(|operand| base.load.iter().all(|(name, _)| *name != operand.name));
            schedule.load.extend(open.filter_map(|operand| Some((operand.name.clone(), transport?))));
            schedule
        };
        let features = self.setting.target.features;
        let depths = if features.async_copy || features.wave_copy { [1, 2, 3, 4] } else { [1, 2, 2, 2] };
        let multistage = depths
            .into_iter()
            .dedup()
            .filter(|&stages| f64::from(stages) <= sketch.steps)
            .map(|stages| with(0, 0, Some(stages)));
        let specialised = [1, 2].into_iter().filter(|_| features.roles).map(|persistent| with(128, persistent, None));
        let mut schedules = match kind {
            Kind::Streaming if base.stages.is_some_and(|stages| stages > 1) => vec![base.clone()],
            // Shared memory would only add a wait to each short step of a sparse row.
            Kind::Blocked
                if self.setting.ragged.has_uneven_tiles()
                    && nest.volume(M).min(nest.volume(N)) <= 1.0
                    && base.stages.is_none()
                    && base.producers.is_none() =>
            {
                vec![loaded(base.clone(), Some(Transport::Direct))]
            }
            Kind::Streaming => vec![loaded(base.clone(), Some(Transport::Direct))],
            Kind::Matrix(atom) if atom.is_async() => {
                let longest = |dim| {
                    nest.product().group(dim).max_by_key(|&index| nest.extent(index) / u64::from(base.tile[index].1))
                };
                let pairs = [M, N]
                    .into_iter()
                    .filter_map(longest)
                    .filter(|&index| base.cluster.is_empty() && nest.extent(index) > base.tile[index].1.into());
                let clustered = pairs
                    .map(|index| Schedule { cluster: vec![(nest.name(index).to_owned(), 2)], ..with(128, 1, None) });
                specialised.chain(clustered).collect()
            }
            Kind::Matrix(atom) => {
                // With no producers to copy, the consumers have the registers to read a shallow instruction ahead.
                // A deep one takes less power, and so runs at a higher clock, but leaves no registers for another reduction.
                let shallow = base.instruction.map(|it| Instruction { shape: it.shape.or(Some(atom.shape)), ..it });
                let is_one_product = self.contraction.reduction_count() == 1;
                let depths = [shallow].into_iter().chain(is_one_product.then_some(base.instruction));
                let by_tma = depths
                    .filter(|_| features.tma && atom.a.element.bytes() == 8)
                    .map(|instruction| loaded(Schedule { instruction, ..with(128, 1, None) }, Some(Transport::Tma)));
                let is_thin = [M, N, K].into_iter().any(|dim| nest.volume(dim) <= WIDEST_DIRECT);
                let direct = is_thin.then(|| loaded(with(0, 0, None), Some(Transport::Direct)));
                // Fewer threads each copy more, and so have whole blocks to transpose.
                let widest = |dim| nest.product().group(dim).max_by_key(|&index| base.tile[index].1);
                let four = [M, N].into_iter().filter_map(widest).map(|index| (nest.name(index).to_owned(), 2));
                let by_four = multistage.clone().filter(|_| sketch.is_regular && base.waves.is_empty());
                let by_four = by_four.map(|schedule| Schedule { waves: four.clone().collect(), ..schedule });
                multistage.chain(by_four).chain(specialised).chain(by_tma).chain(direct).collect()
            }
            Kind::Blocked => multistage.chain(specialised).collect(),
        };
        let is_store_bound =
            self.setting.bytes(&nest.result().tensor) * 4.0 > self.setting.bytes(&nest.largest_source().tensor);
        if base.store.is_none() && is_store_bound && sketch.steps <= 8.0 {
            let paths = iproduct!(&schedules, [StorePath::Direct, StorePath::Staged]);
            schedules
                .extend(paths.map(|(schedule, path)| Schedule { store: Some(path), ..schedule.clone() }).collect_vec());
        }
        schedules.into_iter().unique().collect()
    }
}
