//! `.npy`, `.npz` and `.safetensors` files.

use super::fault::{Fault, malformed};
use super::{Dense, archive};
use crate::api::{Error, files};
use einsmith_runtime::{Element, Order};
use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, WriterBuilder, zip};
use safetensors::tensor::{Dtype, Metadata};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::str::FromStr;

/// NumPy's name for each type that it has, without the byte order.
const NUMPY_TYPES: [(Element, &str); 14] = {
    use Element::*;
    [
        (F64, "f8"),
        (F32, "f4"),
        (F16, "f2"),
        (C64, "c8"),
        (C128, "c16"),
        (I64, "i8"),
        (U64, "u8"),
        (I32, "i4"),
        (U32, "u4"),
        (I16, "i2"),
        (U16, "u2"),
        (I8, "i1"),
        (U8, "u1"),
        (Bool, "b1"),
    ]
};

const SAFETENSORS_TYPES: [(Element, Dtype); 20] = [
    (Element::F64, Dtype::F64),
    (Element::F32, Dtype::F32),
    (Element::F16, Dtype::F16),
    (Element::BF16, Dtype::BF16),
    (Element::F8E4M3, Dtype::F8_E4M3),
    (Element::F8E5M2, Dtype::F8_E5M2),
    (Element::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (Element::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (Element::F8E8M0, Dtype::F8_E8M0),
    (Element::F4E2M1, Dtype::F4),
    (Element::C64, Dtype::C64),
    (Element::I64, Dtype::I64),
    (Element::U64, Dtype::U64),
    (Element::I32, Dtype::I32),
    (Element::U32, Dtype::U32),
    (Element::I16, Dtype::I16),
    (Element::U16, Dtype::U16),
    (Element::I8, Dtype::I8),
    (Element::U8, Dtype::U8),
    (Element::Bool, Dtype::BOOL),
];

/// The most bytes in a `.npy` header. One for a tensor of the highest rank takes about a thousand.
const LARGEST_HEADER: u32 = 1 << 16;

/// A tensor file, and for a file of several tensors the name of one: `FILE` or `FILE:KEY`.
#[derive(Clone, Debug)]
pub(crate) struct TensorFile {
    pub(crate) path: PathBuf,
    key: Option<String>,
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
}

const ARCHIVES: [(&str, Format); 2] = [(".npz", Format::Npz), (".safetensors", Format::Safetensors)];

impl FromStr for TensorFile {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<TensorFile, Self::Err> {
        let lowercase = text.to_ascii_lowercase();
        let archive = ARCHIVES.into_iter().find_map(|(extension, format)| {
            let end = format!("{lowercase}:").find(&format!("{extension}:"))? + extension.len();
            let key = text.get(end + 1..).filter(|key| !key.is_empty()).map(str::to_owned);
            Some(TensorFile { path: text[..end].into(), key, format })
        });
        Ok(archive.unwrap_or(TensorFile { path: text.into(), key: None, format: Format::Npy }))
    }
}

impl TensorFile {
    /// The tensor under the key; with no key, the only one, or else the one called `name`. Its key comes with it.
    pub(crate) fn read(&self, name: &str) -> Result<(Dense, Option<String>), Error> {
        let read = || {
            let file = BufReader::new(File::open(&self.path)?);
            match self.format {
                Format::Npy => Ok((read_npy(file)?, None)),
                Format::Npz => {
                    let mut archive = zip::ZipArchive::new(file).map_err(malformed(".npz"))?;
                    let keys = archive.file_names().filter_map(|entry| entry.strip_suffix(".npy"));
                    let key = self.choose(keys.map(str::to_owned).collect(), name)?;
                    let member = archive.by_name(&format!("{key}.npy")).map_err(malformed(".npz"))?;
                    Ok((read_npy(BufReader::new(member))?, Some(key)))
                }
                Format::Safetensors => self.read_safetensors(file, name),
            }
        };
        read().map_err(Error::reading(&self.path))
    }

    fn choose(&self, mut keys: Vec<String>, name: &str) -> Result<String, Fault> {
        let wanted = match (&self.key, &keys[..]) {
            (Some(key), _) | (None, [key]) => key.clone(),
            (None, _) => name.to_owned(),
        };
        if keys.contains(&wanted) {
            return Ok(wanted);
        }
        keys.sort_by_key(|key| (strsim::levenshtein(key, &wanted), key.clone()));
        let more = (keys.len() > 8).then(|| format!("and {} more", keys.len() - 8));
        Err(Fault::Key { wanted, present: keys.into_iter().take(8).chain(more).join(", ") })
    }

    /// Reads the one tensor alone, since a model's file may be larger than memory.
    fn read_safetensors(&self, mut file: BufReader<File>, name: &str) -> io::Result<(Dense, Option<String>)> {
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(malformed(".safetensors"))?;
        let header = file.by_ref().take(u64::from_le_bytes(length));
        let metadata: Metadata = serde_json::from_reader(header).map_err(malformed(".safetensors"))?;
        let key = self.choose(metadata.offset_keys(), name)?;
        let info = metadata.info(&key).expect("the key is one of the file's");
        let element = SAFETENSORS_TYPES.iter().find(|(_, dtype)| *dtype == info.dtype);
        let element = element.ok_or_else(|| Fault::Type(info.dtype.to_string()))?.0;
        file.seek(SeekFrom::Current(i64::try_from(info.data_offsets.0).map_err(malformed(".safetensors"))?))?;
        let mut shape = info.shape.iter().map(|&extent| extent as u64).collect_vec();
        match shape.last_mut() {
            _ if !element.is_packed() => {}
            Some(last) if *last % 2 == 0 => *last /= 2,
            _ => return Err(Fault::OddRows(shape).into()),
        }
        Ok((read_elements(file, element, &shape, Order::RowMajor)?, Some(key)))
    }

    /// The type and the order in which the format holds a tensor that has these.
    pub(crate) fn stored_as(&self, element: Element, order: Order) -> Result<(Element, Order), Error> {
        match self.format {
            Format::Npy if self.path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("npy")) => {
                Err(Error::writing(&self.path)(Fault::Extension.into()))
            }
            Format::Safetensors => {
                safetensors_type(element).map(|_| (element, Order::RowMajor)).map_err(Error::writing(&self.path))
            }
            _ => Ok((if numpy_type(element).is_some() { element } else { Element::F32 }, order)),
        }
    }

    /// The key under which a tensor called `name` is written, if the file holds several.
    pub(crate) fn key_for<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        (self.format != Format::Npy).then(|| self.key.as_deref().unwrap_or(name))
    }

    /// Whether it names a file of several tensors, and none of them.
    pub(crate) fn is_whole_archive(&self) -> bool {
        self.format != Format::Npy && self.key.is_none()
    }

    /// Writes tensors that are as [`TensorFile::stored_as`] says, in one step. A file of several puts each under the
    /// key beside it, and keeps its others.
    pub(crate) fn write(&self, tensors: &[(&str, Dense)]) -> Result<(), Error> {
        match self.format {
            Format::Npy => {
                files::write_with(&self.path, |file| tensors.iter().try_for_each(|(_, tensor)| write_npy(file, tensor)))
            }
            Format::Safetensors => files::rewrite(&self.path, |old, new| {
                let typed = tensors.iter().map(|(key, tensor)| Ok((*key, safetensors_type(tensor.element)?, tensor)));
                archive::put_in_safetensors(old, new, &typed.collect::<io::Result<Vec<_>>>()?)
            }),
            Format::Npz => files::rewrite(&self.path, |old, new| archive::put_in_zip(old, new, tensors, write_npy)),
        }
    }
}

