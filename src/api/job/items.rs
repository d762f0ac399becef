//! Combining schedules item by item. This works on their printed form, and so knows every item that has one.

use einsmith_compiler::schedule::{Schedule, Schedules};
use itertools::Itertools;

/// `tile(m=8, n=4)` as its name and its arguments.
struct Item {
    name: String,
    arguments: Vec<String>,
}

fn items(schedule: &Schedule) -> Vec<Item> {
    let item = |text: &str| {
        let (name, arguments) = text.split_once('(')?;
        Some(Item {
            name: name.trim().into(),
            arguments: arguments.split(',').map(|word| word.trim().into()).collect(),
        })
    };
    schedule.to_string().split(')').filter_map(item).collect()
}

/// The items of `lower` that `upper` does not name.
pub(super) fn remainder(upper: &Schedules, lower: &Schedules) -> Schedules {
    let mut left = lower.clone();
    for (statement, below) in &mut left.0 {
        let Some((_, above)) = upper.0.iter().find(|(other, _)| other == statement) else { continue };
        let named = items(above);
        let kept = items(below).into_iter().filter(|item| named.iter().all(|other| other.name != item.name));
        let kept = kept.map(|item| format!("{}({})", item.name, item.arguments.join(", "))).join(" ");
        *below = kept.parse().expect("printed items parse");
    }
    left
}

/// The items of `upper`, and those of `lower` that it does not name.
pub(super) fn overlay(upper: &Schedules, lower: &Schedules) -> Schedules {
    let mut combined = remainder(upper, lower);
    for (statement, above) in &upper.0 {
        match combined.0.iter_mut().find(|(other, _)| other == statement) {
            Some((_, kept)) => *kept = format!("{above} {kept}").parse().expect("printed items parse"),
            None => combined.0.push((statement.clone(), above.clone())),
        }
    }
    combined
}

/// `schedules` with the items for the statement `name` among the unnamed ones, unless an item is in both.
pub(super) fn without_name(schedules: &Schedules, name: &str) -> Schedules {
    let (own, others): (Vec<_>, Vec<_>) =
        schedules.0.iter().cloned().partition(|(statement, _)| statement.as_ref().is_none_or(|named| named == name));
    let names = own.iter().flat_map(|(_, schedule)| items(schedule).into_iter().map(|item| item.name).unique());
    if own.is_empty() || !names.into_iter().all_unique() {
        return schedules.clone();
    }
    let joined = own.iter().map(|(_, schedule)| schedule).join(" ").parse().expect("printed items parse");
    Schedules([(None, joined)].into_iter().chain(others).collect())
}

/// Whether the complete schedules `tuned` obey every item of `given`.
pub(super) fn obeys(tuned: &Schedules, given: &Schedules) -> bool {
    given.0.iter().all(|(statement, wanted)| {
        let same = tuned.0.iter().find(|(other, _)| other == statement);
        let chosen = same.map(|(_, schedule)| items(schedule)).unwrap_or_default();
        items(wanted).iter().all(|item| chosen.iter().any(|other| other.implies(item)))
    })
}

impl Item {
    /// Named arguments may come in any order, and the others may be followed by more.
    fn implies(&self, other: &Item) -> bool {
        let omits_ones = ["micro", "threads", "waves"].contains(&self.name.as_str());
        let lacks = |name: &str| self.arguments.iter().all(|own| own.split('=').next() != Some(name));
        let has = |(position, argument): (usize, &String)| match argument.split_once('=') {
            Some((name, number)) => self.arguments.contains(argument) || (omits_ones && number == "1" && lacks(name)),
            None => self.arguments.get(position) == Some(argument),
        };
        self.name == other.name && other.arguments.iter().enumerate().all(has)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedules(text: &str) -> Schedules {
        text.parse().unwrap()
    }

    #[test]
    fn an_upper_item_replaces_the_lower_one_of_its_name_only() {
        let combined = overlay(&schedules("tile(m=8) for T { stages(2) }"), &schedules("tile(m=4, n=4) stages(3)"));
        assert_eq!(combined, schedules("tile(m=8) stages(3) for T { stages(2) }"));
    }

    #[test]
    fn a_block_for_the_costliest_joins_the_unnamed_items_unless_they_clash() {
        let joined = without_name(&schedules("tile(m=8) for T { stages(2) } for Y { band(4) }"), "T");
        assert_eq!(joined, schedules("tile(m=8) stages(2) for Y { band(4) }"));
        let clashing = schedules("stages(3) for T { stages(2) }");
        assert_eq!(without_name(&clashing, "T"), clashing);
        assert!(obeys(&schedules("micro(n=8)"), &schedules("micro(m=1)")));
        assert!(!obeys(&schedules("vector(B=8)"), &schedules("vector(A=1)")));
    }

    #[test]
    fn a_tuned_schedule_obeys_the_items_that_it_completes() {
        let tuned = schedules("tile(m=8, n=4) instruction(mfma, m16n16k16) order(m, n)");
        for given in ["", "tile(n=4)", "tile(n=4, m=8) instruction(mfma)", "order(m, n)"] {
            assert!(obeys(&tuned, &schedules(given)), "{given}");
        }
        for given in ["tile(m=4)", "instruction(fma)", "order(n, m)", "stages(2)"] {
            assert!(!obeys(&tuned, &schedules(given)), "{given}");
        }
    }
}
