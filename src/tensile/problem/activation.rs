//! The names of TensileLite's activations, and the types that have each.

use crate::tensile::error::Read;
use crate::tensile::node::Node;
use einsmith_runtime::Element;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activation {
    None,
    Abs,
    Clamp,
    ClippedRelu,
    Exp,
    Gelu,
    GeluScaling,
    LeakyRelu,
    Relu,
    Sigmoid,
    Silu,
    Swish,
    Tanh,
    /// The derivative of `Gelu`.
    DGelu,
    DRelu,
}

const NAMES: [(Activation, &str); 15] = [
    (Activation::None, "none"),
    (Activation::Abs, "abs"),
    (Activation::Clamp, "clamp"),
    (Activation::ClippedRelu, "clippedrelu"),
    (Activation::Exp, "exp"),
    (Activation::Gelu, "gelu"),
    (Activation::GeluScaling, "geluscaling"),
    (Activation::LeakyRelu, "leakyrelu"),
    (Activation::Relu, "relu"),
    (Activation::Sigmoid, "sigmoid"),
    (Activation::Silu, "silu"),
    (Activation::Swish, "swish"),
    (Activation::Tanh, "tanh"),
    (Activation::DGelu, "dgelu"),
    (Activation::DRelu, "drelu"),
];

impl Activation {
    /// The one that `node` names, in either case.
    pub fn read(node: &Node) -> Read<Activation> {
        let found = NAMES.iter().find(|(_, name)| node.is(name));
        found.map(|(activation, _)| *activation).ok_or_else(|| node.unknown("an activation", NAMES.map(|it| it.1)))
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Those among which a kernel of `ActivationType: all`, or else of `hipblaslt_all`, chooses when it is called.
    /// What only later versions have is left out.
    pub fn offered(is_all: bool, gradient: bool) -> Vec<Activation> {
        use Activation::*;
        match (is_all, gradient) {
            (_, true) => vec![None, DGelu],
            (false, false) => vec![None, Gelu, Relu],
            (true, false) => vec![None, Abs, ClippedRelu, Gelu, GeluScaling, LeakyRelu, Relu, Sigmoid, Silu, Tanh],
        }
    }

    /// Whether it only compares and multiplies. The others exist for `f32` alone.
    pub fn is_piecewise_linear(self) -> bool {
        use Activation::*;
        matches!(self, None | Abs | Clamp | ClippedRelu | LeakyRelu | Relu)
    }

    pub fn exists_for(self, accumulator: Element) -> bool {
        accumulator == Element::F32 || self.is_piecewise_linear()
    }
}
