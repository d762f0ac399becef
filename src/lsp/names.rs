//! What the name under the cursor stands for: hover, and go to definition.
//!
//! It goes by the tokens, so it also serves a statement that is half typed.

use super::Document;
use einsmith_compiler::program::{BUILTINS, Symbol, SymbolKind};
use einsmith_compiler::schedule::syntax::EXAMPLES;
use einsmith_grammar::{Span, Token, tokens};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use serde_json::{Value, json};
use std::cmp::Reverse;

/// A word of the text, with the token after it.
struct Word<'a> {
    token: Token<'a>,
    next: &'a str,
}

impl<'a> Word<'a> {
    /// The one that touches the byte `at`.
    fn at(text: &'a str, at: usize) -> Option<Word<'a>> {
        let mut near = tokens(text).skip_while(|token| token.span.end + usize::from(token.is_word()) <= at);
        let token = near.next().filter(|token| token.is_word() && token.span.start <= at)?;
        Some(Word { token, next: near.find(|next| !next.is_comment()).map_or("", |next| next.text) })
    }

    /// Its declaration. Tensors have names of their own, so what follows the word decides between kinds.
    fn symbol(&self, document: &'a Document) -> Option<&'a Symbol> {
        let at = self.callee(document).unwrap_or(self.token.span).start;
        let named = symbols_at(document, at).filter(|symbol| symbol.name.text == self.token.text);
        let is_meant = |symbol: &&Symbol| match (self.next, symbol.kind) {
            _ if symbol.name.span == self.token.span => true,
            ("[", kind) => matches!(kind, SymbolKind::Tensor | SymbolKind::TypeParameter),
            // Inside a contraction that is named after a function, the name means the function.
            ("(", SymbolKind::Contraction) => !is_builtin(self.token.text) || !self.is_in(document, symbol),
            ("(", kind) => kind == SymbolKind::TypeParameter,
            _ => true,
        };
        named.filter(is_meant).min_by_key(|it| (it.name.span != self.token.span, it.kind, Reverse(it.scope.start)))
    }

    /// If the word names an argument of a call, where that contraction is declared.
    fn callee(&self, document: &Document) -> Option<Span> {
        let mut open = Vec::new();
        let before = tokens(document.text()).take_while(|token| self.next == "=" && token.span != self.token.span);
        for (previous, token) in before.tuple_windows() {
            match token.text {
                "(" => open.push(previous.text),
                ")" => drop(open.pop()),
                "{" | "}" | "let" => open.clear(),
                _ => {}
            }
        }
        let is_called =
            |symbol: &&Symbol| symbol.kind == SymbolKind::Contraction && Some(&&*symbol.name.text) == open.last();
        Some(document.analysis().symbols.iter().find(is_called)?.name.span)
    }

    fn is_in(&self, document: &Document, contraction: &Symbol) -> bool {
        let starts = document.analysis().symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Contraction);
        let own = starts.map(|symbol| symbol.name.span.start).filter(|&start| start <= self.token.span.start).max();
        own <= Some(contraction.name.span.start)
    }

    /// How it is written and what it means, if it needs no declaration.
    fn builtin(&self) -> Option<(String, String)> {
        let text = self.token.text;
        let named = BUILTINS.iter().filter(|builtin| builtin.name() == text);
        let builtin = named.find_or_first(|builtin| builtin.is_function() == (self.next == "("));
        let item = || EXAMPLES.iter().find(|(name, _)| *name == text && self.next == "(");
        (builtin.map(|builtin| (builtin.usage.to_owned(), builtin.meaning.to_owned())))
            .or_else(|| Element::from_name(text).map(|element| (text.to_owned(), describe_type(element))))
            .or_else(|| item().map(|(_, example)| (example.to_string(), "A schedule item.".to_owned())))
    }
}

/// The symbols that may be used at the byte `at`.
pub(super) fn symbols_at(document: &Document, at: usize) -> impl Iterator<Item = &Symbol> {
    document.analysis().symbols.iter().filter(move |symbol| (symbol.scope.start..=symbol.scope.end).contains(&at))
}

fn is_builtin(name: &str) -> bool {
    BUILTINS.iter().any(|builtin| builtin.name() == name)
}

pub(super) fn describe_type(element: Element) -> String {
    let kind = match element.kind() {
        Kind::Complex => "complex number",
        Kind::Float => "float",
        Kind::Integer if element.is_unsigned() => "unsigned integer",
        Kind::Integer => "signed integer",
        _ => return "True or false, in a byte.".to_owned(),
    };
    format!("The type of a {kind} of {} bits.", element.bits()).replace(" a u", " an u")
}

pub(super) fn hover(document: &Document, at: usize) -> Option<Value> {
    let word = Word::at(document.text(), at)?;
    let declared = word.symbol(document).map(|symbol| (symbol.declaration.clone(), symbol.description.clone()));
    let (code, description) = declared.or_else(|| word.builtin())?;
    // Users' comments could close a fence of three.
    let fence = "`".repeat(code.matches('`').count().max(2) + 1);
    let value = format!("{fence}contraction\n{code}\n{fence}\n\n{}", plain(&description));
    Some(
        json!({ "contents": { "kind": "markdown", "value": value.trim_end() }, "range": document.range(word.token.span) }),
    )
}

/// `text` as Markdown in which only its code spans are markup, since it may be a user's comment.
pub(super) fn plain(text: &str) -> String {
    let escaped = |part: &str| part.replace('\\', "\\\\").replace('<', "\\<").replace("](", "]\\(").replace('*', "\\*");
    let (parts, count) = (text.split('`').enumerate(), text.matches('`').count());
    parts.map(|(at, part)| if at % 2 == 1 && at < count { part.to_owned() } else { escaped(part) }).join("`")
}

pub(super) fn definition(document: &Document, uri: &str, at: usize) -> Option<Value> {
    let symbol = Word::at(document.text(), at)?.symbol(document)?;
    // An index that is bound here is declared by the extent of its name.
    let is_own = symbol.kind == SymbolKind::Index && (symbol.name.span.start..=symbol.name.span.end).contains(&at);
    let extent = symbols_at(document, at).find(|it| it.kind == SymbolKind::Extent && it.name.text == symbol.name.text);
    Some(json!({ "uri": uri, "range": document.range(extent.filter(|_| is_own).unwrap_or(symbol).name.span) }))
}
