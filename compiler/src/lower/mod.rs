//! From the tile form to the thread form. Nothing here chooses anything: the tile form says it all.

mod address;
pub mod arithmetic;
pub mod cpu;
mod expression;
pub mod gpu;
mod lookup;
mod ragged;
pub mod table;
mod variable;
