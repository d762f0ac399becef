//! A matrix instruction's row of the target's table, in the form in which the simulator executes it.

use crate::layout::Dim;
use crate::target::{Fragment, MmaAtom};
use einsmith_runtime::Element;
use itertools::Itertools;

/// An atom's layouts, enumerated.
pub struct AtomTables {
    pub factors: [FactorTable; 2],
    /// The row and column of each accumulator of each thread.
    pub acc: Vec<[usize; 2]>,
}

/// One operand's layout, enumerated.
pub struct FactorTable {
    pub element: Element,
    pub rows: usize,
    pub depth: usize,
    /// The bits of an element that count.
    significant: u64,
    /// Values of less size than this count as 0.
    least: f64,
    /// The row and the place along the reduction of each element of each thread.
    pub places: Vec<[usize; 2]>,
    /// For a type of one byte, every value.
    values: Vec<f64>,
}

impl AtomTables {
    pub fn new(atom: &MmaAtom) -> AtomTables {
        let places = |fragment: &Fragment, sides: [Dim; 2]| {
            let holders = (0..atom.threads).cartesian_product(0..fragment.layout.size(Dim::Reg));
            let inputs = holders.map(|(thread, reg)| [(Dim::Thread, thread), (Dim::Reg, reg)]);
            inputs.map(|inputs| sides.map(|side| fragment.layout.apply(&inputs, side) as usize)).collect()
        };
        let [m, n, k] = atom.shape.map(|side| side as usize);
        let factors = [(&atom.a, Dim::M, m), (&atom.b, Dim::N, n)].map(|(fragment, side, rows)| {
            let element = fragment.element;
            let value = |byte: u8| element.decode(byte.into()).real();
            FactorTable {
                element,
                rows,
                depth: k,
                significant: u64::MAX >> (64 - 8 * element.bytes()) & if atom.tf32 { !0x1fff } else { u64::MAX },
                least: match element {
                    Element::F16 if atom.flushes => half::f16::MIN_POSITIVE.to_f64(),
                    _ if atom.flushes => f32::MIN_POSITIVE.into(),
                    _ => 0.0,
                },
                places: places(fragment, [side, Dim::K]),
                values: if element.bytes() == 1 { (0..=u8::MAX).map(value).collect() } else { Vec::new() },
            }
        });
        AtomTables { factors, acc: places(&atom.acc, [Dim::M, Dim::N]) }
    }
}

impl FactorTable {
    pub fn decode(&self, bits: u64) -> f64 {
        let bits = bits & self.significant;
        let value = match self.element {
            Element::F64 => f64::from_bits(bits),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::BF16 => f32::from_bits((bits as u32) << 16).into(),
            Element::F16 => half::f16::from_bits(bits as u16).to_f64(),
            _ => self.values[bits as usize],
        };
        if value.abs() < self.least { 0.0 } else { value }
    }
}
