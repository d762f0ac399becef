//! Reading what a kernel has written, for the reference evaluator or any other oracle.

use super::Harness;
use crate::api::Error;
use crate::measure::tensor::{self, Dense};
use einsmith_compiler::reference::{Expected, Mismatch};
use einsmith_runtime::{Element, Number, Order};
use itertools::Itertools;

/// Downloading this many bytes costs as much as starting another download.
const NEGLIGIBLE_BYTES: usize = 32 << 10;

impl Harness {
    /// Compares each result with what is `expected` of it, up to the first that is wrong.
    pub fn check(&self, expected: &[Expected]) -> Result<Result<(), Box<Mismatch>>, Error> {
        let check = |expected: &Expected| Ok(expected.compare(self.fetch(expected.parameter(), expected.offsets())?));
        expected.iter().map(check).collect()
    }

    /// Downloads little more than a tensor's elements at `offsets`, and gives a way to read each of those.
    pub(crate) fn fetch(
        &self,
        position: usize,
        offsets: impl Iterator<Item = i64>,
    ) -> Result<impl Fn(i64) -> Number, Error> {
        let (tensor, memory) = self.tensor(position);
        let elements = offsets.sorted_unstable().map(|offset| tensor.locate(offset));
        let runs =
            elements.coalesce(|a, b| if b.start < a.end + NEGLIGIBLE_BYTES { Ok(a.start..b.end) } else { Err((a, b)) });
        let (mut starts, mut downloads) = (vec![], vec![]);
        for run in runs {
            starts.push(run.start);
            downloads.push(memory.download(tensor.span_start() + run.start..tensor.span_start() + run.end)?);
        }
        Ok(move |offset| {
            let byte = tensor.locate(offset).start;
            let run = starts.partition_point(|start| *start <= byte) - 1;
            tensor.element.read(&downloads[run][byte - starts[run]..])
        })
    }

    /// A tensor's whole span.
    pub fn download(&self, position: usize) -> Result<Vec<u8>, Error> {
        let (tensor, memory) = self.tensor(position);
        Ok(memory.download(tensor.span_start()..tensor.span_start() + tensor.span_bytes())?)
    }

    /// The first byte of a tensor's guard bands that has changed, as its distance from element 0.
    pub fn stray_write(&self, position: usize) -> Result<Option<i64>, Error> {
        let (tensor, memory) = self.tensor(position);
        for guard in tensor.guards() {
            let (found, padding) = (memory.download(guard.clone())?, &tensor.padding);
            if found != padding.repeat(found.len() / padding.len()) {
                let intact = found.iter().zip(padding.iter().cycle()).take_while(|(found, padding)| found == padding);
                return Ok(Some((guard.start + intact.count()) as i64 - tensor.origin() as i64));
            }
        }
        Ok(None)
    }

    /// The whole of the result at `position`, in this type and order.
    pub(crate) fn result(&self, position: usize, element: Element, order: Order) -> Result<Dense, Error> {
        let result = self.data.tensor(position);
        let mut dense = Dense { element, shape: result.shape.clone(), order, bytes: self.download(position)? };
        let (from, to) = (result.placement(), dense.placement());
        if (from.element, &from.strides) != (to.element, &to.strides) && !dense.bytes.is_empty() {
            let mut bytes = vec![0; dense.shape.iter().product::<i64>() as usize * element.bytes() as usize];
            tensor::copy(&dense.shape, (&from, &dense.bytes), (&to, &mut bytes));
            dense.bytes = bytes;
        }
        Ok(dense)
    }
}

#[cfg(test)]
mod tests {
    use crate::measure::harness::{Contents, Data, Harness};
    use einsmith_compiler::program::{Source, check};
    use einsmith_runtime::Number;
    use std::sync::Arc;

    #[test]
    fn a_write_to_either_guard_band_shows_until_the_tensor_is_restored() {
        let text = "contraction f(A: u8[i]) -> B: u8[i] { B[i] = A[i] sizes { i = 5, strides B = [-2] } }";
        let program = check(&Source::new("test", text)).unwrap().remove(0);
        let problem = program.sizes()[0].problem(program.signature()).unwrap();
        let data = Data::new(&program, &problem, None, |_, tensor| {
            (tensor.guard_before, tensor.guard_after) = (3, 4);
            tensor.contents = Contents::Repeated(vec![1, 2, 3, 4]);
        });
        let device = crate::api::open_device(Some("cpu")).unwrap();
        let harness = Harness::new(&device, &Arc::new(data), 0).unwrap();
        assert_eq!(harness.download(1).unwrap(), [1, 2, 3, 4, 1, 2, 3, 4, 1]);
        assert_eq!(harness.fetch(1, [-2, -8].into_iter()).unwrap()(-2), Number::Integer(3));
        // The span is the bytes from -8 to 0.
        for distance in -11..=4 {
            // SAFETY: the byte lies in the span or in a guard band.
            unsafe { device.upload(harness.address(1, 0).wrapping_add_signed(distance), &[0]) }.unwrap();
            assert_eq!(harness.stray_write(1).unwrap(), (!(-8..=0).contains(&distance)).then_some(distance));
            harness.restore().unwrap();
        }
        assert_eq!(harness.stray_write(1).unwrap(), None);
    }
}
