//! Einsum strings, against NumPy itself.

use super::{Literal, devices, program, same};
use crate::sandbox::texts;
use crate::support::{Case, in_parallel};
use einsmith_compiler::program::{Einsum, EinsumOperand, SourceError};
use einsmith_compiler::reference::{Coverage, evaluate};
use einsmith_runtime::{Element, Number};
use itertools::Itertools;
use serde::Deserialize;
use std::process::Command;
use std::sync::LazyLock;

#[derive(Deserialize)]
struct Call {
    subscripts: String,
    operands: Vec<Array>,
    /// None if NumPy refuses the call.
    result: Option<Array>,
}

#[derive(Deserialize)]
struct Array {
    element: Element,
    shape: Vec<i64>,
    values: Vec<[f64; 2]>,
}

impl Array {
    fn numbers(&self) -> Vec<Number> {
        self.values.iter().map(|&[re, im]| self.element.round(Number::Complex(re, im))).collect()
    }

    fn holds(&self, values: &[Number]) -> bool {
        let parts = |value: &Number| Number::Complex(value.real(), value.imaginary());
        values.len() == self.values.len() && values.iter().zip(self.numbers()).all(|(a, b)| same(parts(a), b))
    }
}

impl Call {
    fn source(&self) -> Result<String, SourceError> {
        let operand = |array: &Array| EinsumOperand { element: array.element, shape: Some(array.shape.clone()) };
        Ok(Einsum::parse(&self.subscripts)?.write(&self.operands.iter().map(operand).collect_vec(), None)?.text)
    }

    fn named_operands(&self) -> impl Iterator<Item = (String, &Array)> {
        (0..).map(Einsum::parameter_name).zip(&self.operands)
    }

    fn describe(&self) -> String {
        let operands = self.operands.iter().map(|array| format!("{}{:?}", array.element, array.shape));
        format!("`{}` of {}", self.subscripts, operands.format(", "))
    }
}

/// Random calls, of which NumPy accepts 500.
static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
    let script = Command::new("python3").args(["tests/language/einsum_cases.py", "500"]).output();
    texts(script.unwrap(), 0, "einsum_cases.py").0.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
});

#[test]
fn five_hundred_strings_mean_what_they_do_to_numpy() {
    assert!(CALLS.len() > 550, "too few are refused");
    for call in &*CALLS {
        let (source, described) = (call.source(), call.describe());
        assert_eq!(source.is_ok(), call.result.is_some(), "{described}: {source:?}");
        let (Ok(source), Some(result)) = (source, &call.result) else { continue };
        let program = program(&source);
        let (signature, mut problem) = (program.signature(), program.signature().problem());
        call.named_operands().for_each(|(name, array)| _ = problem.shape(&name, &array.shape).unwrap());
        let problem = problem.build().unwrap();
        let shape = problem.shape(signature, signature.result_position());
        assert_eq!((signature.result().element, &shape), (result.element, &result.shape), "{described}");
        let inputs = call.operands.iter().map(Array::numbers).collect_vec();
        let expected = evaluate(&program, &problem, &|input, offset| inputs[input][offset as usize], Coverage::All)
            .unwrap()
            .remove(0);
        assert!(result.holds(&expected.elements().map(|(_, value, _)| value).collect_vec()), "{described}");
    }
}

#[test]
fn five_hundred_kernels_agree_with_numpy() {
    let devices = devices();
    let jobs = CALLS.iter().filter(|call| call.result.is_some()).cartesian_product(&devices).collect_vec();
    let faults = in_parallel(&jobs, |(call, device)| {
        let with = |case: Case, (name, array): (String, &Array)| case.tensor(&name, &array.shape, &array.numbers());
        let fault = match call.named_operands().fold(Case::new(call.source().unwrap()), with).run(device) {
            Ok(outcome) if call.result.as_ref()?.holds(&outcome.values) => return None,
            Ok(outcome) => format!("{:?}", outcome.values),
            Err(fault) => fault,
        };
        Some(format!("{} on {}: {fault}", call.describe(), device.name))
    });
    let faults = faults.into_iter().flatten().collect_vec();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn temporaries_have_the_type_of_the_result() {
    let operands = [(); 3].map(|()| EinsumOperand { element: Element::BF16, shape: None });
    let program = program(&Einsum::parse("ij,jk,kl").unwrap().write(&operands, None).unwrap().text);
    let mut problem = program.signature().problem();
    ["i", "j", "k", "l"].iter().for_each(|extent| _ = problem.size(extent, 64).unwrap());
    let temporaries = einsmith_compiler::contraction::split(&program, &problem.build().unwrap()).temporaries;
    assert_eq!(temporaries.iter().map(|tensor| tensor.element).collect_vec(), [Element::BF16]);
}
