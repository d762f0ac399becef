//! The words that may stand at the cursor. The editor narrows them to those that match what is typed.

use super::Document;
use super::names::{describe_type, plain, symbols_at};
use einsmith_compiler::program::{BUILTINS, SymbolKind};
use einsmith_compiler::schedule::syntax::EXAMPLES;
use einsmith_compiler::target::Target;
use einsmith_grammar::tokens;
use einsmith_runtime::Element;
use itertools::Itertools;
use serde_json::{Value, json};

/// The protocol's kinds of item, which choose an icon.
#[derive(Clone, Copy)]
enum Icon {
    Function = 3,
    Field = 5,
    Variable = 6,
    Class = 7,
    Value = 12,
    Keyword = 14,
    Constant = 21,
    TypeParameter = 25,
}

/// What is being written.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Nothing,
    BetweenContractions,
    Heading,
    Type,
    Target,
    Precision,
    ScheduleItem,
    /// Subscripts, a shape, or the arguments of a schedule item.
    Indices,
    Sizes,
    Body,
}

/// The place of the byte `at`, from the tokens before the word that is being typed there.
fn place(text: &str, at: usize) -> Place {
    // Each open bracket, with the word that starts its block.
    let (mut open, mut block, mut before) = (Vec::<(&str, &str)>::new(), "", ["", "", ""]);
    for token in tokens(text).take_while(|token| token.span.start < at) {
        match token.text {
            _ if token.is_comment() && token.span.end >= at => return Place::Nothing,
            _ if token.is_comment() || (token.is_word() && token.span.end >= at) => continue,
            "contraction" => (open, block) = (Vec::new(), token.text),
            "sizes" | "schedule" if !open.is_empty() => block = token.text,
            // A bracket that an earlier statement has left open says nothing of this one.
            "let" => open.truncate(1),
            "(" | "[" => open.push((token.text, "")),
            "{" => open.push(("{", std::mem::take(&mut block))),
            "}" => open.truncate(open.iter().rposition(|(bracket, _)| *bracket == "{").unwrap_or(0)),
            ")" | "]" => drop(open.pop_if(|(bracket, _)| *bracket != "{")),
            _ => {}
        }
        before = [before[1], before[2], token.text];
    }
    let is_in = |word: &str| open.iter().any(|(_, block)| *block == word);
    match (open.last().map_or("", |(bracket, _)| *bracket), before) {
        (_, [.., "contraction" | "let"]) => Place::Nothing,
        ("[", _) => Place::Indices,
        (_, [.., ":" | "temporaries"]) => Place::Type,
        ("", [_, _, "="]) if block == "contraction" && before[0] != "where" => Place::Type,
        ("", _) if block != "contraction" => Place::BetweenContractions,
        _ if !is_in("contraction") => Place::Heading,
        (_, [.., "schedule"]) => Place::Target,
        (_, [.., "precision"] | ["precision", _, ","]) => Place::Precision,
        ("(", _) if is_in("schedule") => Place::Indices,
        _ if is_in("schedule") => Place::ScheduleItem,
        _ if is_in("sizes") => Place::Sizes,
        _ => Place::Body,
    }
}

pub(super) fn complete(document: &Document, at: usize) -> Vec<Value> {
    use SymbolKind::{Contraction, Extent, Index, Scalar, Tensor, TypeParameter};
    let place = place(document.text(), at);
    let (kinds, keywords): (&[SymbolKind], &[&str]) = match place {
        Place::Nothing | Place::Target => (&[], &[]),
        Place::BetweenContractions => (&[], &["contraction"]),
        Place::Heading => (&[Extent, Scalar], &["where", "column_major"]),
        Place::Type => (&[TypeParameter], &[]),
        Place::Precision => (&[], &["tf32", "fast", "split", "three"]),
        Place::ScheduleItem => (&[], &["for"]),
        Place::Indices => (&[Index, Extent, Scalar, Tensor], &["if", "len", "segment"]),
        Place::Sizes => (&[Extent, Scalar, Tensor], &["strides", "fill", "below", "offsets", "permutation"]),
        Place::Body => (
            &[Tensor, Scalar, Index, Contraction, TypeParameter, Extent],
            &["let", "sizes", "schedule", "precision", "temporaries", "and", "or", "not", "else"],
        ),
    };
    let symbols = symbols_at(document, at).filter(|symbol| kinds.contains(&symbol.kind));
    let symbols = symbols.sorted_by_key(|symbol| kinds.iter().position(|kind| *kind == symbol.kind)).collect_vec();
    // Only an earlier contraction can be called, and the last that has started is the cursor's own.
    let own =
        symbols.iter().filter(|it| it.kind == Contraction).map(|it| it.name.span.start).filter(|&it| it < at).max();
    let symbols = symbols.iter().filter(|it| it.kind != Contraction || Some(it.name.span.start) < own);
    let mut items = Vec::new();
    for symbol in symbols.filter(|symbol| symbol.name.span.end != at).unique_by(|symbol| &symbol.name.text) {
        let icon = match symbol.kind {
            Index | Extent => Icon::Variable,
            Scalar => Icon::Value,
            Tensor => Icon::Field,
            TypeParameter => Icon::TypeParameter,
            Contraction => Icon::Function,
        };
        items.push(item(&symbol.name.text, icon, &symbol.declaration, &symbol.description));
    }
    if place == Place::Body {
        let icon = |is_constant| if is_constant { Icon::Constant } else { Icon::Function };
        items.extend(BUILTINS.iter().map(|it| item(it.name(), icon(it.is_constant()), it.usage, it.meaning)));
    }
    match place {
        Place::Body | Place::Type => {
            items.extend(Element::ALL.map(|it| item(&it.to_string(), Icon::Class, "", &describe_type(it))));
        }
        Place::Target => {
            let targets = Target::all().iter().map(|target| target.name).chain(["cpu"]);
            items.extend(targets.map(|name| item(name, Icon::Constant, "", "")));
        }
        Place::ScheduleItem => items.extend(EXAMPLES.iter().map(|(name, usage)| item(name, Icon::Function, usage, ""))),
        _ => {}
    }
    items.extend(keywords.iter().map(|keyword| item(keyword, Icon::Keyword, "", "")));
    items.iter_mut().enumerate().for_each(|(rank, item)| item["sortText"] = json!(format!("{rank:05}")));
    items
}

fn item(label: &str, icon: Icon, detail: &str, description: &str) -> Value {
    let mut item = json!({ "label": label, "kind": icon as u8 });
    if !detail.is_empty() {
        item["detail"] = json!(detail.split_whitespace().join(" "));
    }
    if !description.is_empty() {
        item["documentation"] = json!({ "kind": "markdown", "value": plain(description) });
    }
    item
}
