//! The one spelling of a schedule, for source files, the command line, logs and tuning files.

use super::{Instruction, Method, Named, Schedule, Schedules, SplitK, StorePath, Transport};
use crate::target::Family;
use einsmith_grammar::ast::{Argument, Item, ItemGroup, Name};
use einsmith_grammar::{ErrorKind, Source, SourceError, Span, limits};
use itertools::Itertools;
use miette::SourceSpan;
use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Lists each item in the order of printing, with an example. Its name is that of its field in [`Schedule`].
macro_rules! items {
    ($($item:ident: $example:literal),* $(,)?) => {
        const ITEMS: &[&str] = &[$(stringify!($item)),*];
        /// The name of each item, and an example of it.
        pub const EXAMPLES: &[(&str, &str)] = &[$((stringify!($item), concat!(stringify!($item), "(", $example, ")"))),*];

        fn read_item(schedule: &mut Schedule, item: &Item) -> Result<(), SourceError> {
            let name = item.name.text.as_str();
            let (outcome, example) = match name {
                $(stringify!($item) => (schedule.$item.read(item), $example),)*
                _ => return Err(mistake(format!("there is no schedule item called `{name}`"), item.name.span)
                    .suggest(name, "items", ITEMS)),
            };
            outcome.map_err(|error| {
                let has_help = miette::Diagnostic::help(&error).is_some();
                if has_help { error } else { error.advise(format!("it is written like `{name}({example})`")) }
            })
        }

        impl fmt::Display for Schedule {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Schedule { $($item),* } = self;
                let fields = ITEMS.iter().zip([$($item.write()),*]);
                let items = fields.flat_map(|(name, lists)| lists.into_iter().map(move |list| format!("{name}({list})")));
                items.format(" ").fmt(f)
            }
        }
    };
}

items! {
    include: "scale, Y_1",
    keep: "H",
    fuse: "b, s",
    tile: "m=128, n=256, k=64",
    threads: "m=16, n=16",
    waves: "m=2, n=4",
    micro: "m=6, n=64",
    lanes: "n",
    instruction: "mma, m16n8k16",
    rows: "B",
    stages: "4",
    cluster: "m=2",
    split_k: "32, atomic",
    stream_k: "on",
    load: "A=tma, B=async",
    repack: "A=k",
    decode: "W",
    method: "split",
    store: "staged",
    vector: "A=4, C=2",
    producers: "128",
    persistent: "1",
    order: "m, n",
    band: "8",
    stagger: "32",
    multiple_of: "k=8",
}

/// The items in which 0 turns something off. In any other, a number is at least 1.
const MAY_BE_ZERO: [&str; 4] = ["producers", "persistent", "band", "stagger"];

/// Schedules, with the place of each item in the text that they were read from.
#[derive(Clone, Debug)]
pub struct WrittenSchedules {
    /// What the text says.
    pub schedules: Schedules,
    /// The text.
    pub source: Arc<Source>,
    /// For each statement, its position in `schedules` and the places of its items, and of its name under `for`.
    places: HashMap<Option<String>, (usize, HashMap<String, Span>)>,
}

/// Reads a text such as `tile(m=64) stages(2) for T { tile(i=32) }`.
pub fn parse(source: &Source) -> Result<WrittenSchedules, SourceError> {
    let groups = einsmith_grammar::parse_schedules(source)?;
    let mut written = WrittenSchedules::empty(Arc::new(source.clone()));
    groups.iter().try_for_each(|group| written.read(group)).map_err(|error| error.within(source))?;
    Ok(written)
}

impl WrittenSchedules {
    /// The place of `item` among the items for `statement`. That of the statement's own name is under `for`.
    pub fn span(&self, statement: Option<&str>, item: &str) -> Option<SourceSpan> {
        let (_, places) = self.places.get(&statement.map(str::to_owned))?;
        places.get(item).map(|&span| span.into())
    }

    pub(crate) fn empty(source: Arc<Source>) -> WrittenSchedules {
        WrittenSchedules { schedules: Schedules::default(), source, places: HashMap::new() }
    }

    /// Adds the items of `group` to those that its statement already has.
    pub(crate) fn read(&mut self, group: &ItemGroup) -> Result<(), SourceError> {
        let statement = group.statement.as_ref().map(|name| name.text.clone());
        let (position, places) = self.places.entry(statement.clone()).or_insert_with(|| {
            self.schedules.0.push((statement, Schedule::default()));
            (self.schedules.0.len() - 1, group.statement.iter().map(|name| ("for".to_owned(), name.span)).collect())
        });
        for item in &group.items {
            limits::enforce(item.arguments.len(), limits::ITEM_ARGUMENTS, "arguments of one item", item.name.span)?;
            read_item(&mut self.schedules.0[*position].1, item)?;
            let first = *places.entry(item.name.text.clone()).or_insert(item.span);
            if first != item.span && item.name.text != "fuse" {
                return Err(repeated(&item.name.text, item.span, first).advise("keep one, with all its values"));
            }
        }
        Ok(())
    }
}

