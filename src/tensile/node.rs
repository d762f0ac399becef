//! A YAML tree that knows where each part was written, and the questions that the reader asks of it.

use super::error::{MOST_NOTES, Note, Read, ReadError, nearest};
use miette::SourceSpan;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A value and its place. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Node {
    pub span: SourceSpan,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// The text is kept because Tensile's `0x1` (a padding) is also a hexadecimal number.
    Scalar(Scalar, Arc<str>),
    List(Arc<[Node]>),
    /// Its keys are distinct scalars.
    Map(Arc<[(Node, Node)]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text,
    /// The key `<<`.
    Merge,
}

impl Node {
    pub fn null(span: SourceSpan) -> Node {
        Node { span, value: Value::Scalar(Scalar::Null, "".into()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Scalar(Scalar::Null, _))
    }

    /// Whether Python would take the value for true.
    pub fn is_on(&self) -> bool {
        match &self.value {
            Value::Scalar(Scalar::Null | Scalar::Bool(false) | Scalar::Integer(0), _) => false,
            Value::Scalar(Scalar::Float(value), _) => *value != 0.0,
            Value::Scalar(_, text) => !text.is_empty(),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        }
    }

    /// A scalar as it was written.
    pub fn text(&self) -> Read<&str> {
        match &self.value {
            Value::Scalar(_, text) => Ok(text),
            _ => Err(self.expected("a name")),
        }
    }

    /// Whether this is the scalar `word`, in either case.
    pub fn is(&self, word: &str) -> bool {
        self.text().is_ok_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// A whole number; `True` is 1.
    pub fn integer(&self) -> Read<i64> {
        match self.value {
            Value::Scalar(Scalar::Integer(value), _) => Ok(value),
            Value::Scalar(Scalar::Bool(value), _) => Ok(value.into()),
            Value::Scalar(Scalar::Float(value), _) if value.fract() == 0.0 => Ok(value as i64),
            _ => Err(self.expected("a whole number")),
        }
    }

    pub fn integer_in(&self, range: RangeInclusive<i64>) -> Read<i64> {
        let value = self.integer().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| self.expected(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn integers_in(&self, range: RangeInclusive<i64>) -> Read<Vec<i64>> {
        self.list()?.iter().map(|item| item.integer_in(range.clone())).collect()
    }

    pub fn number(&self) -> Read<f64> {
        match self.value {
            Value::Scalar(Scalar::Float(value), _) => Ok(value),
            _ => self.integer().map(|value| value as f64).map_err(|_| self.expected("a number")),
        }
    }

    pub fn flag(&self) -> Read<bool> {
        self.integer().map(|value| value != 0).map_err(|_| self.expected("True or False"))
    }

    /// The items of a list; null has none.
    pub fn list(&self) -> Read<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Scalar(Scalar::Null, _) => Ok(&[]),
            _ => Err(self.expected("a list")),
        }
    }

    /// The entries of a map; null has none.
    pub fn map(&self) -> Read<&[(Node, Node)]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Scalar(Scalar::Null, _) => Ok(&[]),
            _ => Err(self.expected("a map, written `Name: value`")),
        }
    }

    /// The entries of a list of maps, such as `- DepthU: [8]`, in order.
    pub fn listed_entries(&self) -> Read<Vec<&(Node, Node)>> {
        itertools::Itertools::flatten_ok(self.list()?.iter().map(Node::map)).collect()
    }

    /// The value of a key, even if it is null.
    pub fn entry(&self, key: &str) -> Option<&Node> {
        let entries = self.map().ok()?;
        entries.iter().find(|(name, _)| name.text().is_ok_and(|name| name == key)).map(|(_, value)| value)
    }

    /// The value of a key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).filter(|value| !value.is_null())
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Read<bool> {
        self.get(key).map_or(Ok(default), Node::flag)
    }

    /// The value of a key that must be there. If a key is spelt nearly like it, the error points at that one.
    pub fn require(&self, key: &'static str) -> Read<&Node> {
        let entries = self.map()?;
        self.get(key).ok_or_else(|| {
            let is_near =
                |name: &str| name != key && name.len() < 100 && strsim::osa_distance(name, key) <= key.len() / 5;
            match entries.iter().find(|(name, _)| name.text().is_ok_and(is_near)) {
                Some((name, _)) => name.unknown("a key here", [key]),
                None => ReadError::Missing { key, span: self.span },
            }
        })
    }

    /// The one of `names` that this scalar is.
    pub fn one_of(&self, kind: &'static str, names: &[&'static str]) -> Read<&'static str> {
        let text = self.text()?;
        names.iter().copied().find(|name| *name == text).ok_or_else(|| self.unknown(kind, names.iter().copied()))
    }

    /// A note for each key of this map that is not among the words of `known`.
    pub fn unknown_keys(&self, kind: &str, known: &'static str) -> Read<Vec<Note>> {
        let (mut notes, names) = (Vec::new(), known.split_whitespace().collect::<HashSet<_>>());
        for (key, _) in self.map()? {
            let name = key.text()?;
            if !names.contains(name) && notes.len() < MOST_NOTES {
                let note = key.note(format!("`{}` is not {kind} and is ignored", shown(name)));
                notes.push(Note { misspelt: Some((shown(name), known)), ..note });
            }
        }
        Ok(notes)
    }

    pub fn note(&self, text: impl Into<String>) -> Note {
        Note { text: text.into(), misspelt: None, offset: self.span.offset() }
    }

    pub fn expected(&self, expected: impl Into<String>) -> ReadError {
        let found = match &self.value {
            Value::Scalar(Scalar::Null, _) => "nothing".into(),
            Value::Scalar(_, text) => format!("`{}`", shown(text)),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Map(_) => "a map".into(),
        };
        ReadError::Expected { expected: expected.into(), found, span: self.span }
    }

    pub fn unknown(&self, kind: &'static str, names: impl IntoIterator<Item = &'static str>) -> ReadError {
        let name = self.text().unwrap_or_default();
        ReadError::Unknown { name: shown(name), kind, nearest: nearest(name, names), span: self.span }
    }

    pub fn invalid(&self, reason: impl Into<String>) -> ReadError {
        ReadError::Invalid { reason: reason.into(), span: self.span }
    }

    pub fn unsupported(&self, feature: impl Into<String>) -> ReadError {
        ReadError::Unsupported { feature: feature.into(), span: self.span }
    }
}

/// The start of a file's text, fit for a message.
fn shown(text: &str) -> String {
    text.escape_debug().take(80).collect()
}
