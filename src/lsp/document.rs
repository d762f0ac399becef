//! A text that is open in the editor: its positions, its errors and its formatting.

use super::protocol::{Change, Position, Range};
use einsmith_compiler::program::{Analysis, Source, SourceError};
use einsmith_grammar::Span;
use itertools::Itertools;
use miette::Diagnostic;
use serde_json::{Value, json};
use std::cell::OnceCell;

/// The protocol's severity of an error.
const ERROR: u8 = 1;

pub(super) struct Document {
    source: Source,
    pub(super) version: Option<i64>,
    /// Where each line starts.
    lines: Vec<usize>,
    analysis: OnceCell<Analysis>,
}

impl Document {
    pub(super) fn new(text: String, version: Option<i64>) -> Document {
        let ends = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
        let lines = [0].into_iter().chain(ends.map(|(at, _)| at + 1)).collect();
        Document { source: Source::new("the file", text), version, lines, analysis: OnceCell::new() }
    }

    pub(super) fn text(&self) -> &str {
        &self.source.text
    }

    pub(super) fn analysis(&self) -> &Analysis {
        self.analysis.get_or_init(|| Analysis::of(&self.source))
    }

    pub(super) fn edit(&mut self, Change { range, text }: Change, version: Option<i64>) {
        let [start, end] = range.map_or([0, self.text().len()], |it| [it.start, it.end].map(|it| self.offset(it)));
        *self = Document::new([&self.text()[..start], &text, &self.text()[end.max(start)..]].concat(), version);
    }

    /// The byte at `position`. One past the end of its line or of the text means that end.
    pub(super) fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.lines.get(position.line) else { return self.text().len() };
        let (line, mut units) = (self.text()[start..].split(['\n', '\r']).next().unwrap_or_default(), 0);
        let passes = |(_, letter): &(usize, char)| {
            units += letter.len_utf16();
            units > position.character
        };
        start + line.char_indices().find(passes).map_or(line.len(), |(at, _)| at)
    }

    fn position(&self, offset: usize) -> Position {
        let line = self.lines.partition_point(|&start| start <= offset) - 1;
        Position { line, character: self.text()[self.lines[line]..offset].encode_utf16().count() }
    }

    pub(super) fn range(&self, span: Span) -> Range {
        Range { start: self.position(span.start), end: self.position(span.end) }
    }

    pub(super) fn diagnostics(&self, uri: &str) -> Vec<Value> {
        let diagnostic = |error: &SourceError| {
            let related = error.places().iter().skip(1).map(
                |(span, label)| json!({ "location": { "uri": uri, "range": self.range(*span) }, "message": label }),
            );
            json!({
                "range": self.range(error.span().unwrap_or_default()),
                "severity": ERROR,
                "source": "einsmith",
                "message": format!("{error}{}", error.help().map(|help| format!("\nhelp: {help}")).unwrap_or_default()),
                "relatedInformation": related.collect_vec(),
            })
        };
        self.analysis().errors.iter().map(diagnostic).collect()
    }

    /// The edits that format it, if it parses.
    pub(super) fn formatting(&self) -> Option<Value> {
        let ending = if self.text().contains("\r\n") { "\r\n" } else { "\n" };
        let formatted = einsmith_grammar::format(&self.source).ok()?.replace('\n', ending);
        let whole = self.range(Span { start: 0, end: self.text().len() });
        Some(if formatted == self.text() { json!([]) } else { json!([{ "range": whole, "newText": formatted }]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_count_utf16_units_in_lines_of_any_ending() {
        let document = Document::new("é😀x\r\nab\rc\n".to_owned(), None);
        let at = |line, character| Position { line, character };
        for (offset, position) in
            [(0, at(0, 0)), (2, at(0, 1)), (6, at(0, 3)), (9, at(1, 0)), (12, at(2, 0)), (14, at(3, 0))]
        {
            assert_eq!((document.offset(position), document.position(offset)), (offset, position));
        }
        // Inside a surrogate pair, past a line's end, and past the text's.
        assert_eq!([at(0, 2), at(0, 99), at(9, 0)].map(|position| document.offset(position)), [2, 7, 14]);
    }
}
