//! YAML 1.1 as PyYAML reads it: its plain scalars, aliases, `<<` merges, and the last of two equal keys.
//!
//! Unlike there, a number or a truth value may stand in quotes.

use super::error::{Read, ReadError};
use super::node::{Node, Scalar, Value};
use libyaml_safer::{Event, EventData, Parser, ScalarStyle};
use miette::SourceSpan;
use std::collections::HashMap;
use std::io::BufReader;
use std::sync::Arc;

const MAX_BYTES: usize = 64 << 20;
/// The most nodes in a file, counting what an alias stands for each time that it is used.
const MAX_NODES: u64 = 4_000_000;
const MAX_DEPTH: usize = 64;
/// A long scalar counts as a node for each this many bytes, so that aliases cannot multiply it without limit.
const BYTES_PER_NODE: usize = 256;

/// The one document in `text`; null if there is none.
pub fn parse(text: &str) -> Read<Node> {
    if text.len() > MAX_BYTES {
        return Err(ReadError::Limit { what: "the number of bytes", limit: MAX_BYTES as u64, span: (0, 0).into() });
    }
    // libyaml-safer panics on a few damaged inputs.
    std::panic::catch_unwind(|| {
        let mut parser = Parser::new();
        // The parser decodes all that it is handed at once, to four bytes a character.
        parser.set_input(BufReader::new(text.as_bytes()));
        Composer { text, parser, anchors: HashMap::new(), nodes: 0, deepest: 0 }.document()
    })
    .unwrap_or_else(|_| Err(syntax("the file is damaged", (0, 0).into())))
}

/// An anchored node, with what each use of it adds to the tree.
struct Anchored {
    node: Node,
    nodes: u64,
    height: usize,
}

struct Composer<'a> {
    text: &'a str,
    parser: Parser<BufReader<&'a [u8]>>,
    anchors: HashMap<String, Anchored>,
    nodes: u64,
    /// The greatest depth reached inside the node that is being read.
    deepest: usize,
}

