//! The losses that a program allows.

use itertools::Itertools;
use std::str::FromStr;

/// The words of a `precision` statement. Each allows a loss, and never requires it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Precision {
    /// `f32` products may round their inputs to 10 bits of fraction.
    pub tf32: bool,
    /// Instructions may be used as they are built, with short sums and flushed subnormals.
    pub fast: bool,
    /// An `f32` or `c64` product may be taken as several narrower ones.
    pub split: bool,
    /// A complex product may be taken as three real ones.
    pub three: bool,
}

impl Precision {
    /// The most products of 8-bit floats that are summed with fewer bits than `f32` has, unless `fast` is said.
    pub const SHORT_SUM: u32 = 128;

    /// Its words, for an error to list.
    pub const WORDS: &str = "`tf32`, `fast`, `split` and `three`";

    /// What it says of `word`, if that is one of its words.
    pub fn of(&mut self, word: &str) -> Option<&mut bool> {
        self.words().into_iter().find(|(own, _)| *own == word).map(|(_, is_said)| is_said)
    }

    /// The statement that says it, unless it allows nothing.
    pub fn statement(mut self) -> Option<String> {
        let said = self.words().into_iter().filter(|(_, is_said)| **is_said).map(|(word, _)| word).join(", ");
        (!said.is_empty()).then(|| format!("precision {said}"))
    }

    fn words(&mut self) -> [(&'static str, &mut bool); 4] {
        [("tf32", &mut self.tf32), ("fast", &mut self.fast), ("split", &mut self.split), ("three", &mut self.three)]
    }
}

/// Words with commas or spaces between them.
impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Precision, String> {
        let mut precision = Precision::default();
        for word in text.split(',').flat_map(str::split_whitespace) {
            let unknown = || format!("there is no precision `{word}`: the words are {}", Precision::WORDS);
            *precision.of(word).ok_or_else(unknown)? = true;
        }
        Ok(precision)
    }
}
