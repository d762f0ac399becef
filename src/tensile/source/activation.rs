//! TensileLite's activations as source.

use crate::tensile::problem::Activation;

/// The scalar parameters that an activation may have.
pub const ARGUMENTS: [&str; 2] = ["activationAlpha", "activationBeta"];

/// The parameters of one activation.
pub fn arguments(activation: Activation) -> &'static [&'static str] {
    match activation {
        Activation::Clamp | Activation::ClippedRelu | Activation::Tanh => &ARGUMENTS,
        Activation::GeluScaling | Activation::LeakyRelu | Activation::Swish => &ARGUMENTS[..1],
        _ => &[],
    }
}

/// The activation of the operand `x`, as a factor. `define` names a value that is needed more than once.
///
/// `(1 + tanh(u)) / 2` is written as `sigmoid(2 * u)`, which loses no digits where it is small. TensileLite's GELU is
/// that approximation, and not the built-in `gelu`.
pub fn of(activation: Activation, x: &str, define: impl FnOnce(&str, String) -> String) -> String {
    let [a, b] = ARGUMENTS;
    let gelu = format!("{x} * sigmoid(1.5957691216057308 * {x} * (1 + 0.044715 * {x} ^ 2))");
    match activation {
        Activation::None => x.into(),
        Activation::Abs => format!("abs({x})"),
        Activation::Clamp => format!("select({x} > {a}, max({a}, min({x}, {b})), {a})"),
        Activation::ClippedRelu => format!("min(select({x} > {a}, {x}, 0), {b})"),
        Activation::Exp => format!("exp({x})"),
        Activation::Gelu => gelu,
        Activation::GeluScaling => format!("{gelu} * {a}"),
        Activation::LeakyRelu => format!("select({x} > 0, {x}, {x} * {a})"),
        // The built-in `relu` would pass a NaN on.
        Activation::Relu => format!("select({x} > 0, {x}, 0)"),
        Activation::Sigmoid => format!("sigmoid({x})"),
        Activation::Silu => format!("silu({x})"),
        Activation::Swish => format!("{x} * sigmoid({x} * {a})"),
        Activation::Tanh => format!("tanh({x} * {a}) * {b}"),
        Activation::DGelu => {
            let u = define("u", format!("2 * (0.0356774 * {x} ^ 3 + 0.797885 * {x})"));
            format!("sigmoid({u}) * (1 + 4 * (0.0535161 * {x} ^ 3 + 0.398942 * {x}) * sigmoid(-{u}))")
        }
        Activation::DRelu => format!("select({x} > 0, 1, 0)"),
    }
}
