//! The orders that have been searched for, which may take seconds each.

use super::Einsums;
use crate::api::Error;
use crate::api::error::{self, ScheduleError};
use crate::api::kernel::recent::Recent;
use einsmith_compiler::network::Network;
use einsmith_compiler::order::{Cut, Graph, Order, Path, Room};
use einsmith_compiler::{Cap, PlanError};
use einsmith_runtime::{CallError, interrupt};
use std::sync::Arc;

/// The networks whose orders and counts are kept.
pub(super) const MOST_NETWORKS: usize = 256;

/// The cuts between tasks, and the order of one.
type Division = (Vec<Cut>, Order);

/// What searches within a `Limit` have found, or that they found nothing.
type Findings<Limit, Found> = Recent<(Graph, Option<Path>, Limit), Option<Found>, MOST_NETWORKS>;

#[derive(Default)]
pub(super) struct Searched {
    orders: Findings<Option<Room>, Arc<Order>>,
    divisions: Findings<Room, Division>,
}

impl Einsums {
    /// The order of `graph`, by `path` if there is one, and within `room` if that is given and can be met.
    pub(in crate::api::kernel) fn order(
        &self,
        graph: &Graph,
        path: Option<&Path>,
        room: Option<Room>,
    ) -> Result<Option<Arc<Order>>, Error> {
        let key = (graph.clone(), path.cloned(), room);
        if let Some(known) = self.searched.orders.get(&key) {
            return Ok(known);
        }
        let (whole, (graph, path, _)) =
            (room.map(|_| self.order(graph, path, None)).transpose()?.flatten(), key.clone());
        let search = move || match whole.as_ref().zip(room) {
            Some((whole, room)) => graph.within(&whole.steps, room, path.is_some()),
            None => Some(Order::whole(path.as_ref().map_or_else(|| graph.search(), |path| path.pairs(&graph)))),
        };
        let found = searched(search)?.map(Arc::new);
        self.searched.orders.put(key, found.clone());
        self.searched.orders.trim();
        Ok(found)
    }

    /// How `graph` is divided into tasks, if one of those can fit `room`.
    pub(in crate::api::kernel) fn in_tasks(
        &self,
        graph: &Graph,
        path: Option<&Path>,
        room: Room,
    ) -> Result<Option<Division>, Error> {
        let key = (graph.clone(), path.cloned(), room);
        if let Some(known) = self.searched.divisions.get(&key) {
            return Ok(known);
        }
        let (whole, is_fixed, graph) =
            (self.order(graph, path, None)?.unwrap_or_default(), path.is_some(), graph.clone());
        let (cuts, order) = searched(move || graph.in_tasks(&whole.steps, room, is_fixed))?;
        let found = self.searched.divisions.get_or_put(key, order.map(|order| (cuts, order)));
        self.searched.divisions.trim();
        Ok(found)
    }

    /// The order that a call of `network` takes under `cap`.
    pub(in crate::api::kernel) fn order_within(
        &self,
        network: &Network,
        path: Option<&Path>,
        cap: Cap,
    ) -> Result<Arc<Order>, Error> {
        let (graph, room) = (network.graph(), |bytes| network.room(bytes));
        if path.is_none() && !network.is_many() {
            // Kernels for the whole may need no partial product, so nothing is refused here.
            let whole = Order::whole(network.order_of_few_as_written());
            let sliced = (!whole.fits(&graph, room(cap.bytes())))
                .then(|| graph.within(&whole.steps, room(cap.settled().bytes()), false));
            return Ok(sliced.flatten().unwrap_or(whole).into());
        }
        match self.order(&graph, path, None)?.filter(|whole| whole.fits(&graph, room(cap.bytes()))) {
            Some(whole) => Ok(whole),
            None => first_within(cap, |bytes| self.order(&graph, path, Some(room(bytes)))),
        }
    }
}

/// What `attempt` gives within `cap`. If that is nothing, the bytes double until it gives something, which a cap that was
/// given is refused with.
pub(in crate::api::kernel) fn first_within<T>(
    cap: Cap,
    attempt: impl Fn(u64) -> Result<Option<T>, Error>,
) -> Result<T, Error> {
    for bytes in std::iter::successors(Some(cap.settled().bytes()), |bytes| bytes.max(&128).checked_mul(2)) {
        match (attempt(bytes)?, cap) {
            (None, _) => {}
            (Some(_), Cap::Given(given)) if given < bytes => {
                return Err(ScheduleError::new(PlanError::too_little_for_a_network(given, bytes), None).into());
            }
            (Some(found), _) => return Ok(found),
        }
    }
    Err(CallError::Overflow("the workspace".to_owned()).into())
}

/// What `search` finds. It may take seconds, so an interrupt does not wait for it.
fn searched<T: Send + 'static>(search: impl FnOnce() -> T + Clone + Send + 'static) -> Result<T, Error> {
    error::contain(|| Ok(interrupt::abandonable(search)?))
}
