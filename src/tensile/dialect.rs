//! Tells Tensile's files from those of TensileLite, its fork inside hipBLASLt, and reads the types of each.
//!
//! The two look alike, but TensileLite numbers the types differently, and adds to the problem.

use super::data_type::DataType;
use super::error::{Note, Read, ReadError};
use super::node::{Node, Value};
use super::parameters::LITE_PARAMETERS;
use std::collections::HashSet;

/// Keys of TensileLite's problem type that einsmith obeys.
const ADDITIONS: &str = "Activation ActivationType BiasDataTypeList BiasSrc DataTypeA DataTypeAmaxD DataTypeB DataTypeE
    Gradient GroupedGemm OutputAmaxD SetConstStrideBias UseBias UseE UseScaleAB UseScaleAlphaVec UseScaleCD";
/// Those that are refused when they are on.
pub const REFUSED_FEATURES: &str = "B2BGemm MXBlockA MXBlockB Sparse SparseA SwizzleTensorA SwizzleTensorB
    UseGateResidual UseScaleD UseScaleDVec";
/// Those that are refused unless they repeat `DataType`.
pub const PRODUCT_TYPES: [&str; 2] = ["MacDataTypeA", "MacDataTypeB"];
/// Those that its reference does not read: they concern a refused feature, or how a kernel is built and called.
const DETAILS: &str = "ActivationComputeDataType ActivationFused ActivationGuard ActivationHPA ActivationNoGuard
    BetaOnlyUseBias BiasTypeList DataTypeMetadata Index01Metadata IndexAssignmentsMetadata IndexUnrollM
    MirrorDimsMetadata SupportUserArgs TLUMetadata";
/// Its own global parameters: the data of its further tensors, then those that change nothing here.
pub const LITE_GLOBALS: &str = "DataInitTypeE DataInitTypeBias DataInitTypeScaleA DataInitTypeScaleB DataInitTypeScaleC
    DataInitTypeScaleD DataInitTypeScaleAlphaVec DataInitValueActivationArgs

    PrintTensorAmaxD PrintTensorBias PrintTensorScaleAlphaVec PruneSparseMode RotatingBufferSize RotatingMode
    UseUserArgs";
/// What it adds to `BenchmarkFinalParameters`.
pub const FINAL_KEYS: [&str; 4] = ["ActivationArgs", "BiasTypeArgs", "FactorDimArgs", "ICacheFlush"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Tensile,
    /// Its 8-bit floats were at first those of the card, FNUZ on gfx94x and OCP on gfx12. Later versions keep the
    /// names for OCP and the numbers for FNUZ.
    Lite { names_are_ocp: bool, numbers_are_ocp: bool },
}

fn lite_problem_keys() -> impl Iterator<Item = &'static str> {
    [ADDITIONS, REFUSED_FEATURES, DETAILS].into_iter().flat_map(str::split_whitespace).chain(PRODUCT_TYPES)
}

impl Dialect {
    /// TensileLite if the file anywhere has a key, or the name of a type, that only TensileLite has.
    pub fn of(root: &Node) -> Dialect {
        let others = [LITE_PARAMETERS, LITE_GLOBALS].into_iter().flat_map(str::split_whitespace).chain(FINAL_KEYS);
        // `MaxLDS` is also one of Tensile's global parameters.
        let marks: HashSet<_> = lite_problem_keys().chain(others).filter(|key| *key != "MaxLDS").collect();
        let (mut is_marked, mut names_fnuz, mut pending) = (false, false, vec![root]);
        while let Some(node) = pending.pop() {
            match &node.value {
                Value::Scalar(..) => {}
                Value::List(items) => pending.extend(items.iter()),
                Value::Map(entries) => {
                    for (key, value) in entries.iter() {
                        let key = key.text().unwrap_or_default();
                        is_marked |= marks.contains(key);
                        names_fnuz |= key.contains("DataType") && value.text().is_ok_and(DataType::names_fnuz);
                        pending.push(value);
                    }
                }
            }
        }
        if !is_marked && !names_fnuz {
            return Dialect::Tensile;
        }
        let is_for = |family| architecture(root).is_some_and(|name| name.starts_with(family));
        let test_marks = root.get("TestParameters").and_then(|test| test.get("marks")?.list().ok()).unwrap_or_default();
        let avoids_fnuz = !is_for("gfx94") && test_marks.iter().any(|mark| mark.is("skip-gfx942"));
        Dialect::Lite {
            names_are_ocp: names_fnuz || is_for("gfx95") || is_for("gfx12") || avoids_fnuz,
            numbers_are_ocp: is_for("gfx12") && !names_fnuz,
        }
    }

    pub fn is_lite(self) -> bool {
        self != Dialect::Tensile
    }

    /// The keys that the dialect adds to a problem type.
    pub fn problem_keys(self) -> impl Iterator<Item = &'static str> {
        lite_problem_keys().filter(move |_| self.is_lite())
    }

    /// `error`, saying that the file is TensileLite's if it is.
    pub fn name_in(self, error: ReadError) -> ReadError {
        if self.is_lite() { ReadError::Lite(error.into()) } else { error }
    }

    /// The type that a letter, a name or a number stands for.
    pub fn data_type(self, node: &Node) -> Read<DataType> {
        let found = match (self, node.integer()) {
            (Dialect::Tensile, Ok(number)) => DataType::numbered(number),
            (Dialect::Tensile, Err(_)) => DataType::named(node.text()?),
            (Dialect::Lite { numbers_are_ocp, .. }, Ok(number)) => {
                DataType::numbered_in_lite(number).map(|found| if numbers_are_ocp { found.as_ocp() } else { found })
            }
            (Dialect::Lite { names_are_ocp, .. }, Err(_)) => {
                DataType::named(node.text()?).map(|found| if names_are_ocp { found.as_ocp() } else { found })
            }
        };
        let found = found.filter(|found| self.is_lite() || found.is_tensiles());
        found.ok_or_else(|| node.unknown("a data type that einsmith reads", DataType::spellings()))
    }

    /// Says how a problem type's 8-bit floats are read, if it names them in the way that has two meanings.
    pub fn note_on_formats(self, problem: &Node) -> Option<Note> {
        let Dialect::Lite { names_are_ocp, .. } = self else { return None };
        let is_ambiguous =
            |node: &&Node| node.text().ok().and_then(DataType::named).is_some_and(|it| it.as_ocp() != it);
        let mut types =
            ["DataType", "DataTypeA", "DataTypeB", "DestDataType"].into_iter().flat_map(|key| problem.get(key));
        Some(types.find(is_ambiguous)?.note(match names_are_ocp {
            true => "`F8` and `B8` are read as the OCP formats; for the FNUZ ones, write `F8N` and `B8N`",
            false => {
                "`F8` and `B8` are read as the FNUZ formats; for the OCP ones, give `LibraryLogic` an \
                `ArchitectureName` that has them, such as gfx950"
            }
        }))
    }
}

/// The card that a logic file is for, or that a configuration's logic files will be for.
fn architecture(root: &Node) -> Option<&str> {
    let node = match &root.value {
        Value::List(items) => items.get(2)?,
        _ => root.get("LibraryLogic").unwrap_or(root).get("ArchitectureName")?,
    };
    node.get("Architecture").unwrap_or(node).text().ok()
}
