//! The values of options, as people type them.

use crate::measure::tensor::TensorFile;
use einsmith_compiler::program::problem::{self, Scalar, Whole};
use itertools::Itertools;
use std::ffi::OsString;
use std::path::Path;

/// The pairs of `m=8, n=9`.
pub(super) type Assignments<T> = Vec<(String, T)>;

/// A limit on the threads, or none.
#[derive(Clone, Copy)]
pub(super) struct Threads(pub(super) Option<usize>);

/// One of `count` parts of a sweep.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    pub(super) index: u32,
    pub(super) count: u32,
}

impl Shard {
    /// Shards 0 and `count` are the same, so both ways of counting cover every position once.
    pub(super) fn holds(self, position: usize) -> bool {
        (position + 1) % self.count as usize == (self.index % self.count) as usize
    }
}

/// Joins what the shell split in `--size m=8, n=9` and in `--target sm_80 gfx942`, which a file may follow.
pub(super) fn rejoin_lists(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        let text = argument.to_string_lossy();
        let is_target = || !text.starts_with('-') && !text.contains(['.', '/', ':']) && !Path::new(&argument).exists();
        match &mut joined[..] {
            [.., option, list] if option == "--target" && is_target() => {
                list.push(if list.as_encoded_bytes().ends_with(b",") { "" } else { "," });
                list.push(&argument);
            }
            [.., option, list]
                if ["--size", "--set", "--stride"].iter().any(|name| option == name)
                    && list.as_encoded_bytes().ends_with(b",")
                    && !text.starts_with("--") =>
            {
                list.push(&argument);
            }
            _ => joined.push(argument),
        }
    }
    joined
}

pub(super) fn extents(text: &str) -> Result<Assignments<i64>, String> {
    let extent = |value: &str| {
        integer(value).and_then(|extent| match extent {
            0.. => Ok(extent),
            _ => Err(format!("the extent {extent} is negative")),
        })
    };
    let named = assignments(text, "m=8,n=9", extent)?;
    Ok(named.into_iter().map(|(name, extent)| (problem::extent_name(name), extent)).collect())
}

/// A number of bytes, as in `1500000`, `1.5MB` or `2 GiB`.
pub(super) fn bytes(text: &str) -> Result<u64, String> {
    let unit = text.trim_end().trim_start_matches(|letter: char| !letter.is_ascii_alphabetic() || letter == 'e');
    let (number, unit) = (text.trim_end().strip_suffix(unit).unwrap_or(text).trim(), unit.to_ascii_lowercase());
    let (prefix, base) = unit.strip_suffix("ib").map_or((unit.trim_end_matches('b'), 1000u64), |prefix| (prefix, 1024));
    let scale = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).map(|power| base.pow(power as u32));
    let scale =
        scale.ok_or_else(|| format!("`{unit}` is no unit: use B, kB, MB, GB or TB, or KiB, MiB, GiB or TiB"))?;
    match number.replace('_', "").parse::<f64>() {
        Ok(number) if number >= 0.0 => Ok((number * scale as f64).round() as u64),
        _ => Err("expected a number of bytes that is not negative, such as 2GB or 512MiB".to_owned()),
    }
}

pub(super) fn scalars(text: &str) -> Result<Assignments<Scalar>, String> {
    assignments(text, "alpha=2,beta=0", str::parse)
}

pub(super) fn strides(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, list) = assignment(text, "A=512,1")?;
    Ok((name, items(list.trim_start_matches('[').trim_end_matches(']')).map(integer).try_collect()?))
}

pub(super) fn input(text: &str) -> Result<(String, TensorFile), String> {
    let (name, file) = assignment(text, "A=a.npy")?;
    let Ok(file) = file.parse();
    Ok((name, file))
}

pub(super) fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.ok_or_else(|| "expected a number of seconds, such as 10".into())
}

/// An empty value is none, since scripts pass on a variable that they were not given in that way.
pub(super) fn threads(text: &str) -> Result<Threads, String> {
    match text.trim() {
        "" => Ok(Threads(None)),
        text if let Ok(count @ 1..=1024) = text.parse() => Ok(Threads(Some(count))),
        _ => Err("expected a number from 1 to 1024".into()),
    }
}

pub(super) fn shard(text: &str) -> Result<Shard, String> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    match numbers {
        Some((index, count @ 1..)) if index <= count => Ok(Shard { index, count }),
        _ => Err("expected I/N with I at most N, such as 2/8".into()),
    }
}

fn assignments<T>(
    text: &str,
    example: &str,
    value: impl Fn(&str) -> Result<T, String>,
) -> Result<Assignments<T>, String> {
    let pair = |item| assignment(item, example).and_then(|(name, text)| Ok((name, value(text)?)));
    if let Some(item) = items(text).find(|item| item.matches('=').count() > 1) {
        return Err(format!("`{item}` needs commas, as in {example}"));
    }
    let pairs: Assignments<T> = items(text).map(pair).try_collect()?;
    match pairs.iter().map(|(name, _)| name).duplicates().next() {
        Some(name) => Err(format!("`{name}` is given twice")),
        None => Ok(pairs),
    }
}

fn assignment<'a>(text: &'a str, example: &str) -> Result<(String, &'a str), String> {
    let (name, value) = text.split_once('=').ok_or_else(|| format!("`{text}` has no `=`; write it as in {example}"))?;
    Ok((name.trim().to_owned(), value.trim()))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn integer(text: &str) -> Result<i64, String> {
    text.parse().map(|Whole(whole)| whole)
}
