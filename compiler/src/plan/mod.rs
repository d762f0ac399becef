//! From a contraction and a schedule to a plan, and from that to the tile form. Every legality check is here.

pub(crate) mod chain;
mod classify;
pub(crate) mod cpu;
pub(crate) mod decode;
mod error;
pub(crate) mod flatten;
pub(crate) mod gpu;
pub(crate) mod grain;
pub(crate) mod helpers;
pub(crate) mod instruction;
pub(crate) mod method;
mod narrow;
pub(crate) mod nest;
mod prepare;
pub(crate) mod product;
mod runs;

pub(crate) use classify::classify;
pub use error::PlanError;
pub(crate) use error::{find, require};
pub(crate) use prepare::prepare;
pub use runs::{LONG_PRODUCT, LONG_SUM};
