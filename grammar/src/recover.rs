//! Parses a text that has mistakes, to find all of them and all that is sound.
//!
//! Each heading and statement is parsed alone. What fails is overwritten with spaces, which keeps the places of the
//! rest, and the text is then parsed again.

use crate::ast::{Contraction, Name};
use crate::habits::slips;
use crate::limits::{self, ERRORS};
use crate::parse::{contractions, statements};
use crate::pieces::{Pieces, divide};
use crate::token::{Token, tokens};
use crate::{ErrorKind, Source, SourceError, Span};

/// All that could be read of a text.
#[derive(Debug, Default)]
pub struct Recovered {
    /// The contractions whose headings parse, each with those of its statements that do.
    pub contractions: Vec<Contraction>,
    /// What is left out, in order.
    pub gaps: Vec<Gap>,
    /// The mistakes, with no source attached. The search ends once there are more than [`ERRORS`].
    pub errors: Vec<SourceError>,
}

/// A contraction or a statement that does not parse.
#[derive(Debug)]
pub struct Gap {
    /// Its place.
    pub span: Span,
    /// What it seems to define.
    pub names: Vec<Name>,
    /// Whether it is a whole contraction.
    pub is_contraction: bool,
}

/// Parses as much of `source` as it can.
pub fn recover(source: &Source) -> Recovered {
    let first = match limits::enforce_before_parsing(source).and_then(|()| contractions(&source.text, "the text")) {
        Ok(contractions) => match swallowed_let(&source.text, &contractions) {
            Some(error) => error,
            None => return Recovered { contractions, ..Recovered::default() },
        },
        Err(error) if error.kind() == ErrorKind::Limit => {
            return Recovered { errors: vec![error], ..Recovered::default() };
        }
        Err(error) => error,
    };
    let (mut found, mut mended) = (Recovered::default(), source.text.clone());
    for slip in slips(&source.text).take(ERRORS + 1) {
        overwrite(&mut mended, slip.span, slip.meant);
        found.errors.push(slip.error);
    }
    let code: Vec<Token> = tokens(&mended).filter(|token| !token.is_comment()).collect();
    // It gets the tokens that are sound, and has room for a last brace.
    let mut sound = " ".repeat(mended.len() + 1);
    let mut open_ends = Vec::new();
    for pieces in divide(&mended, &code) {
        open_ends.extend(found.read(&mended, pieces, &mut sound));
        if found.errors.len() > ERRORS {
            return found;
        }
    }
    if found.errors.is_empty() {
        found.errors.push(first);
        return found;
    }
    found.contractions = contractions(&sound, "the text").unwrap_or_default();
    for contraction in &mut found.contractions {
        contraction.span.end -= usize::from(open_ends.contains(&(contraction.span.end - 1)));
    }
    found
}

/// The error for a statement that is cut short, and has taken the `let` of the next for the name of an operand.
fn swallowed_let(text: &str, contractions: &[Contraction]) -> Option<SourceError> {
    let mut nodes = contractions.iter().flat_map(|it| &it.statements).flat_map(|statement| statement.value.nodes());
    let name = nodes.find_map(|node| node.as_name().filter(|name| name.text == "let"))?;
    // A name `let` is declared, and there no word follows it on its line.
    let code: Vec<Token> = tokens(text).filter(|token| !token.is_comment()).collect();
    let is_keyword = |three: &[Token]| {
        three[1].starts_line(text, three[0])
            && three[2].is_word()
            && !three[2].starts_line(text, three[1])
            && three[2].text != "if"
    };
    let error =
        SourceError::new(ErrorKind::Syntax, "expected an expression, but found `let`").at(name.span, "unexpected");
    code.windows(3).filter(|three| three[1].text == "let").all(is_keyword).then_some(error)
}

impl Recovered {
    /// Copies what parses of one contraction to `sound`. If its closing brace is missing, gives where one was put.
    fn read(&mut self, text: &str, pieces: Pieces, sound: &mut String) -> Option<usize> {
        let Pieces { heading, statements: all, closing_brace } = pieces;
        let (last, brace) = (all.last().unwrap_or(&heading), heading[heading.len() - 1]);
        let whole = heading[0].span.to(closing_brace.map_or(span(last), |brace| brace.span));
        let closed = span(heading).of(text).to_owned() + if brace.text == "{" { "}" } else { "" };
        let has_heading = self.note(heading, contractions(&closed, "the heading").map(drop));
        if !has_heading {
            let names = heading.get(1).filter(|token| token.is_word()).map(name).into_iter().collect();
            self.gaps.push(Gap { span: whole, names, is_contraction: true });
        }
        let mut keep = |piece: &[Token]| piece.iter().for_each(|token| overwrite(sound, token.span, token.text));
        let mut ends_well = has_heading;
        for statement in &all {
            ends_well = self.note(statement, statements(span(statement).of(text)));
            match (has_heading, ends_well) {
                _ if self.errors.len() > ERRORS => return None,
                (true, true) => keep(statement),
                (true, false) => {
                    self.gaps.push(Gap { span: span(statement), names: defined(statement), is_contraction: false })
                }
                (false, _) => {}
            }
        }
        if !has_heading {
            return None;
        }
        keep(heading);
        let end = closing_brace.map_or(whole.end, |brace| brace.span.start);
        overwrite(sound, Span { start: end, end: end + 1 }, "}");
        // A statement that is cut short may have taken the brace for its own.
        if closing_brace.is_none() && ends_well {
            let error = SourceError::new(ErrorKind::Syntax, "the `}` that ends the contraction is missing");
            let error = error.at(last[last.len() - 1].span, "the contraction ends after this");
            self.errors.push(error.at(brace.span, "this `{` is still open"));
        }
        closing_brace.is_none().then_some(end)
    }

    /// Whether `piece` has `parsed`.
    fn note(&mut self, piece: &[Token], parsed: Result<(), SourceError>) -> bool {
        parsed.map_err(|error| self.errors.push(error.shifted(piece[0].span.start))).is_ok()
    }
}

fn span(piece: &[Token]) -> Span {
    piece[0].span.to(piece[piece.len() - 1].span)
}

fn name(token: &Token) -> Name {
    Name { text: token.text.to_owned(), span: token.span }
}

/// The names on the left of what may be a statement.
fn defined(statement: &[Token]) -> Vec<Name> {
    let left = statement.iter().take_while(|token| token.is_word() || matches!(token.text, "(" | ","));
    left.filter(|token| token.is_word() && token.text != "let").take(limits::RESULTS).map(name).collect()
}

/// Puts `new` and then spaces in the place of `span`.
fn overwrite(text: &mut String, span: Span, new: &str) {
    text.replace_range(span.start..span.end, &(new.to_owned() + &" ".repeat(span.end - span.start - new.len())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_every_example_parse_alone() {
        for file in std::fs::read_dir("../examples").unwrap().map(|entry| entry.unwrap().path()) {
            if file.extension().is_some_and(|extension| extension == "contraction") {
                let sound = Source::new("sound", std::fs::read_to_string(&file).unwrap());
                let recovered = recover(&Source::new("with a slip", sound.text.clone() + ";"));
                assert_eq!(recovered.errors.len(), 1, "{}: {:?}", file.display(), recovered.errors);
                assert_eq!(recovered.contractions, crate::parse(&sound).unwrap());
            }
        }
    }
}
