//! What would make a program faster. Each change that the user could make is planned, and kept if its estimate is lower.

use super::{CompileRequest, ProgramPlan, plan};
use crate::expression::Precision;
use crate::facts::Facts;
use crate::program::{NamedProblem, Program};
use crate::schedule::Schedules;
use crate::units;
use einsmith_runtime::{Element, Kind, Order};
use itertools::Itertools;
use serde::Serialize;

/// A change must bring the estimate down to this share, since the cost model is not exact.
const WORTHWHILE: f64 = 0.95;
/// No change is tried on a program that takes less, or that has more statements and so is slow to plan.
const LEAST_SECONDS: f64 = 10e-6;
const MOST_STATEMENTS: usize = 64;
/// A kernel that takes less of the time is not worth a loss of precision.
const NOTABLE: f64 = 0.05;
/// Rows of a multiple of this many bytes are aligned for every load. Short ones are not padded to it.
const ALIGNED: i64 = 16;
const SHORTEST_PADDED: i64 = 32;

/// Something that would make a call faster.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// What to change, and what it costs.
    pub change: String,
    /// The cost model's time with the change, if it can tell.
    pub estimate_seconds: Option<f64>,
}

/// What would beat `chosen`, which is a plan for `request`, with the fastest first.
pub fn advise(request: &CompileRequest, chosen: &ProgramPlan) -> Vec<Advice> {
    if chosen.estimate() < LEAST_SECONDS || chosen.unfused.len() > MOST_STATEMENTS {
        return Vec::new();
    }
    let (signature, mut tried) = (request.program.signature(), Vec::new());
    let mut attempt = |change: String, request: CompileRequest| {
        tried.extend(plan(&request).map(|plan| (plan.estimate(), change)));
    };
    for (precision, change) in precisions(request.program, chosen) {
        attempt(
            change,
            CompileRequest { program: &Program { precision, ..request.program.clone() }, ..request.clone() },
        );
    }
    for (named, change) in layouts(request) {
        let Ok(problem) = &named.problem(signature) else { continue };
        attempt(change, CompileRequest { problem, facts: Facts::of(signature, problem, &[]), ..request.clone() });
    }
    if !request.schedules.to_string().is_empty() {
        let change = "leave the schedule to the compiler".to_owned();
        attempt(change, CompileRequest { schedules: &Schedules::default(), ..request.clone() });
    }
    if request.cap.is_some_and(|cap| chosen.uncapped_bytes > cap.bytes()) {
        let change = format!("allow {} of workspace", units::bytes(chosen.uncapped_bytes as f64));
        attempt(change, CompileRequest { cap: None, ..request.clone() });
    }
    tried.retain(|(seconds, _)| *seconds <= WORTHWHILE * chosen.estimate());
    tried.sort_by(|a, b| a.0.total_cmp(&b.0));
    tried.into_iter().map(|(seconds, change)| Advice { change, estimate_seconds: Some(seconds) }).collect()
}

/// The program's precision with each further word that bears on the types of its notable sums.
fn precisions(program: &Program, plan: &ProgramPlan) -> Vec<(Precision, String)> {
    let seconds = |unit: usize| {
        let position = plan.launches.position(unit);
        plan.launches.seconds(position, plan.launches.plans[position].estimate())
    };
    let units = plan.division.units.iter().enumerate().filter(|&(unit, _)| seconds(unit) >= NOTABLE * plan.estimate());
    let sums = units.map(|(_, unit)| &unit.fused.contraction).filter(|kernel| kernel.reduces());
    let matrices = sums.flat_map(|kernel| kernel.reads()).filter(|read| read.subscripts.len() > 1);
    let types = matrices.map(|read| read.tensor.element).unique().collect_vec();
    let is_single = |element: &Element| element.real() == Element::F32 && !plan.setting.target.mma.is_empty();
    let is_short =
        |element: &Element| element.kind() == Kind::Float && (element.bits() == 8 || *element == Element::F16);
    let words = [
        ("tf32", types.iter().any(is_single), "rounds the factors of f32 products to 10 bits"),
        ("split", types.iter().any(is_single), "takes an f32 product as several in bf16, with about the same error"),
        ("three", types.iter().any(|it| it.kind() == Kind::Complex), "takes a complex product as three real ones"),
        ("fast", types.iter().any(is_short), "allows the short sums and the flushed subnormals of the hardware"),
    ];
    let with = |(word, is_relevant, effect): (&str, bool, &str)| {
        let mut precision = program.precision;
        let was_said = std::mem::replace(precision.of(word)?, true);
        (is_relevant && !was_said).then(|| (precision, format!("add `precision {word}`, which {effect}")))
    };
    words.into_iter().filter_map(with).collect()
}

/// The request's problem with dense tensors, and with aligned rows.
fn layouts(request: &CompileRequest) -> Vec<(NamedProblem, String)> {
    let (signature, mut layouts) = (request.program.signature(), Vec::new());
    let mut named = NamedProblem::of(signature, request.problem);
    let strided = std::mem::take(&mut named.strides).into_keys().map(|name| format!("`{name}`")).join(", ");
    layouts.extend((!strided.is_empty()).then(|| (named.clone(), format!("keep {strided} contiguous"))));
    let mut padded = Vec::new();
    for (position, parameter) in signature.parameters.iter().enumerate().filter(|_| strided.is_empty()) {
        let mut shape = request.problem.stored_shape(signature, position);
        let (rank, multiple) = (shape.len(), (ALIGNED / i64::from(parameter.element.bytes())).max(1));
        let row = if parameter.order == Order::RowMajor { shape.last_mut() } else { shape.first_mut() };
        let Some(row) = row.filter(|row| rank > 1 && **row > SHORTEST_PADDED && **row % multiple != 0) else {
            continue;
        };
        let old = std::mem::replace(row, *row / multiple * multiple + multiple);
        padded.push(format!("`{}` from {old} to {row}", parameter.name));
        named.strides.insert(parameter.name.clone(), parameter.order.strides(&shape));
    }
    let change = format!("align the rows by padding their stride, and pass a view: {}", padded.join(", "));
    layouts.extend((!padded.is_empty()).then_some((named, change)));
    layouts
}
