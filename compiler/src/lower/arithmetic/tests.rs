//! Runs the operations on each CPU level of this machine and on a simulated GPU, against libm and the host's casts.

use super::{Arithmetic, Val, memory_type};
use crate::expression::{BinaryOp, UnaryOp};
use crate::kernel::{Buffer, Builder, Operand, Stmt, Type, verify};
use crate::target::{Backend, Target};
use crate::{llvm, sim};
use einsmith_runtime::manifest::{Arg, Storage};
use einsmith_runtime::{Cpu, Device, Element, HostExpr, Kind, LaunchArg, Number, ResolvedLaunch, Stream};
use num_complex::Complex64;
use std::f64::consts::FRAC_PI_2;

/// Each target with a number of lanes.
fn machines() -> Vec<(&'static Target, u32)> {
    let vectors = Cpu::levels().into_iter().map(|level| (level, 8));
    let all = vectors.chain([("cpu", 1), ("sm_90a", 1)]);
    all.map(|(name, lanes)| (Target::named(name).unwrap(), lanes)).collect()
}

/// The values that `compute` gives for each input. Memory has a plane of 8 bytes an input for each part.
fn apply(
    (target, lanes): (&'static Target, u32),
    element: Element,
    inputs: &[Number],
    compute: impl Fn(Arithmetic, Val) -> Vec<Val>,
) -> Vec<Vec<Number>> {
    let count = inputs.len().next_multiple_of(lanes as usize);
    let b = Builder::new("test", HostExpr::Const(1), 1, target.wave);
    let buffer = Buffer::Global(b.param("memory", Arg::Pointer(Storage::Parameter(0))));
    let (arithmetic, mut outputs) = (Arithmetic::new(&b, target, lanes), Vec::new());
    b.repeat("i", [0, count as u32, lanes].map(|bound| b.int(bound)), |i| {
        let place = |plane: usize, bytes: u32| (i * bytes + (8 * plane * count) as i64).into_buffer(buffer);
        let (scalar, mask) = (memory_type(element), b.int(1).expr);
        let parts = b.reg("x", Type { scalar, lanes }, 2);
        for (plane, &to) in parts.iter().enumerate() {
            b.push(Stmt::Load {
                to: vec![to],
                from: place(plane, scalar.bytes()),
                align: scalar.bytes(),
                mask,
                apart: false,
            });
        }
        let x = arithmetic.from_memory(element, &parts.into_iter().map(Operand::from).collect::<Vec<_>>());
        for value in compute(arithmetic, x) {
            outputs.push(value.element);
            for (part, operand) in arithmetic.to_memory(value).into_iter().enumerate() {
                let align = value.element.real().bytes();
                b.push(Stmt::Store { values: vec![operand], to: place(2 * outputs.len() + part, align), align, mask });
            }
        }
    });
    let mut memory = vec![0; 16 * count * (1 + outputs.len())];
    let place = |plane: usize, element: Element, index: usize| {
        let start = 8 * plane * count + index * element.real().bytes() as usize;
        start..start + element.real().bytes() as usize
    };
    for (index, input) in inputs.iter().enumerate() {
        element.real().write(*input, &mut memory[place(0, element, index)]);
        element.real().write(Number::Float(input.imaginary()), &mut memory[place(1, element, index)]);
    }
    launch(target, b, &mut memory);
    let read = |(output, &element): (usize, &Element)| {
        let part = |part, index| element.real().read(&memory[place(2 * output + 2 + part, element, index)]);
        let whole = |index| match element.kind() {
            Kind::Complex => Number::Complex(part(0, index).real(), part(1, index).real()),
            _ => part(0, index),
        };
        (0..inputs.len()).map(whole).collect()
    };
    outputs.iter().enumerate().map(read).collect()
}

fn launch(target: &'static Target, builder: Builder, memory: &mut [u8]) {
    let kernel = builder.finish();
    verify(&kernel, target).unwrap();
    let (device, code): (Box<dyn Device>, _) = match target.backend {
        Backend::Host => {
            (Box::new(Cpu::new(Some(1)).unwrap()), llvm::emit(&kernel, target, llvm::Format::Object).unwrap())
        }
        _ => (Box::new(sim::Simulator::new(target)), sim::encode(&kernel)),
    };
    let address = device.allocate(memory.len()).unwrap();
    let args = vec![LaunchArg::Pointer(address, address..address + memory.len() as u64)];
    let launch = ResolvedLaunch { grid: 1, block: 1, cluster: 1, shared_bytes: 0, overlaps_previous: false, args };
    // SAFETY: the code is the compiler's, and it stays inside the allocation.
    unsafe {
        device.upload(address, memory).unwrap();
        device.prepare(&device.load(&code, "test").unwrap(), &launch).unwrap().launch(Stream::default()).unwrap();
        device.download(address, memory).unwrap();
    }
}

/// Special values, a sweep of the range where functions change, and random numbers of every size.
fn reals(element: Element) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let special = [0.0, 1.0, 0.5, 1.5, 2.5, 88.72, 88.73, 103.9, 709.78, 709.79, 745.0, f64::INFINITY, f64::NAN];
    let edges = [1, 2, 0x7f_ffff, 0x80_0000, 0x7f7f_ffff].map(|bits| f64::from(f32::from_bits(bits)));
    let mut sizes = [&special[..], &edges, &[5e-324, f64::MIN_POSITIVE, f64::MAX]].concat();
    for limit in [1.2, 6.0, 15.0, 40.0, 110.0, 760.0] {
        sizes.extend((0..800).map(|_| random.f64() * limit));
    }
    sizes.extend((0..800).map(|_| element.decode(random.u128(..)).real()));
    sizes.into_iter().flat_map(|size| [size, -size]).map(|x| element.round(Number::Float(x)).real()).collect()
}

