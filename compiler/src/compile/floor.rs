//! The time below which no schedule can go.

use super::CompileRequest;
use crate::contraction::{Contraction, split};
use crate::expression::Subscript;
use crate::plan::{classify, cpu};
use crate::ragged;
use crate::search::cost::peak_rate;
use crate::setting::Setting;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{HostExpr, Kind, Parameter, Problem, Signature};
use itertools::Itertools;
use std::sync::Arc;

/// The least work of a call, and its time on a typical product of the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Floor {
    /// Each argument and the result, once.
    pub bytes: f64,
    /// Two for each term of a reduction, and eight for a complex one. Tiles that a mask leaves out do not count.
    pub operations: f64,
    /// The time of the operations at the peak rate.
    pub arithmetic_seconds: f64,
    /// The longer of that and the time that memory needs.
    pub seconds: f64,
}

impl Floor {
    /// The floor of the unfused `contractions`, given the `share` of the terms that is taken of each in a chain.
    pub(super) fn of(setting: &Setting, contractions: &[Contraction], share: impl Fn(usize) -> Option<f64>) -> Floor {
        let speeds = setting.target.speeds;
        let arguments = contractions.iter().enumerate().flat_map(|(position, contraction)| {
            let (accesses, taken) = (contraction.reads().chain(contraction.writes()), share(position).unwrap_or(1.0));
            accesses.map(move |access| {
                let share = if access.subscripts.iter().any(Subscript::looks_up) { taken } else { 1.0 };
                (access.tensor.storage, share * setting.reached(access, &contraction.indices))
            })
        });
        let arguments = arguments.filter(|(storage, _)| !matches!(storage, Storage::Workspace(_)));
        let bytes = arguments.sorted_by(|a, b| b.1.total_cmp(&a.1)).unique_by(|it| it.0).map(|it| it.1).sum::<f64>();
        let (mut operations, mut cycles) = (0.0, 0.0);
        for (position, contraction) in contractions.iter().enumerate().filter(|(_, contraction)| contraction.reduces())
        {
            let (setting, contraction) = &match share(position) {
                Some(_) => (setting.clone(), contraction.clone()),
                None => ragged::typical(setting, contraction),
            };
            let nest = classify(setting, contraction).expect("one reduction is one product");
            let terms = share(position).unwrap_or(1.0)
                * contraction.indices.iter().map(|index| setting.typical(&index.extent) as f64).product::<f64>();
            operations += terms * if nest.product().accumulator().kind() == Kind::Complex { 8.0 } else { 2.0 };
            cycles += terms / peak_rate(&nest).max(cpu::peak_rate(&nest)) / f64::from(setting.units);
        }
        let arithmetic_seconds = cycles / speeds.clock;
        Floor { bytes, operations, arithmetic_seconds, seconds: (bytes / speeds.bandwidth).max(arithmetic_seconds) }
    }
}

/// What the calls of a program take, in a form that is quick to evaluate for each new shape.
pub struct Work {
    /// The extents of each statement's indices, and the least seconds for one of its terms.
    statements: Vec<(Vec<HostExpr>, f64)>,
    signature: Arc<Signature>,
    bandwidth: f64,
}

impl Work {
    /// That of the request's program, with its products in the order that suits the request's problem.
    pub fn of(request: &CompileRequest) -> Work {
        let (setting, speeds) = (request.setting(), request.target.speeds);
        let statement = |contraction: &Contraction| {
            let nest = classify(&setting, contraction).expect("one reduction is one product");
            let cycles = if contraction.reduces() { 1.0 / peak_rate(&nest) } else { 0.0 };
            let extents = contraction.indices.iter().map(|index| index.extent.clone()).collect();
            (extents, cycles / f64::from(setting.units) / speeds.clock)
        };
        let statements = split(request.program, request.problem).contractions.iter().map(statement).collect();
        let bandwidth = speeds.bandwidth * (f64::from(setting.units) / f64::from(speeds.units)).min(1.0);
        Work { statements, signature: setting.signature, bandwidth }
    }

    /// How many statements it has.
    pub fn statements(&self) -> usize {
        self.statements.len()
    }

    /// The terms of all statements together.
    pub fn terms(&self, problem: &Problem) -> f64 {
        self.statements.iter().map(|(extents, _)| volume(extents, problem)).sum()
    }

    /// About the floor's seconds.
    pub fn seconds(&self, problem: &Problem) -> f64 {
        let size = |tensor: &Parameter| {
            let extents = tensor.shape.iter().flatten().map(|&extent| problem.extents[extent] as f64);
            extents.product::<f64>() * f64::from(tensor.element.bits()) / 8.0
        };
        let arithmetic: f64 = self.statements.iter().map(|(extents, each)| volume(extents, problem) * each).sum();
        arithmetic.max(self.signature.parameters.iter().map(size).sum::<f64>() / self.bandwidth)
    }
}

fn volume(extents: &[HostExpr], problem: &Problem) -> f64 {
    extents.iter().map(|extent| extent.evaluate(problem, 0).unwrap_or(0).max(0) as f64).product()
}
