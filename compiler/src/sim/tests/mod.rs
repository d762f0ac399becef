//! The simulator on small kernels that are written statement by statement.

mod arithmetic;
mod asynchronous;
mod checks;

use super::{Simulator, encode};
use crate::kernel::{Address, Buffer, Builder, Int, Operand, ScalarType, Stmt};
use crate::target::Target;
use einsmith_runtime::manifest::{Arg, Storage};
use einsmith_runtime::{Device, HostExpr, LaunchArg, ResolvedLaunch, ResolvedTensorMap, Stream};

/// A kernel under construction, and how it is launched.
struct TestKernel {
    target: &'static Target,
    b: Builder,
    grid: u32,
    cluster: u32,
}

impl TestKernel {
    fn new(target: &str, grid: u32, threads: u32) -> TestKernel {
        let target = Target::named(target).unwrap();
        TestKernel { target, b: Builder::new("test", i64::from(grid).into(), threads, target.wave), grid, cluster: 1 }
    }

    /// The tensor at this position of those given to [`TestKernel::run`].
    fn tensor(&self, position: usize) -> Buffer {
        Buffer::Global(self.b.param(&format!("T{position}"), Arg::Pointer(Storage::Parameter(position))))
    }

    fn word(&self, buffer: Buffer, index: Int) -> Address {
        (index * 4).into_buffer(buffer)
    }

    fn load(&self, buffer: Buffer, index: Int) -> Operand {
        let to = self.b.reg("", ScalarType::I32, 1);
        self.b.push(Stmt::Load {
            to: to.clone(),
            from: self.word(buffer, index),
            align: 4,
            mask: self.b.int(1).expr,
            apart: false,
        });
        to[0].into()
    }

    fn store(&self, buffer: Buffer, index: Int, value: Operand) {
        let align = self.b.type_of(value).bytes();
        self.b.push(Stmt::Store { values: vec![value], to: self.word(buffer, index), align, mask: self.b.int(1).expr });
    }

    /// The tensors after the launch, or the report.
    fn run(self, tensors: &[Vec<u32>]) -> Result<Vec<Vec<u32>>, String> {
        let mut kernel = self.b.finish();
        kernel.cluster = self.cluster;
        let mut end = 0u32;
        for buffer in &mut kernel.shared {
            buffer.offset = end.next_multiple_of(buffer.align);
            end = buffer.offset + buffer.bytes;
        }
        let device = Simulator::new(self.target);
        let addresses: Vec<_> = tensors.iter().map(|tensor| device.allocate(4 * tensor.len()).unwrap()).collect();
        let position = |storage| if let Storage::Parameter(position) = storage { position } else { unreachable!() };
        let numbers = |exprs: &[HostExpr]| {
            Vec::from_iter(exprs.iter().map(|expr| if let HostExpr::Const(value) = expr { *value as u64 } else { 0 }))
        };
        let args = kernel.params.iter().map(|param| match &param.arg {
            Arg::Pointer(storage) => {
                let start = addresses[position(*storage)];
                LaunchArg::Pointer(start, start..start + 4 * tensors[position(*storage)].len() as u64)
            }
            Arg::TensorMap(spec) => LaunchArg::TensorMap(Box::new(ResolvedTensorMap {
                address: addresses[position(spec.storage)],
                element_bytes: spec.element.bytes(),
                is_single: spec.element == einsmith_runtime::Element::F32,
                extents: numbers(&spec.extents),
                strides: numbers(&spec.strides),
                sides: spec.sides.clone(),
                swizzle: spec.swizzle,
            })),
            Arg::Int(value) => LaunchArg::Word(numbers(std::slice::from_ref(value))[0]),
            Arg::Scalar(..) => unreachable!(),
        });
        let (grid, block, cluster, args) = (self.grid, kernel.threads, self.cluster, args.collect());
        let launch = ResolvedLaunch { grid, block, cluster, shared_bytes: end, overlaps_previous: false, args };
        let mut bytes = Vec::from_iter(
            tensors.iter().map(|words| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))),
        );
        // SAFETY: the simulator checks every address.
        let mut simulate = || unsafe {
            addresses.iter().zip(&bytes).try_for_each(|(address, bytes)| device.upload(*address, bytes))?;
            device.prepare(&device.load(&encode(&kernel), "test")?, &launch)?.launch(Stream::default())?;
            addresses.iter().zip(&mut bytes).try_for_each(|(address, bytes)| device.download(*address, bytes))
        };
        simulate().map_err(|error| error.to_string())?;
        Ok(bytes
            .iter()
            .map(|bytes| bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
            .collect())
    }

    #[track_caller]
    fn fails(self, tensors: &[Vec<u32>], problem: &str) -> String {
        let report = self.run(tensors).expect_err(problem);
        assert!(report.contains(problem), "{report}");
        report
    }
}
