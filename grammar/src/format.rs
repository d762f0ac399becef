//! The standard layout of a file.
//!
//! It works on tokens, so every comment stays where it was. Each statement starts a line; within one, the author's
//! line breaks are kept, and only spaces and indentation change.

use crate::ast::Contraction;
use crate::token::{Token, tokens};
use crate::{Source, SourceError, Span, parse};
use std::collections::HashSet;

const INDENT: usize = 4;

/// The text of `source` in the standard layout.
pub fn format(source: &Source) -> Result<String, SourceError> {
    let contractions = parse(source)?;
    let tokens: Vec<Token> = tokens(&source.text).collect();
    let mut page = Page::new(&contractions);
    for (position, token) in tokens.iter().enumerate() {
        let gap = &source.text[position.checked_sub(1).map_or(0, |last| tokens[last].span.end)..token.span.start];
        page.write(*token, gap.matches('\n').count().max(gap.matches('\r').count()));
    }
    Ok(if page.text.is_empty() { page.text } else { page.text + "\n" })
}

/// What `contraction` of `source` computes, on one line, with no comments, sizes or schedules.
pub fn one_line(source: &Source, contraction: &Contraction) -> String {
    let sizes = contraction.sizes.iter().map(|block| block.span);
    let mut blocks: Vec<Span> = sizes.chain(contraction.schedules.iter().map(|block| block.span)).collect();
    blocks.sort_by_key(|block| block.start);
    let mut page = Page::new(&[]);
    tokens(contraction.span.of(&source.text))
        .filter(|token| !token.is_comment() && !covers(&blocks, contraction.span.start + token.span.start))
        .for_each(|token| page.write(token, 0));
    page.text
}

/// Whether one of `spans`, which are in order, holds `position`.
fn covers(spans: &[Span], position: usize) -> bool {
    spans.get(spans.partition_point(|span| span.end <= position)).is_some_and(|span| span.start <= position)
}

/// An open bracket.
struct Open<'a> {
    bracket: &'a str,
    /// The indentation of the line that it belongs to, and so of its partner.
    outer: usize,
    /// The indentation of the lines inside.
    inner: usize,
}

/// The text so far, and what the next token's place depends on.
#[derive(Default)]
struct Page<'a> {
    text: String,
    line_start: usize,
    indent: usize,
    open: Vec<Open<'a>>,
    last: Option<Token<'a>>,
    /// Whether the last token of code ends an operand, so that a sign after it is an operator.
    after_operand: bool,
    after_sign: bool,
    /// Whether a contraction has ended, and the blank line after it is still to come.
    owes_blank_line: bool,
    in_statement: bool,
    /// Where contractions and the parts of their bodies start and end.
    starts: HashSet<usize>,
    ends: HashSet<usize>,
    closing_braces: HashSet<usize>,
    schedules: Vec<Span>,
}

