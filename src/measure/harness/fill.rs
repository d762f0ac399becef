//! Random values for the integer tensors that steer a program.

use super::host::HostTensor;
use einsmith_compiler::program::Fill;
use einsmith_runtime::{Element, HostExpr, Number, Problem};
use itertools::Itertools;

/// The span of `tensor` under `fill`. Values that its declared type, `element`, cannot hold are not drawn.
pub fn bytes(tensor: &HostTensor, element: Element, fill: &Fill, problem: &Problem, seed: u64) -> Vec<u8> {
    let (per_place, mut generator) = (if element.is_packed() { 2 } else { 1 }, fastrand::Rng::with_seed(seed));
    let greatest = element.round(Number::Float(f64::INFINITY)).real().min(1e18) as i64;
    let size = |size: &HostExpr| size.evaluate(problem, 0).unwrap_or(0).max(0);
    let count = tensor.shape.iter().product::<i64>() * per_place as i64;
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
    for (place, values) in (0..).zip(values.chunks(per_place)) {
        let axes = tensor.shape.iter().zip(&tensor.strides).rev();
        let (offset, _) =
            axes.fold((0, place), |(offset, rest), (extent, stride)| (offset + rest % extent * stride, rest / extent));
        let joined = values.iter().rfold(0, |high, &low| high << 4 | low);
        tensor.element.write(Number::Integer(joined.into()), &mut bytes[tensor.locate(offset)]);
    }
    bytes
}
