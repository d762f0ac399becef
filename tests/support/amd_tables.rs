//! AMD's matrix instructions as AMD describes them. Nothing here reads the compiler's tables.

use einsmith_runtime::Element;
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::OnceLock;

/// For each row and column of a matrix, every `[lane, slot]` that holds the element.
pub type Holders = Vec<Vec<Vec<[usize; 2]>>>;

/// `d[m, n] = a[m, k] * b[k, n] + c[m, n]`, with `c` held as `d` is.
pub struct Instruction {
    pub a: Holders,
    pub b: Holders,
    pub d: Holders,
    /// The cycles for which it occupies a SIMD, where AMD's tables say.
    pub cycles: Option<u32>,
}

/// The output of AMD's Matrix Instruction Calculator.
#[derive(Deserialize)]
pub struct Tables {
    instructions: Vec<Row>,
    layouts: HashMap<String, Holders>,
}

#[derive(Deserialize)]
struct Row {
    target: String,
    intrinsic: String,
    cycles: u32,
    a: String,
    b: String,
    d: String,
}

impl Tables {
    /// The tables under `EINSMITH_SHARED`. Without them, the running test is skipped.
    pub fn find() -> Option<&'static Tables> {
        static TABLES: OnceLock<Tables> = OnceLock::new();
        let path = super::outside("hardware/amd_fragment_layouts.json")?;
        Some(TABLES.get_or_init(|| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()))
    }

    /// The target and the intrinsic of each row.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &str)> {
        self.instructions.iter().map(|row| (row.target.as_str(), row.intrinsic.as_str()))
    }

    /// The instruction behind an intrinsic. The tables have no gfx950, which gets the pattern of its predecessors.
    pub fn instruction(&self, target: &str, intrinsic: &str) -> Instruction {
        if target == "gfx950" {
            return by_formula(intrinsic);
        }
        let row = self.instructions.iter().find(|row| row.target == target && row.intrinsic == intrinsic);
        let row = row.unwrap_or_else(|| panic!("{target} has no {intrinsic}"));
        let [a, b, d] = [&row.a, &row.b, &row.d].map(|name| self.layouts[name].clone());
        Instruction { a, b, d, cycles: Some(row.cycles) }
    }
}

/// The layouts that all of MFMA follows.
pub fn by_formula(intrinsic: &str) -> Instruction {
    let shape = regex_lite::Regex::new(r"\.(\d+)x\d+x(\d+)").unwrap().captures(intrinsic).unwrap();
    let [side, depth] = [1, 2].map(|at| shape[at].parse::<usize>().unwrap());
    let holders = |[rows, columns]: [usize; 2], place: &dyn Fn(usize, usize) -> [usize; 2]| {
        let mut holders = vec![vec![Vec::new(); columns]; rows];
        for (lane, slot) in itertools::iproduct!(0..64, 0..rows * columns / 64) {
            let [row, column] = place(lane, slot);
            holders[row][column].push([lane, slot]);
        }
        holders
    };
    let k = |lane, slot| side * depth / 64 * (lane / side) + slot;
    let row = |lane, slot| match side {
        16 if intrinsic.contains("f64") => 4 * slot + lane / 16,
        16 => 4 * (lane / 16) + slot,
        _ => 8 * (slot / 4) + 4 * (lane / 32) + slot % 4,
    };
    Instruction {
        a: holders([side, depth], &|lane, slot| [lane % side, k(lane, slot)]),
        b: holders([depth, side], &|lane, slot| [k(lane, slot), lane % side]),
        d: holders([side, side], &|lane, slot| [row(lane, slot), lane % side]),
        cycles: None,
    }
}

/// The types of `a` and `b`, from an intrinsic's name and the low byte of each of its arguments.
pub fn input_types(target: &str, intrinsic: &str, argument: impl Fn(usize) -> u8) -> [Element; 2] {
    use Element::*;
    let [e4m3, e5m2] = if target == "gfx942" { [F8E4M3Fnuz, F8E5M2Fnuz] } else { [F8E4M3, F8E5M2] };
    let types = regex_lite::Regex::new(r"x\d+x\d+\.?([a-z]\w*)(?:\.(\w+))?").unwrap().captures(intrinsic).unwrap();
    match &types[1] {
        "fp8" | "bf8" => [1, 2].map(|at| if &types[at] == "fp8" { e4m3 } else { e5m2 }),
        "f8f6f4" => {
            assert_eq!([6, 8].map(&argument), [127; 2], "the scales are not 1");
            [3, 4].map(|at| [e4m3, e5m2][usize::from(argument(at))])
        }
        "iu8" => [0, 2].map(|at| if argument(at) & 1 == 1 { I8 } else { U8 }),
        "xf32" => [F32; 2],
        name => [Element::from_name(name).unwrap(); 2],
    }
}
