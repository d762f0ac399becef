//! Words, punctuation and comments, for the jobs that need no tree: limits, layout, and texts that do not parse.

use crate::Span;

/// A word, a sign or a comment.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// What it says.
    pub text: &'a str,
    /// Its place.
    pub span: Span,
}

impl Token<'_> {
    /// Whether it is a comment.
    pub fn is_comment(&self) -> bool {
        self.text.starts_with('#')
    }

    /// Whether it is a name, a keyword or a number.
    pub fn is_word(&self) -> bool {
        self.text.starts_with(is_in_word)
    }

    /// Whether an operator may follow it.
    pub(crate) fn ends_operand(&self) -> bool {
        matches!(self.text, ")" | "]") || (self.is_word() && !matches!(self.text, "and" | "or" | "not" | "if" | "else"))
    }

    /// Whether it is on a later line of `text` than `earlier`.
    pub fn starts_line(&self, text: &str, earlier: Token) -> bool {
        text[earlier.span.end..self.span.start].contains(['\n', '\r'])
    }
}

/// Splits any text, valid or not.
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = text[end..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let length = match rest.chars().next()? {
            '#' => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            first if is_in_word(first) => word_length(rest),
            _ if ["->", "<=", ">=", "==", "!=", "<<", ">>", "//"].iter().any(|pair| rest.starts_with(pair)) => 2,
            first => first.len_utf8(),
        };
        let start = text.len() - rest.len();
        end = start + length;
        Some(Token { text: &rest[..length], span: Span { start, end } })
    })
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

fn word_length(text: &str) -> usize {
    let run = |text: &str| text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    let (word, rest) = text.split_at(run(text));
    let is_number = word.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let has_signed_exponent = is_number && word.ends_with(['e', 'E']) && rest.starts_with(['+', '-']);
    word.len() + if has_signed_exponent { 1 + run(&rest[1..]) } else { 0 }
}
