//! A parser's failure in the words of the language.

use crate::habits::advice;
use crate::rules::Rule;
use crate::token::{Token, tokens};
use crate::{ErrorKind, SourceError, Span};
use pest::error::{Error, ErrorVariant, InputLocation};

/// The `error` in `text`, which is called `whole`.
pub(crate) fn syntax_error(error: &Error<Rule>, text: &str, whole: &str) -> SourceError {
    let (InputLocation::Pos(position) | InputLocation::Span((position, _))) = error.location;
    let rules = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { message } => return SourceError::new(ErrorKind::Limit, message),
    };
    let code = || tokens(text).filter(|token| !token.is_comment());
    let before: Vec<Token> = code().take_while(|token| token.span.end <= position).collect();
    let found = code().nth(before.len());
    let end = before.last().map_or(Span::default(), |last| last.span);
    let (what, span) = found.map_or((format!("the end of {whole}"), end), |found| (quoted(found.text), found.span));
    let expected = describe(rules);
    let mut error = SourceError::new(ErrorKind::Syntax, format!("expected {expected}, but found {what}"))
        .at(span, if found.is_some() { "unexpected".to_owned() } else { format!("{whole} ends after this") });
    let found = found.map_or("", |found| found.text);
    if let Some(open) = unclosed(&before, found) {
        error = error.at(open.span, format!("this `{}` is still open", open.text));
    }
    match advice(&before, found, rules) {
        Some(help) => error.advise(help),
        None => error,
    }
}

fn quoted(text: &str) -> String {
    match text.chars().next() {
        Some(first) if !first.is_ascii_graphic() => format!("`{}` (U+{:04X})", first.escape_debug(), first as u32),
        _ => format!("`{text}`"),
    }
}

fn describe(rules: &[Rule]) -> String {
    let in_body = rules.contains(&Rule::let_word) || rules.contains(&Rule::assignment);
    let after_operand = rules.contains(&Rule::operator);
    let in_expression = rules.contains(&Rule::number) || rules.contains(&Rule::expression);
    let mut words = Vec::new();
    for rule in rules {
        let word = match rule {
            Rule::open_paren | Rule::open_bracket | Rule::brackets | Rule::arguments if after_operand => continue,
            Rule::if_word | Rule::condition | Rule::fill | Rule::fill_word => continue,
            Rule::generics | Rule::open_angle | Rule::default | Rule::tuple | Rule::keyword => continue,
            Rule::range | Rule::range_mark | Rule::ellipsis => continue,
            Rule::generic => "a type parameter",
            Rule::close_angle => "`>`",
            Rule::name | Rule::number | Rule::prefix | Rule::open_paren if in_expression => "an expression",
            Rule::name if in_body => "a statement",
            Rule::name | Rule::parameter | Rule::definition | Rule::strides | Rule::strides_word => "a name",
            Rule::results => "a result",
            Rule::file | Rule::contraction | Rule::contraction_word => "`contraction`",
            Rule::schedules | Rule::item | Rule::group => "a schedule item",
            Rule::argument | Rule::word => "a name or a number",
            Rule::type_name => "a type",
            Rule::target => "a target",
            Rule::order => "`column_major`",
            Rule::where_word => "`where`",
            Rule::for_word => "`for`",
            Rule::operator => "an operator",
            Rule::expression => "an expression",
            Rule::open_paren | Rule::arguments => "`(`",
            Rule::open_bracket | Rule::subscripts | Rule::brackets => "`[`",
            Rule::open_brace => "`{`",
            Rule::close_paren => "`)`",
            Rule::close_bracket => "`]`",
            Rule::close_brace => "`}`",
            Rule::comma => "`,`",
            Rule::colon => "`:`",
            Rule::equals => "`=`",
            Rule::arrow => "`->`",
            Rule::EOI => continue,
            _ => "a statement",
        };
        if !words.contains(&word) {
            words.push(word);
        }
    }
    match words.split_last() {
        None => "nothing more".to_owned(),
        Some((only, [])) => (*only).to_owned(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
    }
}

/// The innermost open bracket, if `found` suggests that its partner was forgotten.
fn unclosed<'a>(before: &[Token<'a>], found: &str) -> Option<Token<'a>> {
    let mut open = Vec::new();
    for token in before {
        match token.text {
            "(" | "[" | "{" => open.push(*token),
            ")" | "]" | "}" => drop(open.pop()),
            _ => {}
        }
    }
    open.pop().filter(|open| {
        matches!(
            (open.text, found),
            (_, "") | ("(", "]" | "{" | "}" | "->" | "where" | "sizes" | "schedule") | ("[", ")" | "}" | "=")
        )
    })
}
