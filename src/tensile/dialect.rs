//! Tells Tensile's files from those of TensileLite, its fork inside hipBLASLt.
//!
//! The two look alike, but TensileLite numbers the types differently, and adds to the problem. Of its files, only the
//! plain products are run.

use super::data_type::DataType;
use super::error::{Read, ReadError};
use super::node::{Node, Value};
use super::parameters::LITE_PARAMETERS;
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::HashSet;

/// Keys of TensileLite's problem type that change the problem when they are on.
const FEATURES: &str = "Activation B2BGemm Gradient GroupedGemm MXBlockA MXBlockB OutputAmaxD Sparse SparseA
    SwizzleTensorA SwizzleTensorB UseBias UseE UseGateResidual UseScaleAB UseScaleAlphaVec UseScaleCD";
/// Those that give an operand a type of its own.
const OPERAND_TYPES: &str = "DataTypeA DataTypeB MacDataTypeA MacDataTypeB";
/// Those that only qualify a feature, or concern how a kernel is passed its arguments.
const DETAILS: &str = "ActivationComputeDataType ActivationFused ActivationGuard ActivationHPA ActivationNoGuard
    ActivationType BetaOnlyUseBias BiasDataTypeList BiasSrc BiasTypeList DataTypeAmaxD DataTypeE DataTypeMetadata
    IndexAssignmentsMetadata IndexUnrollM MirrorDimsMetadata SetConstStrideBias SupportUserArgs";
/// Its keys outside problem types and solutions.
const OTHER_KEYS: &str = "ActivationArgs BiasTypeArgs DataInitTypeBias DataInitTypeE DataInitTypeScaleA
    DataInitTypeScaleAlphaVec DataInitTypeScaleB DataInitTypeScaleC DataInitTypeScaleD ICacheFlush UseUserArgs";
/// The names that its later versions give to the FNUZ formats.
const FNUZ_NAMES: [&str; 4] = ["F8N", "B8N", "F8B8N", "B8F8N"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Tensile,
    Lite,
}

fn lite_problem_keys() -> impl Iterator<Item = &'static str> {
    [FEATURES, OPERAND_TYPES, DETAILS].into_iter().flat_map(str::split_whitespace)
}

impl Dialect {
    /// TensileLite if the file anywhere has a key, or the name of a type, that only TensileLite has.
    pub fn of(root: &Node) -> Dialect {
        let others = [LITE_PARAMETERS, OTHER_KEYS].into_iter().flat_map(str::split_whitespace);
        let (marks, mut pending) = (HashSet::<_>::from_iter(lite_problem_keys().chain(others)), vec![root]);
        let is_fnuz = |value: &Node| FNUZ_NAMES.iter().any(|name| value.is(name));
        while let Some(node) = pending.pop() {
            match &node.value {
                Value::Scalar(..) => {}
                Value::List(items) => pending.extend(items.iter()),
                Value::Map(entries) => {
                    for (key, value) in entries.iter() {
                        if key
                            .text()
                            .is_ok_and(|key| marks.contains(key) || key.ends_with("DataType") && is_fnuz(value))
                        {
                            return Dialect::Lite;
                        }
                        pending.push(value);
                    }
                }
            }
        }
        Dialect::Tensile
    }

    /// The keys that the dialect adds to a problem type.
    pub fn problem_keys(self) -> impl Iterator<Item = &'static str> {
        lite_problem_keys().filter(move |_| self == Dialect::Lite)
    }

    /// `error`, saying that the file is TensileLite's if it is.
    pub fn name_in(self, error: ReadError) -> ReadError {
        if self == Dialect::Lite { ReadError::Lite(error.into()) } else { error }
    }

    /// The type that a letter, a name or a number stands for.
    pub fn data_type(self, node: &Node) -> Read<DataType> {
        // TensileLite has `I64` where Tensile has `X`, and the later types one further on.
        let inserted = DataType::XFLOAT.number() as i64;
        let found = match (self, node.integer()) {
            (Dialect::Tensile, Ok(number)) => DataType::numbered(number),
            (Dialect::Lite, Ok(number)) if number == inserted => None,
            (Dialect::Lite, Ok(number)) => DataType::numbered(number - i64::from(number > inserted)),
            (_, Err(_)) => {
                let fnuz = FNUZ_NAMES.iter().find(|name| node.is(name));
                DataType::named(fnuz.map_or(node.text(), |name| Ok(name.trim_end_matches('N')))?)
            }
        };
        found.ok_or_else(|| node.unknown("a data type that einsmith reads", DataType::spellings()))
    }

    /// Why the dialect's own part of a problem type cannot run. `architecture` is that of a logic file.
    pub fn refusal(self, problem: &Node, architecture: Option<&str>) -> Option<ReadError> {
        if self == Dialect::Tensile {
            return None;
        }
        let type_of = |key| Some((problem.get(key)?, self.data_type(problem.get(key)?).ok()));
        let data = type_of("DataType")?.1;
        let features = FEATURES.split_whitespace().filter(|key| problem.get(key).is_some_and(Node::is_on));
        let activation = problem.get("ActivationType").filter(|kind| !kind.is("none")).map(|_| "ActivationType");
        let conversions = OPERAND_TYPES.split_whitespace().filter(|key| type_of(key).is_some_and(|own| own.1 != data));
        let asked = features.chain(activation.filter(|_| problem.get("Activation").is_none())).chain(conversions);
        if let asked @ [first, ..] = &asked.collect_vec()[..] {
            return Some(problem.get(first)?.unsupported(format!("a problem with `{}`", asked.iter().join("`, `"))));
        }
        ["DataType", "DestDataType"].into_iter().find_map(|key| {
            let (node, element) = type_of(key).and_then(|(node, found)| Some((node, found?.element())))?;
            let is_fnuz = FNUZ_NAMES.iter().any(|name| node.is(name))
                || architecture.is_some_and(|name| name.starts_with("gfx94"));
            if element.kind() == Kind::Float && element.bytes() == 1 && !is_fnuz {
                let reason = "this 8-bit float is FNUZ or OCP, depending on the version and the card";
                return Some(node.invalid(format!("{reason}; for FNUZ, write one of {}", FNUZ_NAMES.join(", "))));
            }
            (key == "DestDataType" && element == Element::I8).then(|| node.unsupported("an `I8` result"))
        })
    }
}