impl FromStr for Schedules {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Schedules, SourceError> {
        Ok(parse(&Source::new("schedule", text))?.schedules)
    }
}

impl FromStr for Schedule {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Schedule, SourceError> {
        let source = Source::new("schedule", text);
        let mut schedules = parse(&source)?.schedules.0;
        if schedules.iter().any(|(statement, _)| statement.is_some()) {
            let whole = Span { start: 0, end: text.len() };
            return Err(mistake("the schedule of one statement has no `for`".to_owned(), whole).within(&source));
        }
        Ok(schedules.pop().map(|(_, schedule)| schedule).unwrap_or_default())
    }
}

impl fmt::Display for Schedules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(statement, schedule)| match statement {
            None => schedule.to_string(),
            Some(name) if *schedule == Schedule::default() => format!("for {name} {{}}"),
            Some(name) => format!("for {name} {{ {schedule} }}"),
        });
        parts.filter(|part| !part.is_empty()).format(" ").fmt(f)
    }
}

fn mistake(message: String, span: Span) -> SourceError {
    SourceError::new(ErrorKind::Schedule, message).at(span, "here")
}

fn repeated(name: &str, span: Span, first: Span) -> SourceError {
    mistake(format!("`{name}` is given twice"), span).at(first, "and here")
}

/// A field of [`Schedule`], as the arguments of an item.
trait Field {
    fn read(&mut self, item: &Item) -> Result<(), SourceError>;

    /// The arguments of each item that it prints as: none if it is left out.
    fn write(&self) -> Vec<String>;
}

/// One word of an item's arguments.
trait Word: Sized {
    fn read(word: &Name, item: &Item) -> Result<Self, SourceError>;

    fn write(&self) -> String;
}

impl Word for u32 {
    fn read(word: &Name, item: &Item) -> Result<u32, SourceError> {
        let (name, text) = (item.name.text.as_str(), &word.text);
        let least = u32::from(!MAY_BE_ZERO.contains(&name));
        text.replace('_', "").parse().ok().filter(|number| *number >= least).ok_or_else(|| {
            mistake(format!("`{name}` needs a whole number from {least} to {}, not `{text}`", u32::MAX), word.span)
        })
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

/// The name of an index, a tensor or a statement.
impl Word for String {
    fn read(word: &Name, item: &Item) -> Result<String, SourceError> {
        if word.text.contains(['-', '.']) || word.text.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(mistake(format!("`{}` needs a name, not `{}`", item.name.text, word.text), word.span));
        }
        Ok(word.text.clone())
    }

    fn write(&self) -> String {
        self.clone()
    }
}

fn choose<T: Copy>(choices: &[(&str, T)], word: &Name, item: &Item) -> Result<T, SourceError> {
    choices.iter().find(|(name, _)| *name == word.text).map(|(_, value)| *value).ok_or_else(|| {
        let names = choices.iter().map(|(name, _)| name);
        mistake(format!("`{}` has no choice `{}`", item.name.text, word.text), word.span)
            .suggest(&word.text, "choices", names)
    })
}

macro_rules! choices {
    ($type:ty, $($name:literal => $value:path),*) => {
        impl Word for $type {
            fn read(word: &Name, item: &Item) -> Result<Self, SourceError> {
                choose(&[$(($name, $value)),*], word, item)
            }

            fn write(&self) -> String {
                match *self { $($value => $name),* }.to_owned()
            }
        }
    };
}

const ON: bool = true;
const OFF: bool = false;
choices!(bool, "on" => ON, "off" => OFF);
choices!(Method, "split" => Method::Split, "three" => Method::Three);
choices!(StorePath, "direct" => StorePath::Direct, "staged" => StorePath::Staged, "tma" => StorePath::Tma);
choices!(Transport, "tma" => Transport::Tma, "async" => Transport::Async, "registers" => Transport::Registers,
    "direct" => Transport::Direct);
choices!(Family, "fma" => Family::Fma, "mma" => Family::Mma, "wgmma" => Family::Wgmma, "mfma" => Family::Mfma,
    "wmma" => Family::Wmma, "dot" => Family::Dot, "amx" => Family::Amx);

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.write())
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.write())
    }
}

fn arguments(item: &Item) -> Result<&[Argument], SourceError> {
    match item.arguments.is_empty() {
        true => Err(mistake(format!("`{}` needs a value", item.name.text), item.span)),
        false => Ok(&item.arguments),
    }
}

