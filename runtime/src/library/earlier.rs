//! The parts of earlier libraries that differ from today's. Up to version 3, a signature had no defaults and no slices.
//! Up to version 2, a variant had no slices and its temporaries no lifetimes. In version 1, a signature had one result, and no `subscript_ranges`.

use crate::manifest::{self, Condition, Launch, Temporary};
use crate::{Equality, Extent, HostExpr, Parameter, SubscriptRange};
use serde::Deserialize;

pub type Version1 = Manifest<Signature, Variant>;
pub type Version2 = Manifest<SignatureOfResults, Variant>;
pub type Version3 = Manifest<SignatureOfResults, manifest::Variant>;

#[derive(Deserialize)]
pub struct Manifest<S, V> {
    target: String,
    signature: S,
    variants: Vec<V>,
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
pub struct SignatureOfResults {
    name: String,
    extents: Vec<Extent>,
    parameters: Vec<Parameter>,
    result_count: usize,
    equalities: Vec<Equality>,
    subscript_bounds: Vec<HostExpr>,
    subscript_ranges: Vec<SubscriptRange>,
}

#[derive(Deserialize)]
pub struct Variant {
    guard: Vec<Condition>,
    schedule: String,
    workspace: Vec<HostExpr>,
    launches: Vec<Launch>,
}

impl From<Signature> for crate::Signature {
    fn from(Signature { name, extents, parameters, equalities, subscript_bounds }: Signature) -> crate::Signature {
        crate::Signature { name, extents, parameters, result_count: 1, equalities, subscript_bounds, ..Self::default() }
    }
}

impl From<SignatureOfResults> for crate::Signature {
    fn from(old: SignatureOfResults) -> crate::Signature {
        let SignatureOfResults { name, extents, parameters, equalities, subscript_bounds, .. } = old;
        let first = Signature { name, extents, parameters, equalities, subscript_bounds };
        crate::Signature { result_count: old.result_count, subscript_ranges: old.subscript_ranges, ..first.into() }
    }
}

impl From<Variant> for manifest::Variant {
    fn from(Variant { guard, schedule, workspace, launches }: Variant) -> manifest::Variant {
        let lasting = |bytes| Temporary { bytes, live: 0..launches.len(), is_local: false };
        let workspace = workspace.into_iter().map(lasting).collect();
        manifest::Variant { guard, schedule, workspace, launches, ..Default::default() }
    }
}

impl<S: Into<crate::Signature>, V: Into<manifest::Variant>> From<Manifest<S, V>> for manifest::Manifest {
    fn from(Manifest { target, signature, variants, definition }: Manifest<S, V>) -> manifest::Manifest {
        let variants = variants.into_iter().map(Into::into).collect();
        manifest::Manifest { target, signature: signature.into(), variants, definition }
    }
}
