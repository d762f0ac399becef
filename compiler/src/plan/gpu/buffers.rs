//! Divides shared memory between the ring, which comes first, and the staging of results.

use super::Plan;
use super::staging::{DirectStore, StagingRequest};
use crate::plan::{PlanError, require};
use crate::schedule::{StorePath, Transport};
use crate::tile::{self, Staging, TileKernel, TileStmt};
use itertools::Itertools;
use std::cell::RefCell;

/// Deeper pipelines hide no more latency.
const DEEPEST_USEFUL: u32 = 10;
const DEEPEST: u32 = 64;

/// A plan's tile form, in which the depth of the ring and the staging are tried out.
struct Draft(RefCell<TileKernel>);

impl Draft {
    /// The shared memory with `stages`, and with `staging` for the store numbered `store`.
    fn bytes(&self, stages: u32, store: usize, staging: Option<&Staging>) -> u64 {
        let form = &mut *self.0.borrow_mut();
        form.rings.iter_mut().for_each(|ring| ring.slots = stages);
        let mut stores =
            form.body.iter_mut().filter_map(|stmt| if let TileStmt::Store(store) = stmt { Some(store) } else { None });
        let path = &mut stores.nth(store).expect("the form has each store").path;
        *path = staging.map_or(tile::StorePath::Direct, |staging| tile::StorePath::Staged(staging.clone().into()));
        tile::allocate(form).bytes
    }
}

impl Plan {
    /// Sets the stages and the stagings, and returns the shared memory that they come to.
    pub(super) fn choose_buffers(&mut self) -> Result<u32, PlanError> {
        let (options, is_optional) = self.staging_options()?;
        let (draft, budget) = (Draft(self.tile_form("").into()), self.shared_budget());
        let smallest = options.iter().min_by_key(|staging| staging.bytes());
        let stages = self.choose_stages(&draft, smallest, is_optional)?;
        let choose = |store: usize, options: &[Staging]| {
            let smallest = options.iter().min_by_key(|staging| staging.bytes()).filter(|_| store == 0);
            // Staging beyond the ring's own size would take memory that a second work-group could use.
            let most = if self.producers > 0 {
                budget.into()
            } else {
                draft.bytes(stages, store, smallest).min(budget.into())
            };
            let staging = options.iter().find(|staging| draft.bytes(stages, store, Some(staging)) <= most).cloned();
            (draft.bytes(stages, store, staging.as_ref()), staging)
        };
        let mut chosen = vec![choose(0, &options)];
        // The other results take the path of the largest, if there is room.
        let path =
            chosen[0].1.as_ref().map(|staging| if staging.tma.is_some() { StorePath::Tma } else { StorePath::Staged });
        for (number, store) in self.nest.stores.iter().enumerate().skip(1) {
            let path = path.filter(|_| store.to.subscripts.len() == self.nest.result().subscripts.len());
            chosen.push(choose(
                number,
                &path.and_then(|path| self.staging_request(number).options(path).ok()).unwrap_or_default(),
            ));
        }
        let bytes = chosen.last().map_or(0, |(bytes, _)| *bytes as u32);
        (self.stages, self.stagings) = (stages, chosen.into_iter().map(|(_, staging)| staging).collect_vec());
        Ok(bytes)
    }

    /// The deepest ring that fits beside the `smallest` staging, or without it if that `is_optional` and would leave one slot.
    fn choose_stages(&self, draft: &Draft, smallest: Option<&Staging>, is_optional: bool) -> Result<u32, PlanError> {
        let budget = self.shared_budget();
        let fits = |stages, staging: Option<&Staging>| draft.bytes(stages, 0, staging) <= budget.into();
        let steps = self.loops().map(|each| self.nest.setting.facts.range(&each.steps()).max).max();
        let steps = steps.unwrap_or(1).clamp(1, DEEPEST.into()) as u32;
        let wanted = match self.schedule.stages {
            Some(stages) => stages..=stages,
            None if !self.has_ring() => 1..=1,
            None if self.producers > 0 => 1..=DEEPEST_USEFUL,
            None => 1..=steps.min(if self.uses(Transport::Async) { 3 } else { 2 }),
        };
        let fewest = *wanted.start();
        require!((1..=DEEPEST).contains(&fewest), "stages", "a pipeline has from 1 to {DEEPEST} stages, not {fewest}");
        let deepest = |staging| {
            let depths = wanted.clone().collect_vec();
            depths[..depths.partition_point(|&stages| fits(stages, staging))].last().copied()
        };
        let with = deepest(smallest);
        with.filter(|&stages| stages > 1).or_else(|| deepest(None).filter(|_| is_optional)).or(with).ok_or_else(|| {
            let staging = smallest.filter(|_| !is_optional);
            let needed = draft.bytes(fewest, 0, staging);
            let reason = format!("a work-group needs {needed} bytes of shared memory, and may have {budget}");
            match (1..fewest).rev().find(|&stages| fits(stages, staging)) {
                Some(stages) => PlanError::refused("stages", reason).help(format!("`stages({stages})` would fit")),
                None => PlanError::refused("tile", reason).help("make the tile smaller"),
            }
        })
    }

    /// The shared memory that a work-group may have.
    fn shared_budget(&self) -> u32 {
        let limits = self.nest.setting.target.limits;
        let share = (limits.shared_per_unit / self.order.persistent.max(1)).saturating_sub(limits.shared_overhead);
        share.min(limits.shared_per_block)
    }

    fn staging_request(&self, store: usize) -> StagingRequest<'_> {
        let (nest, result) = (&self.nest, &self.nest.stores[store].to);
        let vector = super::vector_limit(&self.schedule, &result.tensor.name);
        StagingRequest { nest, tiling: self.tiling(), result, cluster_tile: &self.order.cluster_tile, vector }
    }

    /// The ways to stage the largest result that the schedule allows, and whether a direct store would also do.
    fn staging_options(&mut self) -> Result<(Vec<Staging>, bool), PlanError> {
        match self.schedule.store {
            Some(StorePath::Direct) => return Ok((Vec::new(), true)),
            Some(_) if self.is_atomic() => return Err(PlanError::refused("store", "atomic sums are stored directly")),
            Some(StorePath::Tma) if self.producers == 0 => {
                return Err(PlanError::refused("store", "TMA is used only in kernels that have producers"));
            }
            Some(path) => {
                let options =
                    self.staging_request(0).options(path).map_err(|reason| PlanError::refused("store", reason))?;
                return Ok((options, false));
            }
            None if self.is_atomic() => return Ok((Vec::new(), true)),
            None => {}
        }
        // Consumers that only start instructions go on to the next tile while TMA stores this one.
        if self.tiling().atom.is_some_and(|atom| atom.is_async()) {
            match self.staging_request(0).options(StorePath::Tma) {
                Ok(options) => return Ok((options, true)),
                Err(reason) => self.store_refusal = Some(reason),
            }
        }
        let nest = &self.nest;
        let matters =
            nest.setting.bytes(&nest.result().tensor) * 32.0 > nest.setting.bytes(&nest.largest_source().tensor);
        let is_scattered = matters && DirectStore::of(nest, self.tiling(), nest.result()).efficiency() < 0.7;
        let options = is_scattered.then(|| self.staging_request(0).options(StorePath::Staged).ok());
        Ok((options.flatten().unwrap_or_default(), true))
    }
}
