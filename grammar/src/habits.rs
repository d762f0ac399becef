//! Habits from Python, NumPy, C and print, each with what is written here instead.

use crate::rules::Rule;
use crate::token::{Token, tokens};
use crate::{ErrorKind, SourceError, Span, nearest};

/// What NumPy's and PyTorch's names start with.
const MODULES: [&str; 8] = ["np", "numpy", "torch", "F", "math", "jnp", "jax", "scipy"];

const DOCSTRING: &str = "\"\"\"";

/// A habit whose meaning is plain, so that the rest of its statement can still be checked.
pub(crate) struct Slip {
    pub error: SourceError,
    pub span: Span,
    /// What is meant. It is no longer than the span.
    pub meant: &'static str,
}

/// The slips of `text`, which has a syntax error.
pub(crate) fn slips(text: &str) -> impl Iterator<Item = Slip> {
    let code: Vec<Token> = tokens(text).filter(|token| !token.is_comment()).collect();
    let mut end = 0;
    (0..code.len()).filter_map(move |at| {
        let previous = at.checked_sub(1).map(|last| code[last]);
        (code[at].span.start >= end).then(|| slip(text, previous, &code[at..]))?.inspect(|slip| end = slip.span.end)
    })
}

/// The slip that starts `rest`.
fn slip(text: &str, previous: Option<Token>, rest: &[Token]) -> Option<Slip> {
    let (first, next) = (rest[0], rest.get(1).filter(|next| next.span.start == rest[0].span.end));
    let pair = next.map_or(first.span, |next| first.span.to(next.span));
    let enclosed = |open: &str, close: &str| {
        let inside = first.span.start + open.len();
        Span {
            end: text[inside..].find(close).map_or(text.len(), |length| inside + length + close.len()),
            ..first.span
        }
    };
    let (span, meant, message, help) = match (first.text, next.map(|next| next.text)) {
        ("*", Some("*")) if is_whole(&rest[2..]) => {
            (pair, "^", "there is no operator `**`", "a power is written `x ^ 2`")
        }
        ("/", Some("*")) => (enclosed("/*", "*/"), "", "`/*` starts no comment", "a comment starts with `#`"),
        ("\"", _) if text[first.span.start..].starts_with(DOCSTRING) => {
            (enclosed(DOCSTRING, DOCSTRING), "", "there are no docstrings", "a comment starts with `#`")
        }
        ("]", Some("[")) => (pair, ",", "a second `[` follows", "subscripts share one pair, as in `A[m, k]`"),
        (";", _) => (first.span, "", "there is no `;`", "statements need nothing between them"),
        ("×" | "·" | "∗", _) => (first.span, "*", "this sign is not ASCII", "a product is written `*`"),
        ("−" | "–", _) => (first.span, "-", "this sign is not ASCII", "a difference is written `-`"),
        ("//", _) if starts_comment(text, previous, rest) => {
            let length = text[first.span.start..].find(['\n', '\r']).unwrap_or(text.len() - first.span.start);
            (Span { end: first.span.start + length, ..first.span }, "", "`//` divides", "a comment starts with `#`")
        }
        (word, _) if word.split_once('.').is_some_and(|(module, _)| MODULES.contains(&module)) => {
            let prefix = Span { end: first.span.start + word.rfind('.')? + 1, ..first.span };
            let is_transpose = word.ends_with(".T") || word.ends_with(".shape");
            (!is_transpose).then_some((prefix, "", "there are no modules", "functions and types need no prefix"))?
        }
        _ => return None,
    };
    let label = if meant.is_empty() { "remove this".to_owned() } else { format!("write `{meant}`") };
    Some(Slip { error: SourceError::new(ErrorKind::Syntax, message).at(span, label).advise(help), span, meant })
}

/// Whether `rest` starts with a whole number.
fn is_whole(rest: &[Token]) -> bool {
    rest.iter().take(2).find(|token| token.text != "-").is_some_and(|token| token.text.parse::<u32>().is_ok())
}

/// Whether the `//` that starts `rest` cannot be a division.
fn starts_comment(text: &str, previous: Option<Token>, rest: &[Token]) -> bool {
    let is_prose = matches!(rest, [slashes, first, second, ..]
        if first.is_word() && second.is_word() && second.ends_operand() && !second.starts_line(text, *slashes))
        && !rest.get(3).is_some_and(|third| matches!(third.text, "[" | "=" | "{"))
        && rest[2].text != "let";
    is_prose || !previous.is_some_and(|previous| previous.ends_operand())
}

