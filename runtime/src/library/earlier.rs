//! The parts of earlier libraries that differ from today's. Up to version 2, a variant had no slices and its temporaries
//! no lifetimes. In version 1, a signature had one result, and no `subscript_ranges`.

use crate::manifest::{self, Condition, Launch, Temporary};
use crate::{Equality, Extent, HostExpr, Parameter};
use serde::Deserialize;

pub type Version1 = Manifest<Signature>;
pub type Version2 = Manifest<crate::Signature>;

#[derive(Deserialize)]
pub struct Manifest<S> {
    target: String,
    signature: S,
    variants: Vec<Variant>,
    definition: [u8; 32],
}

#[derive(Deserialize)]
pub struct Signature {
    name: String,
    extents: Vec<Extent>,
    parameters: Vec<Parameter>,
    equalities: Vec<Equality>,
    subscript_bounds: Vec<HostExpr>,
}

#[derive(Deserialize)]
struct Variant {
    guard: Vec<Condition>,
    schedule: String,
    workspace: Vec<HostExpr>,
    launches: Vec<Launch>,
}

impl From<Signature> for crate::Signature {
    fn from(Signature { name, extents, parameters, equalities, subscript_bounds }: Signature) -> crate::Signature {
        let (result_count, subscript_ranges) = (1, vec![]);
        crate::Signature { name, extents, parameters, result_count, equalities, subscript_bounds, subscript_ranges }
    }
}

impl From<Variant> for manifest::Variant {
    fn from(Variant { guard, schedule, workspace, launches }: Variant) -> manifest::Variant {
        let lasting = |bytes| Temporary { bytes, live: 0..launches.len(), is_local: false };
        let workspace = workspace.into_iter().map(lasting).collect();
        manifest::Variant { guard, schedule, workspace, launches, ..Default::default() }
    }
}

impl<S: Into<crate::Signature>> From<Manifest<S>> for manifest::Manifest {
    fn from(Manifest { target, signature, variants, definition }: Manifest<S>) -> manifest::Manifest {
        let variants = variants.into_iter().map(Into::into).collect();
        manifest::Manifest { target, signature: signature.into(), variants, definition }
    }
}
