//! The tile IR and the LLVM IR of each example. `INSTA_UPDATE=always cargo test --test main snapshots` writes them anew.

use super::example::Example;
use einsmith_compiler::schedule::{Schedules, StorePath};
use einsmith_compiler::target::{Backend, Target};
use itertools::Itertools;

/// The entries of `snapshots/ir/schedules.txt`.
fn pinned() -> Vec<(Example, &'static Target, Schedules)> {
    let entry = |text: &str| {
        let (name, target, items) = text.splitn(3, char::is_whitespace).collect_tuple().unwrap();
        let (target, mut schedules) = (Target::named(target).unwrap(), items.parse::<Schedules>().unwrap());
        for (_, schedule) in schedules.0.iter_mut().filter(|_| target.backend != Backend::Host) {
            schedule.stages.get_or_insert(1);
            schedule.store.get_or_insert(StorePath::Direct);
            schedule.producers.get_or_insert(0);
            schedule.persistent.get_or_insert(0);
        }
        (Example::named(name), target, schedules)
    };
    let text = std::fs::read_to_string("snapshots/ir/schedules.txt").unwrap();
    text.split("\n\n").filter(|text| !text.starts_with('#')).map(entry).collect()
}

/// The IR without what LLVM adds to every module and says of its own intrinsics.
fn tidy(ir: &str) -> String {
    let starts = ["; ModuleID", "; Function Attrs", "source_filename", "target datalayout", "declare ", "attributes #"];
    let is_noise =
        |line: &str| starts.iter().any(|start| line.starts_with(start)) && !line.starts_with("attributes #0");
    ir.lines().filter(|line| !is_noise(line)).dedup_by(|a, b| a.is_empty() && b.is_empty()).join("\n")
}

#[test]
fn the_ir_of_each_example_is_as_recorded() {
    let pinned = pinned();
    for example in Example::all() {
        assert!(pinned.iter().any(|(other, ..)| other.name == example.name), "`{}` has no snapshot", example.name);
    }
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../snapshots/ir");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (example, target, schedules) in pinned {
        let plan = example.plan(target, &example.program.sizes()[0], &schedules);
        let name = format!("{}.{}", example.name, target.name);
        settings.set_description(plan.schedules().to_string());
        settings.bind(|| {
            insta::assert_snapshot!(format!("{name}.tile"), plan.tile_ir());
            insta::assert_snapshot!(format!("{name}.llvm"), tidy(&plan.llvm_ir().unwrap()).trim());
        });
    }
}
