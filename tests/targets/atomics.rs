//! Sums that are split with `atomic`.

use crate::support::{Case, TestDevice, devices};
use einsmith_compiler::target::{Backend, Target};

/// Each half of the sum is subnormal, or 0.
fn tiny_sums() -> Case {
    let source = "contraction f(A: f32[m, k]) -> C: f32[m] { C[m] = sum[k](A[m, k]) }";
    let case = Case::new(source).sizes(&[("m", 33), ("k", 64)]).schedule("tile(k=16) split_k(2, atomic)");
    case.fill("A", |at| if at[1] < 2 * at[0] { f32::from_bits(3) } else { 0.0 })
}

#[test]
fn atomic_sums_keep_subnormals() {
    for device in devices().iter().filter(|device| !device.is_cpu()) {
        let wanted = Vec::from_iter((0..33).map(|m| f64::from(f32::from_bits(6 * m))));
        assert_eq!(tiny_sums().check(device).reals(), wanted, "on {}", device.name);
    }
}

#[test]
fn no_gpu_is_left_free_to_drop_an_atomic_addition() {
    for target in Target::all().iter().filter(|target| matches!(target.backend, Backend::Amdgpu | Backend::Nvptx(_))) {
        let ir = tiny_sums().check(&TestDevice::named(&format!("sim:{}", target.name))).plan.llvm_ir().unwrap();
        let is_careful = match target.backend {
            Backend::Amdgpu => {
                ir.contains("atomicrmw") && !ir.contains("fine.grained") && !ir.contains("ignore.denormal")
            }
            _ => ir.contains("red.relaxed") && ir.contains(".cas."),
        };
        assert!(is_careful, "{}:\n{ir}", target.name);
    }
}