/// The distance from `got` to `wanted` in units of the last place of `size`; infinite if only one is special.
fn ulps(element: Element, got: f64, wanted: f64, size: f64) -> f64 {
    let rounded = element.round(Number::Float(wanted)).real();
    if got == rounded || (got.is_nan() && wanted.is_nan()) {
        return 0.0;
    }
    let (fraction, least) = if element == Element::F32 { (23, -126) } else { (52, -1022) };
    let unit = libm::scalbn(1.0, libm::ilogb(size).clamp(least, 1 - least) - fraction);
    Some((got - wanted).abs() / unit).filter(|distance| !distance.is_nan()).unwrap_or(f64::INFINITY)
}

/// `x * Phi(x)`, with the rounding of `x / sqrt(2)` undone through the derivative.
fn gelu(x: f64) -> f64 {
    const ROOT_HALF_REST: f64 = -4.833646656726457e-17;
    let (x, root_half) = (x.clamp(-50.0, f64::INFINITY), std::f64::consts::FRAC_1_SQRT_2);
    let (t, small) = (-x * root_half, x.min(50.0));
    let lost = libm::fma(-small, root_half, small * root_half) - small * ROOT_HALF_REST;
    x * (0.5 * (libm::erfc(t) - lost * std::f64::consts::FRAC_2_SQRT_PI * libm::exp(-t * t)))
}

fn sigmoid(x: f64) -> f64 {
    libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()))
}

#[test]
fn real_functions_are_within_a_few_ulp() {
    type Case = (UnaryOp, fn(f64) -> f64, f64);
    let cases: [Case; 19] = [
        (UnaryOp::Exp, libm::exp, 2.5),
        (UnaryOp::Log, libm::log, 2.0),
        (UnaryOp::Log1p, libm::log1p, 3.0),
        (UnaryOp::Expm1, libm::expm1, 3.0),
        (UnaryOp::Sin, libm::sin, 3.0),
        (UnaryOp::Cos, libm::cos, 3.0),
        (UnaryOp::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }, 0.0),
        (UnaryOp::Erf, libm::erf, 2.5),
        (UnaryOp::Tanh, libm::tanh, 4.0),
        (UnaryOp::Sigmoid, sigmoid, 4.0),
        (
            UnaryOp::Silu,
            |x| if x < -40.0 { x.max(-1e4) * libm::exp(x / 2.0) * libm::exp(x / 2.0) } else { x * sigmoid(x) },
            5.0,
        ),
        (UnaryOp::Gelu, gelu, 8.0),
        (UnaryOp::Round, f64::round_ties_even, 0.0),
        (UnaryOp::Floor, f64::floor, 0.0),
        (UnaryOp::Power(5), |x| libm::pow(x, 5.0), 1.0),
        (UnaryOp::Power(101), |x| libm::pow(x, 101.0), 1.0),
        (UnaryOp::Power(-2), |x| libm::pow(x, -2.0), 2.0),
        (UnaryOp::Power(-3), |x| libm::pow(x, -3.0), 2.0),
        (UnaryOp::Power(-40), |x| libm::pow(x, -40.0), 2.0),
    ];
    for (scalar, element) in itertools::iproduct!(machines(), [Element::F32, Element::F64]) {
        let inputs = reals(element);
        let numbers: Vec<_> = inputs.iter().copied().map(Number::Float).collect();
        let outputs = apply(scalar, element, &numbers, |a, x| cases.iter().map(|case| a.unary(case.0, x)).collect());
        for ((op, reference, bound), outputs) in cases.iter().zip(outputs) {
            let error = |(&x, got): (&f64, Number)| {
                let wanted = reference(x);
                // libm's own subnormals are too coarse for the tail of `gelu`.
                let floor = if *op == UnaryOp::Gelu { 2e-307 } else { 0.0 };
                let sign = if *op == UnaryOp::Sign { wanted } else { x }.is_sign_negative();
                let lost_sign = x == 0.0 && wanted == 0.0 && got.real().is_sign_negative() != sign;
                (if lost_sign { f64::INFINITY } else { ulps(element, got.real(), wanted, wanted.abs().max(floor)) }, x)
            };
            let (worst, x) = inputs.iter().zip(outputs).map(error).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            assert!(worst <= *bound, "{op:?}({x:e}) in {element} on {} is off by {worst} ulp", scalar.0.name);
        }
    }
}

