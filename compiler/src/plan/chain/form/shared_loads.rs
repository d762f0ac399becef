//! A step in which several products read one tile, as both `Q * K` and `dS * Q` do in the gradient of attention.
//!
//! The tile is loaded once, so the step takes one slot of the ring from its start to its end. Nothing then ties the
//! order of its products to that of the loads: those that wait for nothing start it, and the sums end it.

use super::Body;
use crate::tile::{Load, MmaOperand, TileId, TileStmt};
use itertools::Itertools;

impl Body {
    /// Gives one fill to each loop whose producers would load a tile twice in a step.
    pub(super) fn share_loads(&mut self) {
        let mut statements = std::mem::take(&mut self.statements);
        for stmt in &mut statements {
            if let TileStmt::Loop(steps) = stmt
                && let Some(step) = self.with_one_fill(&steps.body)
            {
                steps.body = step;
            }
        }
        self.statements = statements;
    }

    fn with_one_fill(&mut self, step: &[TileStmt]) -> Option<Vec<TileStmt>> {
        let ring = self.stream.filter(|_| step.iter().all(|stmt| stmt.walk().len() == 1))?;
        let (protocol, mut work): (Vec<_>, Vec<_>) = step.iter().cloned().partition(|stmt| match stmt {
            TileStmt::Fill { ring: own, .. } | TileStmt::Await(own) | TileStmt::Release(own) => *own == ring,
            _ => false,
        });
        let is_in_place =
            |tile: TileId| work.iter().all(|stmt| stmt.is_plain_async() || !stmt.inputs().contains(&tile));
        let (mut loads, mut twins) = (Vec::<Load>::new(), Vec::new());
        for load in
            protocol.into_iter().flat_map(|it| if let TileStmt::Fill { loads, .. } = it { loads } else { Vec::new() })
        {
            let is_same = |own: &&mut Load| {
                own.value == load.value
                    && self.tiles[&own.to].shared() == self.tiles[&load.to].shared()
                    && (own.by.serves(&load.by) || load.by.serves(&own.by))
            };
            match loads.iter_mut().find(is_same).filter(|_| is_in_place(load.to)) {
                Some(first) => {
                    twins.push((load.to, first.to));
                    if !first.by.serves(&load.by) {
                        first.by = load.by;
                    }
                }
                None => loads.push(load),
            }
        }
        if twins.is_empty() {
            return None;
        }
        for (twin, first) in twins {
            let zero_past = self.tiles.remove(&twin)?.zero_past;
            let own = &mut self.tiles.get_mut(&first)?.zero_past;
            *own = own.iter().chain(&zero_past).copied().sorted().dedup().collect();
            let products = work.iter_mut().filter_map(|it| if let TileStmt::Mma(mma) = it { Some(mma) } else { None });
            for operand in products.flat_map(|mma| &mut mma.operands) {
                if let MmaOperand::Shared { tile, .. } = operand
                    && *tile == twin
                {
                    *tile = first;
                }
            }
        }
        let order = (0..work.len()).sorted_by_cached_key(|&position| phase(&work, position));
        let work = order.map(|position| work[position].clone());
        let start = [TileStmt::Fill { ring, loads }, TileStmt::Await(ring)];
        Some(start.into_iter().chain(work).chain([TileStmt::Release(ring)]).collect())
    }
}

/// 0 for an asynchronous product that can start the step, 2 for one that can end it, and else 1.
fn phase(step: &[TileStmt], position: usize) -> u32 {
    let own = &step[position];
    let meets =
        |a: &TileStmt, b: &TileStmt| a.outputs().iter().any(|it| b.inputs().contains(it) || b.outputs().contains(it));
    let is_free_of = |others: &[TileStmt]| !others.iter().any(|other| meets(own, other) || meets(other, own));
    match own.is_plain_async() {
        true if is_free_of(&step[..position]) => 0,
        true if is_free_of(&step[position + 1..]) => 2,
        _ => 1,
    }
}
