//! The record of one access to memory.

use super::clock::Event;

/// What an access does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Atomic,
    /// By TMA or `wgmma`, which see ordinary writes only through a proxy fence.
    AsyncRead,
    /// By TMA, which follows ordinary reads only through a proxy fence, or to the accumulators of `wgmma`.
    AsyncWrite,
    BarrierInit,
    /// An arrival on, or a wait for, a barrier.
    BarrierUse,
}

/// Who did something, and when it is complete.
#[derive(Clone, Copy)]
pub struct Access {
    pub kind: Kind,
    pub event: Event,
    /// The thread's number in the launch.
    pub thread: u32,
    pub statement: u32,
}

impl Kind {
    pub fn is_read(self) -> bool {
        matches!(self, Kind::Read | Kind::AsyncRead)
    }
}