fn numpy_type(element: Element) -> Option<&'static str> {
    Some(NUMPY_TYPES.iter().find(|(known, _)| *known == element)?.1)
}

fn safetensors_type(element: Element) -> io::Result<Dtype> {
    Ok(SAFETENSORS_TYPES.iter().find(|(known, _)| *known == element).ok_or(Fault::Unwritable(element))?.1)
}

fn read_npy(mut file: impl BufRead) -> io::Result<Dense> {
    // The parser allocates whatever length the header claims.
    if let [0x93, _, _, _, _, _, 2..=255, _, a, b, c, d, ..] = *file.fill_buf()?
        && u32::from_le_bytes([a, b, c, d]) > LARGEST_HEADER
    {
        return Err(Fault::Malformed(".npy", format!("its header is past the limit of {LARGEST_HEADER} bytes")).into());
    }
    let header = NpyHeader::from_reader(&mut file).map_err(malformed(".npy"))?;
    let unknown = || Fault::Type(header.dtype().descr());
    let DType::Plain(dtype) = header.dtype() else { return Err(unknown().into()) };
    let element = NUMPY_TYPES.iter().find(|(_, name)| *name == &dtype.to_string()[1..]).ok_or_else(unknown)?.0;
    let order = if header.order() == npyz::Order::Fortran { Order::ColumnMajor } else { Order::RowMajor };
    let mut tensor = read_elements(file, element, header.shape(), order)?;
    if dtype.endianness() == Endianness::Big {
        tensor.bytes.chunks_exact_mut(element.real().bytes() as usize).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

fn read_elements(file: impl Read, element: Element, shape: &[u64], order: Order) -> io::Result<Dense> {
    let too_large = || Fault::TooLarge(shape.to_vec());
    let extents: Vec<i64> = shape.iter().map(|&extent| i64::try_from(extent)).try_collect().map_err(|_| too_large())?;
    let expected = shape.iter().try_fold(element.bytes() as usize, |bytes, &extent| bytes.checked_mul(extent as usize));
    let expected = expected.ok_or_else(too_large)?;
    let mut bytes = Vec::new();
    // One more byte is asked for so that an archive reaches its end and verifies its checksum.
    let found = file.take(expected as u64 + 1).read_to_end(&mut bytes)?;
    if found < expected {
        return Err(Fault::Truncated { element, shape: extents, expected, found }.into());
    }
    bytes.truncate(expected);
    Ok(Dense { element, shape: extents, order, bytes })
}

fn write_npy(file: &mut impl Write, tensor: &Dense) -> io::Result<()> {
    let name = numpy_type(tensor.element).ok_or(Fault::Unwritable(tensor.element))?;
    let byte_order = if tensor.element.bytes() == 1 { '|' } else { '<' };
    npyz::WriteOptions::new_header_only()
        .dtype(DType::Plain(format!("{byte_order}{name}").parse().map_err(io::Error::other)?))
        .shape(&tensor.shape.iter().map(|&extent| extent as u64).collect_vec())
        .order(if tensor.order == Order::ColumnMajor { npyz::Order::Fortran } else { npyz::Order::C })
        .writer(file)
        .write_header_only()?
        .write_all(&tensor.bytes)
}
