//! Random values for the integer tensors that steer a program.

use super::host::HostTensor;
use einsmith_compiler::program::Fill;
use einsmith_runtime::{HostExpr, Number, Problem};
use itertools::Itertools;

/// The span of `tensor` under `fill`. Values that its type cannot hold are not drawn.
pub fn bytes(tensor: &HostTensor, fill: &Fill, problem: &Problem, seed: u64) -> Vec<u8> {
    let (element, mut generator) = (tensor.element, fastrand::Rng::with_seed(seed));
    let greatest = element.round(Number::Float(f64::INFINITY)).real().min(1e18) as i64;
    let size = |size: &HostExpr| size.evaluate(problem, 0).unwrap_or(0).max(0);
    let count = tensor.shape.iter().product::<i64>();
    let values = match fill {
        Fill::Below(bound) => (0..count).map(|_| generator.i64(0..size(bound).clamp(1, greatest + 1))).collect_vec(),
        Fill::Offsets(total) => {
            let total = size(total).min(greatest);
            (0..count).map(|place| if place == 0 { total } else { generator.i64(0..=total) }).sorted().collect()
        }
        Fill::Permutation => {
            let mut values = (0..count).map(|value| value % (greatest + 1)).collect_vec();
            generator.shuffle(&mut values);
            values
        }
    };
    let mut bytes = tensor.padding.repeat(tensor.span_len());
    for (place, value) in (0..).zip(values) {
        let axes = tensor.shape.iter().zip(&tensor.strides).rev();
        let (offset, _) =
            axes.fold((0, place), |(offset, rest), (extent, stride)| (offset + rest % extent * stride, rest / extent));
        element.write(Number::Integer(value.into()), &mut bytes[tensor.locate(offset)]);
    }
    bytes
}