#[test]
fn coarse_gelu_is_within_a_tenth_of_the_last_place_of_16_bit_floats() {
    let inputs = reals(Element::F32);
    let numbers: Vec<_> = inputs.iter().copied().map(Number::Float).collect();
    for scalar in machines() {
        let outputs = apply(scalar, Element::F32, &numbers, |a, x| vec![a.unary(UnaryOp::CoarseGelu, x)]).remove(0);
        for (&x, got) in inputs.iter().zip(outputs) {
            let error = |least: f64| ulps(Element::F32, got.real(), gelu(x), gelu(x).abs().max(least));
            let (in_f16, in_bf16) = (error(0.5f64.powi(14)) / 8192.0, error(0.0) / 65536.0);
            assert!(in_f16.max(in_bf16) <= 0.1, "gelu({x:e}) on {} is {got}, not {:e}", scalar.0.name, gelu(x));
        }
    }
}

#[test]
fn complex_functions_are_within_a_few_ulp_of_their_size() {
    type Case = (UnaryOp, fn(Complex64) -> Complex64);
    fn log(z: Complex64) -> Complex64 {
        Complex64::new(z.norm().ln(), z.arg())
    }
    let cases: [Case; 6] = [
        (UnaryOp::Abs, |z| z.norm().into()),
        (UnaryOp::Exp, Complex64::exp),
        (UnaryOp::Log, log),
        (UnaryOp::Sqrt, Complex64::sqrt),
        (UnaryOp::Tanh, |z| z.sinh() / z.cosh()),
        (UnaryOp::Power(-2), |z| (z * z).inv()),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut part = |limit: f32| f64::from((2.0 * random.f32() - 1.0) * limit);
    let limits = [(3.0, 3.0), (40.0, 40.0), (1e-6, 1e-6), (5.0, 1e-9), (5.0, 1e12), (5.0, 1e15)];
    let inputs: Vec<_> = limits.repeat(200).into_iter().map(|(re, im)| Number::Complex(part(re), part(im))).collect();
    for (scalar, element) in itertools::iproduct!(machines(), [Element::C64, Element::C128]) {
        let outputs = apply(scalar, element, &inputs, |a, z| cases.iter().map(|case| a.unary(case.0, z)).collect());
        for ((op, reference), outputs) in cases.iter().zip(outputs) {
            for (z, got) in inputs.iter().zip(outputs) {
                let wanted = reference(Complex64::new(z.real(), z.imaginary()));
                // Near 1 the reference's own logarithm is only absolutely right.
                let size = wanted.norm().max(f64::from(*op == UnaryOp::Log));
                let parts = [(got.real(), wanted.re), (got.imaginary(), wanted.im)];
                let worst = parts.map(|(got, wanted)| ulps(element.real(), got, wanted, size));
                assert!(worst[0].max(worst[1]) <= 8.0, "{op:?}({z:?}) on {} is {got:?}, not {wanted}", scalar.0.name);
            }
        }
    }
}

#[test]
fn an_angle_of_any_size_has_its_sine_and_cosine() {
    let angles = reals(Element::F64);
    let inputs: Vec<_> = angles.iter().map(|&angle| Number::Complex(0.0, angle)).collect();
    for scalar in machines() {
        let outputs = apply(scalar, Element::C128, &inputs, |a, z| vec![a.unary(UnaryOp::Exp, z)]).remove(0);
        for (&angle, got) in angles.iter().zip(outputs) {
            let parts = [(got.real(), libm::cos(angle)), (got.imaginary(), libm::sin(angle))];
            let is_close = parts.iter().all(|&(got, wanted)| ulps(Element::F64, got, wanted, 0.5) <= 3.0);
            assert!(is_close, "exp({angle:e}j) on {} is {got}", scalar.0.name);
        }
    }
}

#[test]
fn angles_next_to_a_quarter_turn_keep_their_digits() {
    // Of all floats, these two are the nearest to a multiple of `pi / 2`.
    let nearest = [libm::scalbn(6381956970095103.0, 797), libm::scalbn(16367173.0, 72)];
    let multiples = (1..2000).chain((11..62).map(|bit| 1i64 << bit)).map(|count| count as f64 * FRAC_PI_2);
    let angles = Vec::from_iter(multiples.chain(nearest));
    for (scalar, element) in itertools::iproduct!(machines(), [Element::F32, Element::F64]) {
        let inputs = Vec::from_iter(angles.iter().map(|&angle| element.round(Number::Float(angle))));
        let outputs = apply(scalar, element, &inputs, |a, x| vec![a.unary(UnaryOp::Sin, x), a.unary(UnaryOp::Cos, x)]);
        for (position, angle) in inputs.iter().enumerate() {
            for (wanted, got) in [libm::sin(angle.real()), libm::cos(angle.real())].into_iter().zip(&outputs) {
                let error = ulps(element, got[position].real(), wanted, wanted);
                assert!(error <= 3.0, "{angle} in {element} on {} is off by {error} ulp", scalar.0.name);
            }
        }
    }
}

#[test]
fn pow_is_within_a_few_ulp_and_has_the_special_cases_of_c() {
    let special = [0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 1e-45, 5e-324, 16777215.0, 9007199254740991.0, 3e38, f64::MAX];
    let special = special.into_iter().chain([f64::INFINITY, f64::NAN]).flat_map(|size| [size, -size]);
    for (scalar, element) in itertools::iproduct!(machines(), [Element::F32, Element::F64]) {
        let (mut random, range) = (fastrand::Rng::with_seed(4), if element == Element::F32 { 105.0 } else { 750.0 });
        let mut pairs = Vec::from_iter(itertools::iproduct!(special.clone(), special.clone()));
        let near_one = (1..50).flat_map(|bit| [1.0 + 0.7f64.powi(bit), 1.0 - 0.5f64.powi(bit)]);
        for x in reals(element).into_iter().chain(near_one) {
            // The power lies anywhere in the range of the type.
            let y = (2.0 * random.f64() - 1.0) * range / x.abs().ln();
            pairs.push((x, if x < 0.0 { y.round() } else { y }));
        }
        let both = if element == Element::F32 { Element::C64 } else { Element::C128 };
        let inputs = Vec::from_iter(pairs.into_iter().map(|(x, y)| both.round(Number::Complex(x, y))));
        let outputs = apply(scalar, both, &inputs, |a, z| {
            vec![a.binary(BinaryOp::Pow, a.unary(UnaryOp::Real, z), a.unary(UnaryOp::Imag, z))]
        });
        for (pair, got) in inputs.iter().zip(&outputs[0]) {
            let (wanted, got) = (libm::pow(pair.real(), pair.imaginary()), got.real());
            let has_sign = wanted.is_nan() || wanted.is_sign_negative() == got.is_sign_negative();
            let is_close = has_sign && ulps(element, got, wanted, wanted) <= 3.0;
            assert!(is_close, "pow of {pair:?} in {element} on {} is {got:e}, not {wanted:e}", scalar.0.name);
        }
    }
}

#[test]
fn complex_quotients_hold_at_the_ends_of_the_range() {
    for (scalar, element) in itertools::iproduct!(machines(), [Element::C64, Element::C128]) {
        let (great, least) = (if element == Element::C64 { 3e38 } else { 1.7e308 }, element.decode(1).real());
        let inputs = [Number::Complex(great, great), Number::Complex(3.0 * least, least)];
        let outputs = apply(scalar, element, &inputs, |a, z| {
            vec![a.binary(BinaryOp::Div, z, a.unary(UnaryOp::Conj, z)), a.unary(UnaryOp::Power(-2), z)]
        });
        assert_eq!((outputs[0][0], outputs[1][0]), (Number::Complex(0.0, 1.0), Number::Complex(0.0, 0.0)));
        assert!((outputs[0][1].real() - 0.8).hypot(outputs[0][1].imaginary() - 0.6) < 2e-7, "{outputs:?}");
    }
}

#[test]
fn complex_functions_hold_at_the_ends_of_the_range() {
    let (big, inf, tiny) = (2f64.powi(1022), f64::INFINITY, 0.5f64.powi(1022) * 0.5f64.powi(50));
    let inputs = [(3.0 * big, 0.0), (-4.0, -0.0), (3.0 * tiny, 4.0 * tiny), (0.0, 0.0), (f64::NAN, inf), (big, big)];
    let inputs = inputs.map(|(re, im)| Number::Complex(re, im));
    for scalar in machines() {
        let outputs = apply(scalar, Element::C128, &inputs, |a, z| {
            let functions = [UnaryOp::Abs, UnaryOp::Sqrt, UnaryOp::Log, UnaryOp::Exp].map(|op| a.unary(op, z));
            [&functions[..], &[a.binary(BinaryOp::Div, z, z)]].concat()
        });
        let [abs, sqrt, log, exp, one] = &outputs[..] else { unreachable!() };
        assert_eq!(abs[..5], [3.0 * big, 4.0, 5.0 * tiny, 0.0, inf].map(Number::Float));
        let root = 0.5f64.powi(536);
        let roots = [(0.0, -2.0), (2.0 * root, root), (0.0, 0.0), (inf, inf)];
        assert_eq!(sqrt[1..5], roots.map(|(re, im)| Number::Complex(re, im)));
        assert_eq!((log[1].imaginary(), log[3]), (-std::f64::consts::PI, Number::Complex(-inf, 0.0)));
        assert_eq!((exp[0], exp[3]), (Number::Complex(inf, 0.0), Number::Complex(1.0, 0.0)));
        assert_eq!([one[0], one[1], one[5]], [Number::Complex(1.0, 0.0); 3]);
    }
}

/// Every value of a narrow type; of a wide one, random bits and the neighbours of the narrow floats' ties.
fn samples(element: Element) -> Vec<Number> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut numbers: Vec<_> = match element.bytes() {
        1 => (0..256).map(|bits| element.decode(bits)).collect(),
        _ => (0..1000).map(|_| element.decode(random.u128(..) >> random.u32(..128))).collect(),
    };
    for _ in 0..2000 * usize::from(element.bytes() > 1) {
        let (tie, sign) = (i128::from(random.u32(..) >> random.u32(18..29) | 1), [1, -1][random.usize(..2)]);
        let nudge = random.i32(-1..=1);
        numbers.push(match element.kind() {
            Kind::Integer => Number::Integer(sign * ((tie << random.u32(..52)) + i128::from(nudge))),
            _ => {
                Number::Float(libm::scalbn((sign * tie) as f64, random.i32(-40..20)) * (1.0 + f64::from(nudge) * 2e-15))
            }
        });
    }
    numbers.extend([0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 65520.0, 1e300].map(Number::Float));
    numbers.into_iter().map(|number| element.round(number)).collect()
}

#[test]
fn every_cast_agrees_with_the_host() {
    for (scalar, from) in itertools::iproduct!(machines(), Element::UNPACKED) {
        let inputs = samples(from);
        let outputs = apply(scalar, from, &inputs, |a, x| Element::UNPACKED.map(|to| a.cast(x, to)).to_vec());
        for (to, outputs) in Element::UNPACKED.into_iter().zip(outputs) {
            for (input, got) in inputs.iter().zip(outputs) {
                let wanted = to.round(*input);
                let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
                let agrees = match wanted {
                    Number::Integer(_) => got == wanted,
                    _ => same(got.real(), wanted.real()) && same(got.imaginary(), wanted.imaginary()),
                };
                assert!(agrees, "{to}({input:?} as {from}) on {} is {got:?}, not {wanted:?}", scalar.0.name);
            }
        }
    }
}
