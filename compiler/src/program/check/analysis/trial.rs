//! Checks one instance of a contraction to its end, whatever is wrong on the way.

use super::names;
use super::symbols::Findings;
use crate::program::check::file::{Expansion, File};
use crate::program::check::generic::{Instance, Template};
use crate::program::check::scope::Scope;
use crate::program::check::{add_schedule, body, element, fills, habits, order, settings, sizes};
use einsmith_grammar::ast::{self, ExprKind, Name};
use einsmith_grammar::{ErrorKind, Gap, SourceError, limits};
use einsmith_runtime::Element;
use std::collections::HashSet;

#[derive(Default)]
pub struct Trial {
    pub errors: Vec<SourceError>,
    pub findings: Findings,
    /// The tensors and contractions of which nothing is known.
    unknown: HashSet<String>,
    /// The tensors and scalars whose type is a guess.
    guessed: HashSet<String>,
}

impl Trial {
    pub fn failed(error: SourceError) -> Trial {
        Trial { errors: vec![error], ..Trial::default() }
    }

    /// That of the contraction at `position`, whose statements have `gaps`. The `faulty` contractions cannot be called.
    pub fn run(
        file: &File,
        expansion: &Expansion,
        position: usize,
        instance: &Instance,
        gaps: &[&Gap],
        faulty: &HashSet<&str>,
    ) -> Trial {
        let template = Template::of(file, position);
        let mut trial = Trial { unknown: faulty.iter().map(|&name| name.to_owned()).collect(), ..Trial::default() };
        let mut schedules = Vec::new();
        let blocks = template.written.schedules.iter();
        trial.errors.extend(blocks.filter_map(|block| add_schedule(&mut schedules, &file.source, block).err()));
        let checked = template.write_out(instance).and_then(|mut contraction| {
            trial.mend_types(&mut contraction);
            let faults = order::faults(&contraction, gaps.is_empty());
            let is_mendable = faults.len() <= limits::ERRORS && faults.iter().all(|it| it.kind() != ErrorKind::Limit);
            trial.errors.extend(faults);
            let mut scope = Scope::new(file, expansion, position, &contraction)?;
            if is_mendable {
                order::mend(&mut contraction);
                trial.check_body(&mut scope, &contraction, gaps);
            }
            let mut problems = Vec::new();
            for block in template.written.sizes.iter().take(limits::SIZES) {
                trial.errors.extend(sizes::check(&scope, block).map(|problem| problems.push(problem)).err());
                trial.errors.extend(fills::check(&scope, block).err());
            }
            trial.findings = Findings::of(&scope, template.spell(instance), problems.first(), &trial.guessed);
            settings(&contraction, &scope.statements).map(drop)
        });
        trial.errors.extend(checked.err());
        trial
    }

    /// Replaces each unknown type by the one that is meant, or else by a guess.
    fn mend_types(&mut self, contraction: &mut ast::Contraction) {
        let parameters = contraction.inputs.iter_mut().chain(&mut contraction.results);
        let lets = contraction.statements.iter_mut().filter_map(|it| Some((&it.name, it.element.as_mut()?)));
        for (owner, written) in parameters.map(|it| (&it.name, &mut it.element)).chain(lets) {
            let Err(error) = element(written) else { continue };
            self.errors.push(error);
            let meant = habits::element(&written.text);
            self.guessed.extend(meant.is_none().then(|| owner.text.clone()));
            written.text = meant.unwrap_or(Element::F32).to_string();
        }
    }

    fn check_body(&mut self, scope: &mut Scope, contraction: &ast::Contraction, gaps: &[&Gap]) {
        gaps.iter().flat_map(|gap| &gap.names).for_each(|name| self.give_up_on(scope, name));
        for written in &contraction.statements {
            if self.errors.len() > limits::ERRORS {
                return;
            }
            let mentioned = || written.value.nodes().filter_map(|node| mention(&node.kind)).chain(written.names());
            let is_guessed = mentioned().any(|name| self.guessed.contains(&name.text));
            let is_blind = mentioned().any(|name| self.unknown.contains(&name.text));
            let is_whole = body::defines_whole_tensors(scope, written);
            let checked = (!is_blind).then(|| body::add(scope, written));
            if let Some(Ok(())) = checked {
                self.guessed.extend(written.names().filter(|_| is_guessed).map(|name| name.text.clone()));
                continue;
            }
            scope.calls.clear();
            let unresolved =
                if is_whole { Default::default() } else { names::unresolved(scope, written, &self.unknown) };
            // A limit that the checker proper has not reached is passed only because of the other trials.
            let own = checked.and_then(Result::err).filter(|error| match error.kind() {
                ErrorKind::Limit => false,
                ErrorKind::Type if is_guessed => false,
                _ => !unresolved.explains(error),
            });
            self.errors.extend(unresolved.errors.into_iter().chain(own));
            if is_whole || unresolved.has_free_index || self.stand_in(scope, written).is_none() {
                written.names().for_each(|name| self.give_up_on(scope, name));
            }
        }
    }

    /// Declares the tensor of a `let` that has failed, if its left side gives the shape.
    fn stand_in(&mut self, scope: &mut Scope, written: &ast::Statement) -> Option<()> {
        let name = &written.name.text;
        let is_new = written.is_let && !scope.frame.tensors.contains_key(name) && !written.indices.is_empty();
        let extent = |index: &ast::Expr| scope.frame.extents.get(&index.as_name()?.text).copied();
        let extents = written.indices.iter().map(extent).collect::<Option<_>>().filter(|_| is_new)?;
        let declared = written.element.as_ref().and_then(|name| element(name).ok()).filter(|it| !it.is_packed());
        self.guessed.extend(declared.is_none().then(|| name.clone()));
        let tensor = scope.temporary(name.clone(), declared.unwrap_or(Element::F32), extents, written.left);
        scope.frame.tensors.insert(name.clone(), tensor);
        Some(())
    }

    /// Lets later statements read `name` without an error. A result keeps what the heading says of it.
    fn give_up_on(&mut self, scope: &mut Scope, name: &Name) {
        scope.frame.unassigned.remove(&name.text);
        if !scope.frame.tensors.contains_key(&name.text) {
            self.unknown.insert(name.text.clone());
        }
    }
}

fn mention(kind: &ExprKind) -> Option<&Name> {
    if let ExprKind::Name(name) | ExprKind::Read(name, _) | ExprKind::Call(name, _) = kind { Some(name) } else { None }
}
