//! TensileLite's activations, in the form that its reference gives them.

use crate::tensile::problem::Activation;

/// `a` and `b` are the two `DataInitValueActivationArgs`.
pub fn apply(activation: Activation, x: f64, [a, b]: [f64; 2]) -> f64 {
    // C++'s minimum and maximum give their first argument if either is NaN.
    let min = |first: f64, second: f64| if second < first { second } else { first };
    let max = |first: f64, second: f64| if first < second { second } else { first };
    let gelu = || 0.5 * x * (1.0 + (0.797_884_560_802_865_4 * x * (1.0 + 0.044_715 * x * x)).tanh());
    match activation {
        Activation::None => x,
        Activation::Abs => x.abs(),
        Activation::Clamp => max(a, min(x, b)),
        Activation::ClippedRelu => min(if x > a { x } else { 0.0 }, b),
        Activation::Exp => x.exp(),
        Activation::Gelu => gelu(),
        Activation::GeluScaling => gelu() * a,
        Activation::LeakyRelu if x > 0.0 => x,
        Activation::LeakyRelu => x * a,
        Activation::Relu => max(0.0, x),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Swish => x / (1.0 + (-x * a).exp()),
        Activation::Tanh => (x * a).tanh() * b,
        Activation::DGelu => {
            let inner = 0.035_677_4 * x.powi(3) + 0.797_885 * x;
            let factor = 0.053_516_1 * x.powi(3) + 0.398_942 * x;
            0.5 * inner.tanh() + factor * 4.0 / ((-inner).exp() + inner.exp()).powi(2) + 0.5
        }
        Activation::DRelu => f64::from(x > 0.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_activation_has_its_known_value() {
        let cases = [
            (Activation::Abs, -2.0, 2.0),
            (Activation::Clamp, 0.25, 0.5),
            (Activation::Clamp, 7.0, 3.0),
            (Activation::ClippedRelu, 0.25, 0.0),
            (Activation::ClippedRelu, 7.0, 3.0),
            (Activation::Exp, 2.0, 7.389_056),
            (Activation::Gelu, 1.0, 0.841_192),
            (Activation::GeluScaling, 1.0, 0.420_596),
            (Activation::LeakyRelu, -3.0, -1.5),
            (Activation::Relu, f64::NAN, 0.0),
            (Activation::Sigmoid, 1.0, 0.731_059),
            (Activation::Silu, -1.0, -0.268_941),
            (Activation::Swish, 2.0, 1.462_117),
            (Activation::Tanh, 2.0, 2.284_782),
            (Activation::DGelu, 1.0, 1.082_964),
            (Activation::DRelu, 5.0, 1.0),
        ];
        for (activation, x, value) in cases {
            let found = apply(activation, x, [0.5, 3.0]);
            assert!((found - value).abs() < 2e-6, "{activation:?} of {x} is {found}");
        }
    }
}
