//! Putting tensors into a `.npz` or `.safetensors` file. All else in the file is copied as it is, and never decoded.

use super::Dense;
use itertools::Itertools;
use npyz::zip::{self, ZipArchive, ZipWriter};
use safetensors::tensor::Dtype;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

/// The entry of a `.safetensors` header that is no tensor.
const METADATA: &str = "__metadata__";

fn malformed<E: ToString>(format: &'static str) -> impl Fn(E) -> io::Error {
    move |cause| super::fault::malformed(format)(cause).into()
}

/// Writes the members of `old`, with what `fill` makes of each of `tensors` as the member of its key.
pub(super) fn put_in_zip<W: Write + Seek>(
    old: Option<&File>,
    new: W,
    tensors: &[(&str, Dense)],
    fill: impl Fn(&mut ZipWriter<W>, &Dense) -> io::Result<()>,
) -> io::Result<()> {
    let old = old.map(|old| ZipArchive::new(BufReader::new(old))).transpose().map_err(malformed(".npz"))?;
    let mut new = ZipWriter::new(new);
    let mut pending = tensors.iter().map(|(key, tensor)| (format!("{key}.npy"), tensor)).collect_vec();
    let put = |new: &mut ZipWriter<W>, (name, tensor): (String, &Dense)| {
        let stored = zip::write::FileOptions::default().compression_method(zip::CompressionMethod::Stored);
        new.start_file(name, stored.large_file(true))?;
        fill(new, tensor)
    };
    if let Some(mut old) = old {
        new.set_raw_comment(old.comment().to_vec());
        for position in 0..old.len() {
            let member = old.by_index_raw(position).map_err(malformed(".npz"))?;
            // NumPy's `arr_0` and `files` follow the members' order, so one that is replaced keeps its place.
            if let Some(replacement) = pending.iter().position(|(name, _)| name == member.name()) {
                put(&mut new, pending.remove(replacement))?;
            } else if !tensors.iter().any(|(key, _)| member.name().strip_suffix(".npy") == Some(key)) {
                new.raw_copy_file(member)?;
            }
        }
    }
    pending.into_iter().try_for_each(|member| put(&mut new, member))?;
    Ok(new.finish().map(drop)?)
}

/// What must be known of a tensor of a `.safetensors` file to move it.
#[derive(Deserialize)]
struct Stored {
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

impl Stored {
    fn bytes(&self) -> u64 {
        self.data_offsets.1 - self.data_offsets.0
    }

    fn element_bytes(&self) -> u64 {
        self.bytes() / self.shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent)).max(1)
    }
}

/// Writes the metadata and the tensors of `old`, and those `added` by key. A model's file may be larger than memory.
pub(super) fn put_in_safetensors(
    old: Option<&File>,
    new: &mut impl Write,
    added: &[(&str, Dtype, &Dense)],
) -> io::Result<()> {
    let added_as = |name: &str| added.iter().find(|(key, ..)| *key == name).map(|(.., tensor)| tensor);
    if added_as(METADATA).is_some() {
        return Err(io::Error::other(format!("`{METADATA}` cannot name a tensor")));
    }
    let (mut header, data) = old.map(read_header).transpose()?.unwrap_or_default();
    for &(key, dtype, Dense { shape, bytes, .. }) in added {
        header.insert(key.into(), json!({ "dtype": dtype, "shape": shape, "data_offsets": [0, bytes.len()] }));
    }
    let mut tensors = vec![];
    for (name, entry) in header.iter().filter(|(name, _)| *name != METADATA) {
        let stored = Stored::deserialize(entry).map_err(malformed(".safetensors"))?;
        let (start, end) = stored.data_offsets;
        if !entry.is_object() || (added_as(name).is_none() && (start > end || end > data.end - data.start)) {
            return Err(malformed(".safetensors")(format!("the data of `{name}` is not within it")));
        }
        tensors.push((name.clone(), stored));
    }
    // The format allows no gaps, so the widest elements come first to keep each tensor aligned.
    let order = |(name, stored): &(String, Stored)| {
        (Reverse(stored.element_bytes()), added_as(name).is_some(), stored.data_offsets)
    };
    let (tensors, mut offset) = (tensors.into_iter().sorted_by_key(order).collect_vec(), 0);
    for (name, stored) in &tensors {
        header[name]["data_offsets"] = json!([offset, offset + stored.bytes()]);
        offset += stored.bytes();
    }
    let mut text = serde_json::to_vec(&header)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    new.write_all(&(text.len() as u64).to_le_bytes())?;
    new.write_all(&text)?;
    for (name, stored) in &tensors {
        if let Some(tensor) = added_as(name) {
            new.write_all(&tensor.bytes)?;
            continue;
        }
        let mut old = old.expect("a tensor that is not added is from the old file");
        old.seek(SeekFrom::Start(data.start + stored.data_offsets.0))?;
        if io::copy(&mut old.take(stored.bytes()), new)? != stored.bytes() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// The header of a `.safetensors` file, and where its data lies.
fn read_header(file: &File) -> io::Result<(Map<String, Value>, std::ops::Range<u64>)> {
    let (mut reader, mut length) = (BufReader::new(file), [0; 8]);
    reader.read_exact(&mut length).map_err(malformed(".safetensors"))?;
    let header = reader.by_ref().take(u64::from_le_bytes(length));
    let header = serde_json::from_reader(header).map_err(malformed(".safetensors"))?;
    Ok((header, reader.stream_position()?..file.metadata()?.len()))
}
