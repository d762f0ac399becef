//! Comparing and combining schedules, item by item.

use super::{Instruction, Named, Schedule, Schedules};

/// Lists each item with what it takes to obey it. The struct patterns fail to compile if an item is missing.
macro_rules! items {
    ($($item:ident: $obeys:expr),* $(,)?) => {
        impl Schedule {
            /// Whether it has the values of every item of `given`.
            pub fn obeys(&self, given: &Schedule) -> bool {
                let Schedule { $($item),* } = given;
                $((!is_given($item) || $obeys(&self.$item, $item)))&&*
            }

            /// Its own items, and those of `lower` that it leaves out.
            pub fn overlay(&self, lower: &Schedule) -> Schedule {
                Schedule { $($item: if is_given(&self.$item) { &self.$item } else { &lower.$item }.clone()),* }
            }

            /// The items of `lower` that it leaves out.
            pub fn remainder(&self, lower: &Schedule) -> Schedule {
                Schedule { $($item: if is_given(&self.$item) { Default::default() } else { lower.$item.clone() }),* }
            }
        }
    };
}

items! {
    include: same_set,
    keep: concerns_all_groups,
    fuse: contains,
    tile: contains,
    threads: contains,
    waves: contains,
    micro: contains,
    lanes: PartialEq::eq,
    instruction: completes,
    rows: PartialEq::eq,
    stages: PartialEq::eq,
    cluster: contains,
    split_k: PartialEq::eq,
    stream_k: PartialEq::eq,
    load: contains,
    repack: contains,
    decode: contains,
    method: PartialEq::eq,
    store: PartialEq::eq,
    vector: contains,
    producers: PartialEq::eq,
    persistent: PartialEq::eq,
    order: <[String]>::starts_with,
    band: PartialEq::eq,
    stagger: PartialEq::eq,
    multiple_of: contains,
}

fn is_given<T: Default + PartialEq>(item: &T) -> bool {
    *item != T::default()
}

fn contains<T: PartialEq>(own: &[T], given: &[T]) -> bool {
    given.iter().all(|value| own.contains(value))
}

fn same_set(own: &[String], given: &[String]) -> bool {
    contains(own, given) && contains(given, own)
}

/// No one schedule can disobey `keep`, so [`Schedules::obeys`] checks it.
fn concerns_all_groups(_own: &[String], _given: &[String]) -> bool {
    true
}

fn completes(own: &Option<Instruction>, given: &Option<Instruction>) -> bool {
    own.zip(*given)
        .is_some_and(|(own, given)| own.family == given.family && (given.shape.is_none() || own.shape == given.shape))
}

impl Schedule {
    /// Its items for one kernel, without those that say what the kernels are.
    pub fn without_fusion(&self) -> Schedule {
        Schedule { include: Vec::new(), keep: Vec::new(), ..self.clone() }
    }

    /// Spells out the counts of 1 that a complete schedule omits, along the indices that `given` names.
    fn with_ones(mut self, given: &Schedule) -> Schedule {
        let add = |own: &mut Named<u32>, given: &Named<u32>| {
            for (name, _) in given {
                if own.iter().all(|(other, _)| other != name) {
                    own.push((name.clone(), 1));
                }
            }
        };
        add(&mut self.threads, &given.threads);
        add(&mut self.waves, &given.waves);
        add(&mut self.micro, &given.micro);
        self
    }
}

impl Schedules {
    /// Whether these complete schedules obey every item of `given`.
    pub fn obeys(&self, given: &Schedules) -> bool {
        let is_included = |name: &String| self.0.iter().any(|(_, schedule)| schedule.include.contains(name));
        given.0.iter().all(|(statement, given)| {
            let own = self.group(statement).cloned().unwrap_or_default();
            own.with_ones(given).obeys(given) && !given.keep.iter().any(is_included)
        })
    }

