//! Divides a text that does not parse into headings and statements, so that each can be parsed alone.
//!
//! It goes by what starts a statement and by the lines, since the brackets of such a text need not match.

use crate::token::Token;

/// The tokens of one contraction, or of what stands in the place of one.
pub(crate) struct Pieces<'a> {
    /// All before the body, with the opening brace if there is one. It is never empty.
    pub heading: &'a [Token<'a>],
    pub statements: Vec<&'a [Token<'a>]>,
    pub closing_brace: Option<Token<'a>>,
}

/// The pieces of each contraction of `text`, whose tokens without the comments are `code`.
pub(crate) fn divide<'a>(text: &'a str, mut code: &'a [Token<'a>]) -> impl Iterator<Item = Pieces<'a>> {
    let mut section: &[Token] = &[];
    std::iter::from_fn(move || {
        if section.is_empty() {
            let next = (1..code.len()).find(|&at| starts_contraction(&code[at..]));
            (section, code) = code.split_at(next.unwrap_or(code.len()));
        }
        (!section.is_empty()).then(|| take_contraction(text, &mut section))
    })
}

fn starts_contraction(rest: &[Token]) -> bool {
    matches!(rest, [word, name, open, ..]
        if word.text == "contraction" && name.is_word() && matches!(open.text, "(" | "<"))
}

/// Takes from `section` as far as the brace that closes its first body.
fn take_contraction<'a>(text: &str, section: &mut &'a [Token<'a>]) -> Pieces<'a> {
    let all = std::mem::take(section);
    let brace = all.iter().position(|token| token.text == "{");
    // The body's own brace may be missing, and this one is then of a `sizes` or a `schedule` block.
    let is_inner = |&at: &usize| all[..at].iter().rev().take(4).any(|token| matches!(token.text, "sizes" | "schedule"));
    let Some(brace) = brace.filter(|at| !is_inner(at)) else {
        return Pieces { heading: all, statements: Vec::new(), closing_brace: None };
    };
    let mut pieces = Pieces { heading: &all[..=brace], statements: Vec::new(), closing_brace: None };
    let (mut start, mut end, mut open) = (brace + 1, all.len(), Vec::new());
    for (at, token) in all.iter().enumerate().skip(brace + 1) {
        let starts_line = token.starts_line(text, all[at - 1]);
        if token.text == "}" && !open.contains(&"{") && (open.is_empty() || starts_line || at + 1 == all.len()) {
            (pieces.closing_brace, *section, end) = (Some(*token), &all[at + 1..], at);
            break;
        }
        let is_plain = match open[..] {
            [] => starts_line && token.is_word() && token.ends_operand() && ends_statement(all[at - 1]),
            _ => false,
        };
        // On one line, it belongs to what is before it in `var T[i] = …` and in `let a, b = …`.
        let continues = !starts_line && ((at == start + 1 && all[start].is_word()) || all[at - 1].text == ",");
        let may_start = (open.is_empty() || starts_line) && !continues && !matches!(all[at - 1].text, "let" | ":");
        if at > start && (is_plain || (may_start && starts_statement(&all[at..], open.is_empty()))) {
            pieces.statements.push(&all[start..at]);
            start = at;
            open.clear();
        }
        // A block that lacks its opening brace still has the closing one.
        match token.text {
            "(" | "[" | "{" => open.push(token.text),
            "sizes" if at == start && all.get(at + 2).is_some_and(|it| it.text == "=") => open.push("{"),
            "schedule" if at == start && all.get(at + 3).is_some_and(|it| it.text == "(") => open.push("{"),
            "}" if let Some(partner) = open.iter().rposition(|open| *open == "{") => open.truncate(partner),
            ")" | "]" if open.last() != Some(&"{") => drop(open.pop()),
            _ => {}
        }
    }
    pieces.statements.extend((start < end).then(|| &all[start..end]));
    pieces
}

fn ends_statement(last: Token) -> bool {
    last.text == "}" || (last.ends_operand() && last.text != "let")
}

/// Whether a statement starts `rest`. Inside brackets, `name =` may be an argument or a size.
fn starts_statement(rest: &[Token], is_outside_brackets: bool) -> bool {
    // A left side is a list of names, of no more than a tensor has axes.
    let list_is_assigned = |open: usize| {
        let inside = rest[open + 1..].iter().take_while(|token| token.is_word() || token.text == ",").count();
        matches!(&rest[open + 1 + inside..], [close, next, ..] if matches!(close.text, ")" | "]") && next.text == "=")
    };
    let [first, second, ..] = rest else { return false };
    match (first.text, second.text) {
        ("sizes", "{") | ("let", "(") => true,
        ("let" | "schedule" | "precision" | "temporaries", _) if second.is_word() => second.ends_operand(),
        (_, "[") => first.is_word() && list_is_assigned(1),
        (_, "=") => first.is_word() && is_outside_brackets,
        ("(", _) => is_outside_brackets && list_is_assigned(0),
        _ => false,
    }
}
