//! The TextMate grammar knows the words that the compiler does.

use super::source;
use einsmith_compiler::program::{Source, check};
use miette::Diagnostic;
use serde_json::Value;

#[test]
fn every_type_function_and_reduction_is_highlighted() {
    let grammar: Value = serde_json::from_str(include_str!("../../editors/contraction.tmLanguage.json")).unwrap();
    for (scope, body) in [
        ("storage.type.contraction", "let T: unheard_of = 1  Y[] = 1"),
        ("support.function.contraction", "Y[] = unheard_of(1)"),
        ("keyword.control.reduction.contraction", "Y[] = unheard_of[k](1)"),
    ] {
        let rule = grammar["patterns"].as_array().unwrap().iter().find(|rule| rule["name"] == scope).unwrap();
        let highlighted = Vec::from_iter(rule["match"].as_str().unwrap().split([':', '|', ')']));
        // The refusal of an unknown word lists the known ones.
        let error = check(&Source::new("test", source("() -> Y: f32[]", body))).unwrap_err();
        let help = error.help().unwrap().to_string();
        for word in help.split_once(" are: ").unwrap().1.split(", ") {
            assert!(highlighted.contains(&word), "`{word}` is missing from {scope}");
        }
    }
}
