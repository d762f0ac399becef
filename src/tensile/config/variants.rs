//! The problems that one of TensileLite's groups stands for: one for each type of bias, direction and activation.

use crate::tensile::dialect::{Dialect, FINAL_KEYS};
use crate::tensile::error::Read;
use crate::tensile::node::Node;
use crate::tensile::problem::{Activation, Additions, Bias, ProblemType};
use itertools::{Itertools, iproduct};
use std::hash::Hash;
use std::sync::Arc;

/// Each combination of what `stage`, a `BenchmarkFinalParameters`, lists. Where it lists nothing, as in a logic file,
/// all that the problem type offers counts.
pub fn of(problem: &Arc<ProblemType>, stage: &Node, dialect: Dialect) -> Read<Vec<Arc<ProblemType>>> {
    let Some(additions) = &problem.additions else { return Ok(vec![Arc::clone(problem)]) };
    let (entries, known) = (stage.listed_entries()?, [&["ProblemSizes"][..], &FINAL_KEYS].concat());
    entries.iter().try_for_each(|(key, _)| key.one_of("a key of BenchmarkFinalParameters", &known).map(drop))?;
    // As in TensileLite, a list counts only if the problem type leaves that choice open.
    let list = |name, is_open: bool| entries.iter().rfind(|(key, _)| is_open && key.is(name)).map(|(_, list)| list);
    let offered = &problem.choices;
    let types = list("BiasTypeArgs", additions.bias.is_some());
    let directions = list("FactorDimArgs", offered.directions.len() > 1);
    let activations = list("ActivationArgs", offered.is_activation_open);

    let variant = |(along, data_type, activation): (Option<usize>, Option<_>, Option<_>)| {
        let chosen = Additions {
            along: along.unwrap_or_default(),
            bias: additions.bias.zip(data_type).map(|(bias, data_type)| Bias { data_type, ..bias }),
            activation: activation.unwrap_or(Activation::None),
            ..additions.clone()
        };
        let mut variant = ProblemType::clone(problem);
        let place = activations.or(types).unwrap_or(stage);
        variant.refusal = variant.refusal.or_else(|| Some(place.invalid(chosen.fault_in_choice(problem)?)));
        variant.additions = Some(chosen);
        Arc::new(variant)
    };
    let combinations = iproduct!(
        chosen(directions, &offered.directions, |item| Ok(item.integer_in(0..=1)? as usize))?,
        chosen(types, &offered.bias_types, |item| dialect.data_type(item))?,
        chosen(activations, &offered.activations, read_activation)?
    );
    Ok(combinations.map(variant).collect())
}

/// The distinct items of `list`, or else what is `offered`. Where there is nothing to choose, that is one `None`.
fn chosen<T: Copy + Eq + Hash>(
    list: Option<&Node>,
    offered: &[T],
    read: impl Fn(&Node) -> Read<T>,
) -> Read<Vec<Option<T>>> {
    let listed: Vec<T> = list.map_or(Ok(&[][..]), Node::list)?.iter().map(read).try_collect()?;
    let items = if listed.is_empty() { offered } else { &listed };
    Ok(if items.is_empty() { vec![None] } else { items.iter().copied().unique().map(Some).collect() })
}

/// Reads `[Enum: relu]`.
fn read_activation(item: &Node) -> Read<Activation> {
    match item.listed_entries()?[..] {
        [(key, name)] => key.one_of("a key of ActivationArgs", &["Enum"]).and_then(|_| Activation::read(name)),
        _ => Err(item.expected("one activation, written `[Enum: relu]`")),
    }
}
