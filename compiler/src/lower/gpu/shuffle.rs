//! Moves values of any type between the threads of a sub-group, which exchange only 32-bit words.

use crate::kernel::{Builder, Int, Op, Operand, ScalarType, Stmt};
use crate::lower::arithmetic::{Arithmetic, Val, memory_type};

/// The record `fields` of the thread numbered `lane` in this thread's sub-group. Narrow fields share words.
pub fn shuffle(b: &Builder, math: Arithmetic, fields: &[Val], lane: Int) -> Vec<Val> {
    let parts: Vec<Operand> = fields.iter().flat_map(|field| math.to_memory(*field)).collect();
    let mut moved = parts.clone();
    let exchange = |value: Operand| {
        let to = b.reg("", ScalarType::I32, 1)[0];
        b.push(Stmt::Shuffle { to, value, lane: lane.expr });
        Operand::from(to)
    };
    let reinterpret = |value: Operand, scalar: ScalarType| {
        if b.type_of(value).scalar == scalar { value } else { b.compute(Op::Bitcast, scalar, &[value]) }
    };
    for bytes in [1, 2, 4, 8] {
        let integer = ScalarType::integer(bytes);
        let alike: Vec<usize> = (0..parts.len()).filter(|&part| b.type_of(parts[part]).bytes() == bytes).collect();
        for together in alike.chunks((4 / bytes).max(1) as usize) {
            let bits: Vec<_> = together.iter().map(|&part| reinterpret(parts[part], integer)).collect();
            let received = match bytes {
                4 => vec![exchange(bits[0])],
                8 => {
                    let halves = [0, 1].map(|half| exchange(b.compute(Op::Extract(half), ScalarType::I32, &bits)));
                    vec![b.compute(Op::Pack, ScalarType::I64, &halves)]
                }
                _ => {
                    let filled: Vec<_> = bits.iter().copied().cycle().take(4 / bytes as usize).collect();
                    let word = exchange(b.compute(Op::Pack, ScalarType::I32, &filled));
                    (0..together.len() as u32).map(|place| b.compute(Op::Extract(place), integer, &[word])).collect()
                }
            };
            for (&part, bits) in together.iter().zip(received) {
                moved[part] = reinterpret(bits, b.type_of(parts[part]).scalar);
            }
        }
    }
    let mut moved = moved.into_iter();
    let field = |field: &Val| {
        let count = field.element.bytes() / memory_type(field.element).bytes();
        math.from_memory(field.element, &moved.by_ref().take(count as usize).collect::<Vec<_>>())
    };
    fields.iter().map(field).collect()
}
