//! Tiles that hold a part of a tensor as it is stored: what a decoded operand or a scale is computed from.
//!
//! Such a tile has one element for each run of coordinates that share it. A step of 256 along `k` takes 128 bytes from
//! each row of `W[n, k / 2]`, and two scales from each row of `S[n, k / 128]`.

use super::copies::{Ladder, Refusals, swizzle_span, thread_copy};
use super::tensor_map;
use crate::expression::{Access, IndexId, Subscript, Value};
use crate::layout::Dim::Thread;
use crate::plan::grain::grain_in_tile;
use crate::plan::nest::Nest;
use crate::schedule::Transport;
use crate::tile::{BankAccess, Extents, RegisterLayout, SharedLayout, TensorCopy, ThreadCopy};
use itertools::Itertools;

/// One such tile of the ring, and the copy that fills it.
#[derive(Clone, Debug)]
pub struct StoredTile {
    /// What it holds.
    pub read: Access,
    /// Its layout, with its grains.
    pub shared: SharedLayout,
    /// The copy that is used.
    pub transport: Transport,
    /// Why each better one is not.
    pub refusals: Refusals,
    /// How threads would copy it.
    pub copy: ThreadCopy,
    /// The boxes, for TMA.
    pub tma: Option<TensorCopy>,
    /// The cycles that the banks take when each thread reads an element.
    pub conflicts: u32,
}

/// A read, and what the schedule asks of it.
#[derive(Clone, Copy)]
pub struct StoredRequest<'a> {
    /// The kernel.
    pub nest: &'a Nest,
    /// The read.
    pub read: &'a Access,
    /// The extent of the tile along each index.
    pub tile: &'a [u32],
    /// Who needs which element.
    pub readers: &'a RegisterLayout,
    /// The copies that may be used, the best first.
    pub transports: &'a [Transport],
    /// The most elements in one access.
    pub vector: u32,
    /// Whether some threads do nothing but load.
    pub has_producers: bool,
    /// The work-groups that share its loads.
    pub peers: u32,
}

impl StoredTile {
    /// The tile with the first copy that works, or why the first does not.
    pub fn new(request: StoredRequest) -> Result<StoredTile, String> {
        let StoredRequest { nest, read, tile, readers, vector, .. } = request;
        let (setting, element, value) = (&nest.setting, read.tensor.element, Value::Read(read.clone()));
        let grain = |index: IndexId| grain_in_tile(&setting.facts, &value, index, tile[index]);
        let elements = (0..tile.len()).map(|index| tile[index] / grain(index)).collect_vec();
        let grains: Extents = value.indices().into_iter().map(|index| (index, grain(index))).collect();
        // Copies are planned as if each index counted elements.
        let is_counted = |subscript: &Subscript, &(index, grain): &(IndexId, u32)| {
            matches!(subscript, Subscript::Div(own, by) if **own == Subscript::Index(index) && setting.facts.value(by) == Some(grain.into()))
                && read.subscripts.iter().filter(|other| other.uses(index)).count() == 1
        };
        let counted: Extents =
            grains.iter().copied().filter(|run| read.subscripts.iter().any(|it| is_counted(it, run))).collect();
        let plain = read.map_subscripts(|subscript| {
            let own = counted.iter().find(|run| is_counted(subscript, run));
            own.map_or_else(|| subscript.clone(), |&(index, _)| Subscript::Index(index))
        });
        let copy = thread_copy(nest, &plain, value.indices().into_iter(), &elements, vector);
        let place = |thread| {
            let at = readers.coordinates(&[(Thread, thread)], 0..tile.len());
            at.into_iter().enumerate().map(|(index, at)| at / grain(index)).collect()
        };
        let access = BankAccess { coordinates: (0..setting.target.wave).map(place).collect(), bytes: element.bytes() };
        let (banks, name) = (setting.target.limits.banks, &read.tensor.name);
        let by_tma = || {
            let is_whole = |&(index, _): &(IndexId, u32)| grain(index) == 1 || counted.contains(&(index, grain(index)));
            let rows =
                copy.extents.split_first().filter(|(_, outer)| !outer.is_empty() && copy.extents.iter().all(is_whole));
            let span = rows.and_then(|(inner, _)| swizzle_span(inner.1, element));
            let span =
                span.ok_or_else(|| format!("the tile of `{name}` does not have rows of a multiple of 32 bytes"))?;
            let (inner, outer) = copy.extents.split_at(1);
            let layout = SharedLayout::panels(element, inner, outer, span);
            tensor_map::obeys(vector, element)?;
            let boxes = tensor_map::boxes(nest, &plain, &layout, [inner, outer], &elements, request.peers, false)?;
            Ok((layout, Some(in_runs(boxes, &counted))))
        };
        let ladder = Ladder { nest, source: read, copy: &copy, filled: None, has_producers: request.has_producers };
        let (transport, (layout, tma), refusals) = ladder.first(request.transports, |transport| match transport {
            Transport::Direct => Err("a decoded operand passes through shared memory".to_owned()),
            Transport::Tma => by_tma(),
            _ => Ok((SharedLayout::padded(element, &copy.extents, ladder.run(), &[&access], banks), None)),
        })?;
        let (conflicts, shared) = (layout.conflicts(&access, banks), layout.with_grains(&grains));
        Ok(StoredTile { read: read.clone(), shared, transport, refusals, copy, tma, conflicts })
    }

    /// The vectors in it.
    pub fn vectors(&self) -> u32 {
        self.copy.extents.iter().map(|(_, extent)| extent).product::<u32>() / self.copy.vector
    }
}

/// `boxes`, which count elements, where an element has the `grains` of coordinates.
fn in_runs(mut boxes: TensorCopy, grains: &[(IndexId, u32)]) -> TensorCopy {
    let grain = |index| grains.iter().find(|run| run.0 == index).map(|run| run.1);
    let places = boxes.boxes.iter_mut().flatten().chain(&mut boxes.extents).chain(&mut boxes.slice);
    places.for_each(|(index, elements)| *elements *= grain(*index).unwrap_or(1));
    let quotient = |index| {
        let own = Subscript::Index(index);
        grain(index).map_or(own.clone(), |grain| Subscript::Div(own.into(), i64::from(grain).into()))
    };
    boxes.subscripts.iter_mut().for_each(|subscript| *subscript = subscript.substitute(&quotient));
    boxes
}
