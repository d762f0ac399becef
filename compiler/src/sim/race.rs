//! Shadow memory: the last write to each byte and the reads since, against which each new access is checked.

use super::access::{Access, Kind};
use super::clock::Knowledge;
use super::fault::{Fault, Outcome};
use std::ops::Range;

/// An access that is being made.
pub struct Actor<'a> {
    pub access: Access,
    /// What happened before it began.
    pub knowledge: &'a Knowledge,
    /// The threads of its cluster. Nothing orders it with any others.
    pub cluster: Range<u32>,
}

impl Actor<'_> {
    pub fn follows(&self, earlier: &Access) -> bool {
        self.cluster.contains(&earlier.thread) && self.knowledge.all.knows(earlier.event)
    }

    fn check_after_write(&self, write: &Access) -> Outcome {
        let problem = match (write.kind, self.access.kind) {
            (Kind::Atomic, Kind::Atomic) => return Ok(()),
            (Kind::BarrierInit, _) => "a barrier's memory is used for something else",
            _ if !self.follows(write) => "a race: nothing orders this access after an earlier write",
            (Kind::Write, Kind::AsyncRead) if !self.knowledge.fenced.knows(write.event) => {
                "no proxy fence lies between a write and this asynchronous read"
            }
            _ => return Ok(()),
        };
        Err(Fault::between(problem, *write))
    }

    fn check_after_read(&self, read: &Access) -> Outcome {
        let problem = match (read.kind, self.access.kind) {
            _ if !self.follows(read) => "a race: nothing orders this write after an earlier read",
            (Kind::Read, Kind::AsyncWrite) if !self.knowledge.fenced.knows(read.event) => {
                "no proxy fence lies between a read and this asynchronous write"
            }
            _ => return Ok(()),
        };
        Err(Fault::between(problem, *read))
    }
}

/// The history of bytes that have always been accessed together.
#[derive(Clone, Default)]
struct Cell {
    write: Option<Access>,
    reads: Vec<Access>,
}

impl Cell {
    fn access(&mut self, actor: &Actor) -> Outcome {
        self.write.iter().try_for_each(|write| actor.check_after_write(write))?;
        if actor.access.kind.is_read() {
            self.remember_read(actor.access);
        } else {
            self.reads.iter().try_for_each(|read| actor.check_after_read(read))?;
            self.reads.clear();
            self.write = Some(actor.access);
        }
        Ok(())
    }

    /// Only the latest read of each agent matters, so the others are dropped whenever that is cheap.
    fn remember_read(&mut self, read: Access) {
        const FEW: usize = 64;
        let reader = |access: &Access| (access.thread, access.event.agent);
        self.reads.pop_if(|last| reader(last) == reader(&read));
        if self.reads.len() >= FEW && self.reads.len() == self.reads.capacity() {
            self.reads.sort_unstable_by_key(|access| (reader(access), u32::MAX - access.event.time));
            self.reads.dedup_by_key(|access| reader(access));
            self.reads.reserve(self.reads.len());
        }
        self.reads.push(read);
    }
}

const LINE: usize = 16;

/// The histories of a range of memory. Each line of 16 bytes has as few cells as its narrowest access allows.
#[derive(Default)]
pub struct Shadow {
    lines: Vec<Vec<Cell>>,
}

impl Shadow {
    /// Checks and records an access to `bytes`.
    pub fn access(&mut self, bytes: Range<usize>, actor: &Actor) -> Outcome {
        if self.lines.len() * LINE < bytes.end {
            self.lines.resize_with(bytes.end.div_ceil(LINE), Vec::new);
        }
        let mut start = bytes.start;
        while start < bytes.end {
            let (line, first) = (&mut self.lines[start / LINE], start % LINE);
            let end = LINE.min(first + bytes.end - start);
            let needed = LINE >> (first | end | LINE).trailing_zeros();
            if line.len() < needed {
                let part = |cell: usize| line.get(cell * line.len() / needed).cloned().unwrap_or_default();
                *line = (0..needed).map(part).collect();
            }
            let cells = first * line.len() / LINE..end * line.len() / LINE;
            line[cells].iter_mut().try_for_each(|cell| cell.access(actor))?;
            start += end - first;
        }
        Ok(())
    }
}