/// The arguments of an item that takes no `name=`: at least one.
fn words(item: &Item) -> Result<Vec<&Name>, SourceError> {
    match arguments(item)?.iter().find_map(|argument| argument.key.as_ref()) {
        Some(key) => Err(mistake(format!("`{}` takes no `{}=`", item.name.text, key.text), key.span)),
        None => Ok(item.arguments.iter().map(|argument| &argument.value).collect()),
    }
}

fn require_distinct<'a>(words: impl IntoIterator<Item = &'a Name>) -> Result<(), SourceError> {
    let mut places = HashMap::new();
    words.into_iter().try_for_each(|word| match places.insert(&word.text, word.span) {
        Some(first) => Err(repeated(&word.text, word.span, first)),
        None => Ok(()),
    })
}

fn list(parts: impl Iterator<Item = String>) -> Vec<String> {
    Some(parts.format(", ").to_string()).into_iter().filter(|list| !list.is_empty()).collect()
}

impl<T: Word> Field for Option<T> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        match words(item)?[..] {
            [word] => T::read(word, item).map(|value| *self = Some(value)),
            _ => Err(mistake(format!("`{}` takes one value", item.name.text), item.span)),
        }
    }

    fn write(&self) -> Vec<String> {
        self.iter().map(T::write).collect()
    }
}

impl<T: Word> Field for Named<T> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        require_distinct(item.arguments.iter().filter_map(|argument| argument.key.as_ref()))?;
        for Argument { key, value } in arguments(item)? {
            let unnamed =
                || mistake(format!("`{}` needs `name=value`, not `{}`", item.name.text, value.text), value.span);
            self.push((Word::read(key.as_ref().ok_or_else(unnamed)?, item)?, T::read(value, item)?));
        }
        Ok(())
    }

    fn write(&self) -> Vec<String> {
        list(self.iter().map(|(name, value)| format!("{name}={}", value.write())))
    }
}

impl Field for Vec<String> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        require_distinct(words(item)?)?;
        *self = words(item)?.into_iter().map(|word| Word::read(word, item)).try_collect()?;
        Ok(())
    }

    fn write(&self) -> Vec<String> {
        list(self.iter().cloned())
    }
}

impl Field for Vec<Vec<String>> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        let mut names: Vec<String> = Vec::new();
        names.read(item).map(|()| self.push(names))
    }

    fn write(&self) -> Vec<String> {
        self.iter().flat_map(Field::write).collect()
    }
}

impl Field for Option<Instruction> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        let words = words(item)?;
        let family = Family::read(words[0], item)?;
        let shape = match &words[1..] {
            [] => None,
            parts => {
                let text = parts.iter().map(|part| &part.text).join("x");
                let malformed =
                    || mistake(format!("`{text}` is not a shape"), parts[0].span.to(words[parts.len()].span));
                Some(shape(&text).ok_or_else(malformed)?)
            }
        };
        *self = Some(Instruction { family, shape });
        Ok(())
    }

    fn write(&self) -> Vec<String> {
        let Some(Instruction { family, shape }) = self else { return Vec::new() };
        list([family.write()].into_iter().chain(shape.map(|[m, n, k]| format!("m{m}n{n}k{k}"))))
    }
}

/// `m16n8k16` or `16x8x16`.
fn shape(text: &str) -> Option<[u32; 3]> {
    let (rest, [first, second]) = text.strip_prefix('m').map_or((text, ['x', 'x']), |rest| (rest, ['n', 'k']));
    let (m, rest) = rest.split_once(first)?;
    let (n, k) = rest.split_once(second)?;
    let side = |text: &str| text.parse().ok().filter(|side| *side > 0);
    Some([side(m)?, side(n)?, side(k)?])
}

impl Field for Option<SplitK> {
    fn read(&mut self, item: &Item) -> Result<(), SourceError> {
        let words = words(item)?;
        let (ways, mut flags) = (u32::read(words[0], item)?, [false; 3]);
        require_distinct(words.iter().copied())?;
        for word in &words[1..] {
            flags[choose(&[0, 1, 2].map(|flag| (SPLIT_FLAGS[flag], flag)), word, item)?] = true;
        }
        let [atomic, interleaved, adjacent] = flags;
        *self = Some(SplitK { ways, atomic, interleaved, adjacent });
        Ok(())
    }

    fn write(&self) -> Vec<String> {
        let Some(SplitK { ways, atomic, interleaved, adjacent }) = *self else { return Vec::new() };
        let flags = SPLIT_FLAGS.iter().zip([atomic, interleaved, adjacent]).filter(|(_, is_set)| *is_set);
        list([ways.to_string()].into_iter().chain(flags.map(|(name, _)| name.to_string())))
    }
}

const SPLIT_FLAGS: [&str; 3] = ["atomic", "interleaved", "adjacent"];
