//! Shuffles of narrow types and of records of them, in a kernel that is written directly in the IR.

use crate::support::{TestDevice, all_devices};
use einsmith_compiler::kernel::{Buffer, Builder, Kernel, Stmt};
use einsmith_compiler::lower::arithmetic::Arithmetic;
use einsmith_compiler::lower::gpu::shuffle;
use einsmith_compiler::{llvm, sim};
use einsmith_runtime::Element::{self, Bool, C128, F16, F64, I8, I64, U8, U16};
use einsmith_runtime::manifest::{Arg, Storage};
use einsmith_runtime::{LaunchArg, Number, ResolvedLaunch, Stream};
use itertools::Itertools;

/// Each work-item has this many bytes for each field.
const SLOT: usize = 16;
const GROUPS: u32 = 3;
/// How far away, around its sub-group, the lane is whose record a work-item takes.
const DISTANCE: u32 = 3;

fn items(wave: u32) -> u32 {
    2 * wave + 5
}

/// Work-item `i` makes a record of `-i` and `i` in each type, and stores the record that it is handed.
fn kernel(device: &TestDevice, fields: &[(Element, i64)]) -> Kernel {
    let wave = device.target.wave;
    let b = Builder::new("shuffles", i64::from(GROUPS).into(), wave, wave);
    let (math, item) = (Arithmetic::new(&b, device.target, 1), b.block_id(GROUPS.into()) * wave + b.thread());
    let out = Buffer::Global(b.param("out", Arg::Pointer(Storage::Parameter(0))));
    let record = fields.iter().map(|&(element, sign)| math.cast(math.integer(I64, item * sign), element)).collect_vec();
    for (field, value) in (0..).zip(shuffle(&b, math, &record, (b.thread() + DISTANCE) % wave)) {
        let to = ((item * fields.len() as i64 + field) * SLOT as i64).into_buffer(out);
        b.push(Stmt::Store {
            values: math.to_memory(value),
            to,
            align: value.element.bytes(),
            mask: item.lt(items(wave)).expr,
        });
    }
    b.finish()
}

fn run(on: &TestDevice, kernel: &Kernel, bytes: usize) -> Vec<u8> {
    let code = if on.is_simulated() {
        sim::encode(kernel)
    } else {
        llvm::emit(kernel, on.target, llvm::Format::Object).unwrap()
    };
    let device = on.open();
    let out = einsmith_runtime::Buffer::new(&device, bytes).unwrap();
    let args = vec![LaunchArg::Pointer(out.address(), out.address()..out.address() + bytes as u64)];
    let launch = ResolvedLaunch {
        grid: GROUPS,
        block: kernel.threads,
        cluster: 1,
        shared_bytes: 0,
        overlaps_previous: false,
        args,
    };
    // SAFETY: the code came from the compiler, and writes only `out`, which outlives the download that waits for it.
    unsafe { device.prepare(&device.load(&code, &kernel.name).unwrap(), &launch).unwrap().launch(Stream::default()) }
        .unwrap();
    out.to_vec().unwrap()
}

#[test]
fn narrow_values_and_records_of_them_cross_lanes_intact() {
    let narrow = [Bool, I8, U8, F16, U16];
    let records = narrow.map(|element| vec![element]).into_iter().chain([narrow.into(), vec![I8, F64, Bool, C128]]);
    let devices = all_devices()
        .into_iter()
        .filter(|device| !device.is_cpu())
        .unique_by(|device| device.target.wave)
        .collect_vec();
    for (record, device) in records.cartesian_product(&devices) {
        let (fields, wave) = (record.into_iter().cartesian_product([-1, 1]).collect_vec(), device.target.wave);
        let memory = run(device, &kernel(device, &fields), items(wave) as usize * fields.len() * SLOT);
        for (bytes, (item, &(element, sign))) in memory.chunks(SLOT).zip((0..items(wave)).cartesian_product(&fields)) {
            let source = item / wave * wave + (item + DISTANCE) % wave;
            let expected = element.round(Number::Integer((i64::from(source) * sign).into()));
            assert_eq!(
                element.read(&bytes[..element.bytes() as usize]),
                expected,
                "{element} of item {item} on {}",
                device.name
            );
        }
    }
}