impl<'a> Page<'a> {
    fn new(contractions: &[Contraction]) -> Page<'a> {
        let mut page = Page::default();
        for contraction in contractions {
            page.closing_braces.insert(contraction.span.end - 1);
            page.schedules.extend(contraction.schedules.iter().map(|block| block.span));
            let parts =
                (contraction.statements.iter().map(|statement| statement.span))
                    .chain(contraction.settings.iter().map(|setting| {
                        setting.values.iter().fold(setting.name.span, |whole, word| whole.to(word.span))
                    }))
                    .chain(contraction.sizes.iter().map(|block| block.span))
                    .chain(contraction.schedules.iter().map(|block| block.span));
            for part in parts.chain([contraction.span]) {
                page.starts.insert(part.start);
                page.ends.insert(part.end);
            }
        }
        page
    }

    /// Adds `token`, which followed `breaks` line breaks.
    fn write(&mut self, token: Token<'a>, breaks: usize) {
        let start = token.span.start;
        let must_break = self.starts.contains(&start) || self.closing_braces.contains(&start);
        match self.last {
            Some(last) if breaks > 0 || must_break => self.break_line(last, token, breaks),
            Some(_) if token.is_comment() => self.text.push_str("  "),
            Some(last) if self.is_spaced(last, token) => self.text.push(' '),
            _ => {}
        }
        self.text.push_str(token.text.trim_end());
        self.last = Some(token);
        if !token.is_comment() {
            self.follow(token);
        }
    }

    fn break_line(&mut self, last: Token, token: Token, breaks: usize) {
        let closes = matches!(token.text, ")" | "]" | "}");
        let is_padding = closes || matches!(last.text, "(" | "[" | "{");
        let is_blank = std::mem::take(&mut self.owes_blank_line) || (breaks > 1 && !is_padding);
        let in_body = self.open.len() == 1 && self.open[0].bracket == "{";
        self.indent = match self.open.last_mut() {
            Some(open) if closes => open.outer,
            Some(_) if in_body => INDENT * (1 + usize::from(self.in_statement && token.text != "{")),
            Some(open) => {
                // With nothing beside the bracket, there is nothing to line up with.
                if last.text == open.bracket || (last.is_comment() && ends_in(&self.text, last, open.bracket)) {
                    open.inner = open.outer + INDENT;
                }
                open.inner
            }
            None => INDENT * usize::from(self.in_statement && token.text != "{"),
        };
        self.text.push_str(if is_blank { "\n\n" } else { "\n" });
        self.line_start = self.text.len();
        self.text.extend(std::iter::repeat_n(' ', self.indent));
    }

    fn is_spaced(&self, last: Token, token: Token) -> bool {
        let in_schedule = covers(&self.schedules, token.span.start);
        match (last.text, token.text) {
            ("-", _) | (_, "-") if in_schedule && last.span.end == token.span.start => false,
            ("=", _) | (_, "=") if in_schedule => false,
            // Outside all brackets, these enclose type parameters.
            ("<" | ">", _) | (_, "<" | ">") if self.open.is_empty() => false,
            (":", _) | (_, ":") if self.open.last().is_some_and(|open| open.bracket == "[") => last.text == ",",
            ("let", "(") => true,
            (_, "," | ":" | ")" | "]") | ("(" | "[", _) | ("{", "}") => false,
            ("else", "[") => false,
            (_, "(" | "[") if self.after_operand => false,
            ("*", _) | (_, "*") => !self.open.iter().any(|open| open.bracket == "["),
            _ => in_schedule || !self.after_sign,
        }
    }

    /// Takes note of a token of code that has just been written.
    fn follow(&mut self, token: Token<'a>) {
        let column = self.text.len() - self.line_start;
        self.in_statement |= self.starts.contains(&token.span.start);
        match token.text {
            "{" if self.open.is_empty() => {
                self.open.push(Open { bracket: "{", outer: 0, inner: INDENT });
                self.in_statement = false;
            }
            bracket @ ("(" | "[" | "{") => {
                let aligned = column + usize::from(bracket == "{");
                let inner =
                    if aligned > WIDEST_ALIGNMENT { self.indent.min(WIDEST_ALIGNMENT) + INDENT } else { aligned };
                self.open.push(Open { bracket, outer: self.indent, inner });
            }
            ")" | "]" | "}" => drop(self.open.pop()),
            _ => {}
        }
        self.in_statement &= !self.ends.contains(&token.span.end);
        self.owes_blank_line = self.closing_braces.contains(&token.span.start);
        self.after_sign = matches!(token.text, "-" | "+") && !self.after_operand;
        self.after_operand = match token.text {
            "and" | "or" | "not" => false,
            "if" if self.open.last().is_some_and(|open| open.bracket == "[") => !self.after_operand,
            "else" => !self.after_operand || self.starts.contains(&token.span.start),
            text => token.is_word() || matches!(text, ")" | "]"),
        };
    }
}

/// Lines are not lined up with a bracket further right than this.
const WIDEST_ALIGNMENT: usize = 60;

/// Whether `bracket` is the last thing in `text` before the `comment` that ends it.
fn ends_in(text: &str, comment: Token, bracket: &str) -> bool {
    text[..text.len() - comment.text.trim_end().len()].trim_end_matches(' ').ends_with(bracket)
}