    /// Their own items, and those of `lower` that they leave out.
    pub fn overlay(&self, lower: &Schedules) -> Schedules {
        let mut combined = lower.clone();
        for (statement, above) in &self.0 {
            match combined.0.iter_mut().find(|(other, _)| other == statement) {
                Some((_, below)) => *below = above.overlay(below),
                None => combined.0.push((statement.clone(), above.clone())),
            }
        }
        combined
    }

    /// The items of `lower` that they leave out.
    pub fn remainder(&self, lower: &Schedules) -> Schedules {
        let left = lower.0.iter().map(|(statement, below)| {
            (statement.clone(), self.group(statement).map_or_else(|| below.clone(), |above| above.remainder(below)))
        });
        Schedules(left.collect())
    }

    /// With the items for the statement `name` among the unnamed ones, unless an item is in both.
    pub fn without_name(&self, name: &str) -> Schedules {
        let (own, others): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().partition(|(statement, _)| statement.as_ref().is_none_or(|named| named == name));
        let join = |joined: Schedule, next: &Schedule| (joined.remainder(next) == *next).then(|| joined.overlay(next));
        match own.iter().map(|(_, schedule)| schedule).try_fold(Schedule::default(), join) {
            Some(joined) if !own.is_empty() => Schedules([(None, joined)].into_iter().chain(others).collect()),
            _ => self.clone(),
        }
    }

    fn group(&self, statement: &Option<String>) -> Option<&Schedule> {
        self.0.iter().find(|(other, _)| other == statement).map(|(_, schedule)| schedule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedules(text: &str) -> Schedules {
        text.parse().unwrap()
    }

    #[track_caller]
    fn check(complete: &str, obeyed: &[&str], disobeyed: &[&str]) {
        let obeys = |given: &&&str| schedules(complete).obeys(&schedules(given));
        assert_eq!(obeyed.iter().chain(disobeyed).filter(obeys).copied().collect::<Vec<_>>(), obeyed);
    }

    #[test]
    fn an_upper_item_replaces_the_lower_one_of_its_name_only() {
        let (upper, lower) = (schedules("tile(m=8) for T { stages(2) }"), schedules("tile(m=4, n=4) stages(3)"));
        assert_eq!(upper.overlay(&lower), schedules("tile(m=8) stages(3) for T { stages(2) }"));
        assert_eq!(upper.remainder(&lower), schedules("stages(3)"));
    }

    #[test]
    fn a_block_for_the_costliest_joins_the_unnamed_items_unless_they_clash() {
        let joined = schedules("tile(m=8) for T { stages(2) } for Y { band(4) }").without_name("T");
        assert_eq!(joined, schedules("tile(m=8) stages(2) for Y { band(4) }"));
        for unchanged in ["stages(3) for T { stages(2) }", "for Y { band(4) }"].map(schedules) {
            assert_eq!(unchanged.without_name("T"), unchanged);
        }
    }

    #[test]
    fn a_complete_schedule_obeys_the_items_that_it_completes() {
        check(
            "tile(m=8, n=4) instruction(mfma, m16n16k16) order(m, n)",
            &["", "tile(n=4)", "tile(n=4, m=8) instruction(mfma)", "order(m)", "order(m, n)", "for T {}"],
            &["tile(m=4)", "instruction(fma)", "instruction(mfma, m32n32k8)", "order(n, m)", "stages(2)"],
        );
        check("micro(n=8) vector(B=8)", &["micro(m=1)"], &["micro(m=2)", "micro(n=1)", "vector(A=1)"]);
        check("fuse(a, b, c) split_k(4, atomic)", &["split_k(4, atomic)"], &["split_k(4)", "fuse(a, b)"]);
    }

    #[test]
    fn a_kernel_includes_just_what_is_given_and_nothing_that_is_kept() {
        check(
            "include(S, T) for U { include(V) }",
            &["include(T, S)", "keep(U)", "keep(H)", "for H { keep(H) }"],
            &["include(S)", "include(S, T, V)", "keep(S)", "keep(H, V)"],
        );
    }
}
