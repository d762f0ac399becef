//! The parts of a version 1 library that differ from today's: a signature had one result, and no `reaches`.

use crate::manifest::{self, Variant};
use crate::{Equality, Extent, HostExpr, Parameter};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Manifest {
    target: String,
    signature: Signature,
    variants: Vec<Variant>,
    definition: [u8; 32],
}

#[derive(Deserialize)]
struct Signature {
    name: String,
    extents: Vec<Extent>,
    parameters: Vec<Parameter>,
    equalities: Vec<Equality>,
    subscript_bounds: Vec<HostExpr>,
}

impl From<Manifest> for manifest::Manifest {
    fn from(Manifest { target, signature, variants, definition }: Manifest) -> manifest::Manifest {
        let Signature { name, extents, parameters, equalities, subscript_bounds } = signature;
        let signature = crate::Signature {
            name,
            extents,
            parameters,
            result_count: 1,
            equalities,
            subscript_bounds,
            subscript_ranges: vec![],
        };
        manifest::Manifest { target, signature, variants, definition }
    }
}