impl Composer<'_> {
    fn document(&mut self) -> Read<Node> {
        let mut root = None;
        loop {
            let event = self.next()?;
            match event.data {
                EventData::StreamEnd => return Ok(root.unwrap_or_else(|| Node::null((0, 0).into()))),
                EventData::DocumentStart { .. } if root.is_some() => {
                    return Err(syntax("a second document starts", span_of(&event)));
                }
                EventData::DocumentStart { .. } => root = self.child(0)?,
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Read<Event> {
        self.parser.parse().map_err(|error| {
            let is_forbidden = |c: char| c.is_control() && !"\t\r\n\u{85}".contains(c);
            let offset = error.problem_mark().map(|mark| mark.index as usize).or_else(|| self.text.find(is_forbidden));
            let offset = self.text.floor_char_boundary(offset.unwrap_or(0));
            let help = self.text[offset..].starts_with('\t').then(|| "YAML is indented with spaces, not tabs".into());
            let problem = format!("{} {}", error.problem(), error.context().unwrap_or_default());
            ReadError::Syntax { problem: problem.trim_end().into(), span: (offset, 0).into(), help }
        })
    }

    /// The next node, or `None` at the end of the enclosing collection.
    fn child(&mut self, depth: usize) -> Read<Option<Node>> {
        let event = self.next()?;
        let span = span_of(&event);
        let (nodes_before, deepest_before) = (self.nodes, std::mem::take(&mut self.deepest));
        self.grow(1, depth, span)?;
        let (anchor, value) = match event.data {
            EventData::Scalar { anchor, tag, value, style, .. } => {
                self.grow((value.len() / BYTES_PER_NODE) as u64, depth, span)?;
                let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| tag.ends_with(":str"));
                (anchor, Value::Scalar(if is_text { resolve_quoted(&value) } else { resolve(&value) }, value.into()))
            }
            EventData::SequenceStart { anchor, .. } => (anchor, Value::List(self.children(depth + 1)?.into())),
            EventData::MappingStart { anchor, .. } => (anchor, mapping(self.children(depth + 1)?)?),
            EventData::Alias { anchor } => (None, self.alias(&anchor, depth, span)?),
            _ => {
                (self.nodes, self.deepest) = (nodes_before, deepest_before);
                return Ok(None);
            }
        };
        let node = Node { span, value };
        if let Some(anchor) = anchor {
            let (nodes, height) = (self.nodes - nodes_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), nodes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize) -> Read<Vec<Node>> {
        std::iter::from_fn(|| self.child(depth).transpose()).collect()
    }

    fn alias(&mut self, anchor: &str, depth: usize, span: SourceSpan) -> Read<Value> {
        let Some(anchored) = self.anchors.get(anchor) else {
            return Err(syntax(&format!("no complete node before this has the anchor `{anchor}`"), span));
        };
        let value = anchored.node.value.clone();
        self.grow(anchored.nodes, depth + anchored.height, span)?;
        Ok(value)
    }

    fn grow(&mut self, nodes: u64, depth: usize, span: SourceSpan) -> Read<()> {
        self.nodes += nodes;
        self.deepest = self.deepest.max(depth);
        if self.nodes > MAX_NODES {
            let what = "the number of YAML nodes, with aliases expanded,";
            return Err(ReadError::Limit { what, limit: MAX_NODES, span });
        }
        if depth > MAX_DEPTH {
            return Err(ReadError::Limit { what: "the nesting of YAML", limit: MAX_DEPTH as u64, span });
        }
        Ok(())
    }
}

fn span_of(event: &Event) -> SourceSpan {
    (event.start_mark.index as usize..event.end_mark.index.max(event.start_mark.index) as usize).into()
}

fn syntax(problem: &str, span: SourceSpan) -> ReadError {
    ReadError::Syntax { problem: problem.into(), span, help: None }
}

/// A map from alternating keys and values. Its own keys beat merged ones, and an earlier merge beats a later one.
fn mapping(children: Vec<Node>) -> Read<Value> {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    for (key, value) in itertools::Itertools::tuples(children.into_iter()) {
        if !matches!(key.value, Value::Scalar(Scalar::Merge, _)) {
            own.push((key, value));
            continue;
        }
        for map in value.list().unwrap_or(std::slice::from_ref(&value)).iter().rev() {
            merged.extend_from_slice(map.map()?);
        }
    }
    let mut entries: Vec<(Node, Node)> = Vec::with_capacity(own.len());
    let mut positions: HashMap<Arc<str>, usize> = HashMap::new();
    for (key, value) in merged.into_iter().chain(own) {
        let Value::Scalar(_, name) = &key.value else { return Err(key.expected("a name as the key")) };
        match *positions.entry(name.clone()).or_insert(entries.len()) {
            position if position < entries.len() => entries[position] = (key, value),
            _ => entries.push((key, value)),
        }
    }
    Ok(Value::Map(entries.into()))
}

/// The type of a scalar that has no quotes.
fn resolve(text: &str) -> Scalar {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Scalar::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Scalar::Bool(false),
        "<<" => Scalar::Merge,
        _ => integer(text).map(Scalar::Integer).or_else(|| float(text).map(Scalar::Float)).unwrap_or(Scalar::Text),
    }
}

/// The type of a scalar in quotes. No key takes both text and numbers, so `"-1"` can only mean the number.
fn resolve_quoted(text: &str) -> Scalar {
    match (text.trim().parse(), resolve(text.trim())) {
        (Ok(decimal), _) => Scalar::Integer(decimal),
        (_, Scalar::Null | Scalar::Merge) => Scalar::Text,
        (_, scalar) => scalar,
    }
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) || unsigned.contains(['-', '+']) {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let magnitude = match digits.as_bytes() {
        [b'0', b'x', ..] => i64::from_str_radix(&digits[2..], 16).ok(),
        [b'0', b'b', ..] => i64::from_str_radix(&digits[2..], 2).ok(),
        [b'0', ..] => i64::from_str_radix(&digits, 8).ok(),
        _ => digits.parse().ok(),
    }?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// A float needs a point, and its exponent needs a sign: `1e3` is text.
fn float(text: &str) -> Option<f64> {
    let exponent_has_sign = text.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['-', '+']));
    (text.contains('.') && exponent_has_sign).then(|| text.replace('_', "").parse().ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_scalars_have_the_types_that_pyyaml_gives_them() {
        use Scalar::*;
        let cases = [
            ("True", Bool(true)),
            ("off", Bool(false)),
            ("N", Text),
            ("y", Text),
            ("1e3", Text),
            ("1.5e+3", Float(1500.0)),
            ("010", Integer(8)),
            ("09", Text),
            ("-1_000", Integer(-1000)),
            ("0x10", Integer(16)),
            ("4xi8", Text),
            ("4.14.0", Text),
            ("~", Null),
        ];
        for (text, scalar) in cases {
            assert_eq!(resolve(text), scalar, "{text}");
        }
    }

    #[test]
    fn the_last_key_wins_and_own_keys_beat_merged_ones() {
        let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 8, <<: [*a, *b], x: 9}\n";
        let root = parse(text).unwrap();
        let get = |key| root.get("c").unwrap().get(key).unwrap().integer().unwrap();
        assert_eq!([get("x"), get("y"), get("z")], [9, 1, 2]);
        assert_eq!(parse("[1,3]#note").unwrap().integers_in(0..=9).unwrap(), [1, 3]);
    }

    #[test]
    fn aliases_count_towards_the_limits() {
        let chain = |width: usize, levels: usize| {
            let level = |n: usize| format!("- &a{} [{}]\n", n + 1, vec![format!("*a{n}"); width].join(","));
            parse(&format!("- &a0 x\n{}", (0..levels).map(level).collect::<String>()))
        };
        assert!(chain(10, 5).is_ok());
        assert!(matches!(chain(10, 30), Err(ReadError::Limit { limit: MAX_NODES, .. })));
        assert!(matches!(chain(1, 1000), Err(ReadError::Limit { limit: 64, .. })));
        assert!(matches!(parse(&"[".repeat(100_000)), Err(ReadError::Limit { limit: 64, .. })));
        assert!(matches!(parse("&a [*a]"), Err(ReadError::Syntax { .. })));
    }
}
