//! All of a text's independent mistakes, and what its names stand for, whether or not it is valid.
//!
//! The checker proper stops at a mistake. Here it is run a statement at a time, with a stand-in for what has failed, and
//! nothing is reported that may follow from another mistake.

mod names;
mod symbols;
mod trial;

use super::file::{Expansion, File};
use super::generic::Template;
use super::{declare_once, default_instance};
use einsmith_grammar::ast::{self, ExprKind};
use einsmith_grammar::{ErrorKind, Gap, Recovered, Source, SourceError, limits};
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
pub use symbols::{Symbol, SymbolKind};
use trial::Trial;

/// The most instances of a generic contraction that are tried for the one with the fewest mistakes.
const MOST_INSTANCES: usize = 40;

/// What is known of a text.
#[derive(Debug, Default)]
pub struct Analysis {
    /// Its mistakes in the order of their places, with no source attached. It has some exactly if `check` refuses it.
    pub errors: Vec<SourceError>,
    /// What it declares.
    pub symbols: Vec<Symbol>,
}

impl Analysis {
    /// That of `source`.
    pub fn of(source: &Source) -> Analysis {
        let Recovered { contractions, gaps, errors } = einsmith_grammar::recover(source);
        let (mut analysis, mut names) = (Analysis { errors, symbols: Vec::new() }, HashMap::new());
        analysis.errors.extend(contractions.iter().filter_map(|it| declare_once(&mut names, &it.name).err()));
        let file = Arc::new(File::new(source, contractions));
        let (whole, partial): (Vec<&Gap>, Vec<&Gap>) = gaps.iter().partition(|gap| gap.is_contraction);
        let mut faulty: HashSet<&str> = whole.iter().flat_map(|gap| &gap.names).map(|name| &*name.text).collect();
        // Trials write calls out again, which must not count against the file's limit.
        let (expansion, of_trials) = (Expansion::default(), Expansion::default());
        for (position, written) in file.contractions.iter().enumerate() {
            if analysis.errors.len() > limits::ERRORS {
                break;
            }
            let is_own = |gap: &&&Gap| (written.span.start..=written.span.end).contains(&gap.span.start);
            let gaps = partial.iter().filter(is_own).copied().collect_vec();
            let is_whole = gaps.is_empty() && !calls_any(written, &faulty);
            let checked = is_whole.then(|| default_instance(&file, &expansion, position));
            if let Some(Err(error)) = &checked
                && error.kind() == ErrorKind::Limit
            {
                analysis.errors.push(error.clone());
                break;
            }
            let template = Template::of(&file, position);
            let instances = match &checked {
                Some(Ok(program)) if let Some(instance) = program.instance() => Ok(vec![instance.clone()]),
                _ => template.defaults().map(|all| all.take(MOST_INSTANCES).collect_vec()),
            };
            let attempt = |instance: &_| Trial::run(&file, &of_trials, position, instance, &gaps, &faulty);
            let trial = instances.map_or_else(Trial::failed, |instances| best(instances.iter().map(attempt)));
            let end = file.contractions.get(position + 1).map_or(source.text.len(), |next| next.span.start);
            analysis.symbols.extend(symbols::of(&source.text, written, end, &gaps, &trial.findings));
            match checked {
                Some(Ok(_)) => continue,
                Some(Err(error)) if trial.errors.is_empty() => analysis.errors.push(error),
                _ => analysis.errors.extend(trial.errors),
            }
            faulty.insert(&written.name.text);
        }
        analysis.errors = in_order(analysis.errors);
        analysis
    }
}

/// The trial with the fewest mistakes, and of equals the one that got furthest.
fn best(trials: impl Iterator<Item = Trial>) -> Trial {
    let may_be_the_instance = |error: &SourceError| matches!(error.kind(), ErrorKind::Type | ErrorKind::Rank);
    let trials = trials.take_while_inclusive(|trial| trial.errors.iter().any(may_be_the_instance));
    let first = |trial: &Trial| trial.errors.iter().filter(|it| may_be_the_instance(it)).map(start).min();
    trials.min_by_key(|trial| (trial.errors.len(), first(trial).map(Reverse))).expect("there is an instance to try")
}

fn calls_any(contraction: &ast::Contraction, names: &HashSet<&str>) -> bool {
    let mut nodes = contraction.statements.iter().flat_map(|statement| statement.value.nodes());
    !names.is_empty() && nodes.any(|node| matches!(&node.kind, ExprKind::Call(name, _) if names.contains(&*name.text)))
}

fn start(error: &SourceError) -> usize {
    error.span().map_or(0, |span| span.start)
}

/// One of `errors` for each place, up to the limit.
fn in_order(errors: Vec<SourceError>) -> Vec<SourceError> {
    let mut errors = errors.into_iter().sorted_by_key(start).dedup_by(|a, b| a.span() == b.span()).collect_vec();
    if let Some(place) = errors.get(limits::ERRORS).and_then(SourceError::span) {
        errors.truncate(limits::ERRORS);
        let message = format!("there are more errors than the {} that are reported", limits::ERRORS);
        errors.push(SourceError::new(ErrorKind::Limit, message).at(place, "the next is here"));
    }
    errors
}