/// The way out where the parser, which expects `rules`, meets `found` after the tokens `before` of one statement.
pub(crate) fn advice(before: &[Token], found: &str, rules: &[Rule]) -> Option<String> {
    let [first, previous] = [before.first(), before.last()].map(|token| token.map_or("", |token| token.text));
    let help = match (if first.is_empty() { found } else { first }, previous, found) {
        ("def" | "fn" | "function" | "kernel", ..) if !rules.contains(&Rule::operator) => {
            "a definition is written `contraction name(A: f32[m, k]) -> y: f32[m] { … }`"
        }
        ("import" | "from", "", _) => "nothing is imported: functions such as `exp` are built in",
        ("return", ..) => "there is no `return`: assign the result that `->` declares, as in `C[m, n] = …`",
        ("for" | "while", ..) | (_, _, "for") => {
            "there are no loops: an index on the left takes every value, and `sum[k](…)` adds up over `k`"
        }
        (_, _, "/" | "//") if !rules.contains(&Rule::operator) => "a comment starts with `#`",
        (_, _, "+" | "-" | "*") if rules.contains(&Rule::equals) => {
            "a tensor is assigned once: write the reduction out, as in `C[m, n] = sum[k](…)`"
        }
        (_, _, "&" | "|" | "!" | "~") => "the logical operators are `and`, `or` and `not`",
        (_, "if", _) | (_, _, "if") if !rules.contains(&Rule::close_bracket) => {
            "a choice is written `select(condition, a, b)`"
        }
        (_, "*", "*") => "a power is written `pow(x, y)`, or `x ^ 2` for a whole constant",
        ("let", _, ",") if rules.contains(&Rule::equals) => "several names stand in parentheses: `let (a, b) = f(X)`",
        (_, "(", "\"" | "'") if before.iter().rev().nth(1).is_some_and(|it| it.text == "float") => {
            "infinity is written `inf`, and NaN `nan`"
        }
        (_, _, "?") => "a choice is written `select(condition, a, b)`",
        (_, _, "@") => "a matrix product is written `C[m, n] = sum[k](A[m, k] * B[k, n])`",
        (_, _, "\"" | "'") => "there are no strings: the einsum `mk,kn->mn` is `C[m, n] = sum[k](A[m, k] * B[k, n])`",
        (_, _, "=") if rules.contains(&Rule::operator) => "a comparison is written `==`",
        (_, _, ":") if rules.contains(&Rule::open_brace) => "the statements stand in braces",
        (_, _, ",") if rules.contains(&Rule::where_word) => {
            "several results stand in parentheses, as in `-> (low: f32[m], high: f32[m])`"
        }
        _ if found.starts_with(|letter: char| letter.is_ascii_digit()) && found.ends_with(['f', 'F', 'u', 'L']) => {
            "a number has no suffix: it takes the type of what it is combined with"
        }
        _ if let Some((_, attribute)) = found.rsplit_once('.')
            && attribute.starts_with(char::is_alphabetic) =>
        {
            of_attribute(attribute)
        }
        _ if rules.contains(&Rule::arrow) => "the result follows the inputs, as in `-> C: f32[m, n]`",
        _ if rules == [Rule::colon] => "a parameter is written `A: f32[m, k]`, or `alpha: f32` for a scalar",
        _ if before.iter().any(|token| token.text == "//") => "`//` divides, and a comment starts with `#`",
        _ if !found.is_ascii() => "outside comments, only ASCII is used",
        _ => {
            let keyword = |word| nearest(word, ["contraction", "column_major", "where", "sizes", "schedule", "let"]);
            let (word, near) = [found, previous].into_iter().find_map(|word| Some((word, keyword(word)?)))?;
            return (word != near).then(|| format!("did you mean `{near}` for `{word}`?"));
        }
    };
    Some(help.to_owned())
}

fn of_attribute(attribute: &str) -> &'static str {
    match attribute {
        "T" | "t" | "mT" | "transpose" | "permute" | "swapaxes" => {
            "a transpose is the subscripts in another order, as in `B[n, k]`"
        }
        "shape" | "size" => "the extent of the index `k` is `len(k)`",
        "sum" | "mean" | "max" | "min" | "prod" | "argmax" | "argmin" | "any" | "all" => {
            "a reduction names its indices, as in `sum[k](A[m, k])`"
        }
        "astype" | "to" | "float" | "half" | "double" => "a cast is written `f32(x)`",
        "reshape" | "view" | "flatten" => "a reshape is arithmetic in a subscript, as in `X[i / 64, i % 64]`",
        _ => "tensors have no attributes or methods: a function is called as in `exp(X[i])`",
    }
}
