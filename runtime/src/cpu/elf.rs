//! Loads a relocatable ELF object that refers to nothing outside itself.

use crate::interrupt;
use memmap2::{Mmap, MmapMut};
use object::elf;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind};
use std::collections::HashMap;

type Entry = unsafe extern "C" fn(arguments: *const u64, task: u64, scratch: *mut u8);
type Failure = Box<dyn std::error::Error>;

/// A kernel with long loops has a function pointer of this name among its constants, and returns when that gives 1.
pub const POLL_SYMBOL: &str = "einsmith.poll";

const HOST: Architecture = if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// An object's code and constants in executable memory.
pub struct Image {
    memory: Mmap,
    entry: usize,
}

impl Image {
    pub fn load(code: &[u8], entry: &str) -> Result<Image, Failure> {
        let file = object::File::parse(code)?;
        if file.architecture() != HOST {
            return Err(format!("its code is for {:?}", file.architecture()).into());
        }
        let is_loaded = |kind| matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData);
        let sections: Vec<_> = file.sections().filter(|section| is_loaded(section.kind())).collect();
        let (mut image, mut starts) = (Vec::new(), HashMap::new());
        for section in &sections {
            image.resize(image.len().next_multiple_of(section.align().clamp(1, 4096) as usize), 0);
            starts.insert(section.index(), image.len());
            image.extend_from_slice(section.data()?);
        }
        let locate = |symbol: object::Symbol| match symbol.section_index().and_then(|section| starts.get(&section)) {
            Some(start) => Ok(start + symbol.address() as usize),
            None => Err(format!("it needs `{}` from elsewhere", symbol.name().unwrap_or_default())),
        };
        for section in &sections {
            for (offset, relocation) in section.relocations() {
                let (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(symbol)) =
                    (relocation.flags(), relocation.target())
                else {
                    return Err("a relocation has no symbol".into());
                };
                let place = starts[&section.index()] + offset as usize;
                let target = locate(file.symbol_by_index(symbol)?)? as i64 + relocation.addend();
                let word =
                    image.get_mut(place..).and_then(<[u8]>::first_chunk_mut).ok_or("a relocation lies outside")?;
                let patched = relocate(r_type, u32::from_le_bytes(*word), place as i64, target);
                *word = patched.ok_or_else(|| format!("it has a relocation of type {r_type}"))?.to_le_bytes();
            }
        }
        if let Some(symbol) = file.symbol_by_name(POLL_SYMBOL) {
            let pointer = image.get_mut(locate(symbol)?..).and_then(<[u8]>::first_chunk_mut);
            *pointer.ok_or("a symbol lies outside")? = (poll as *const () as usize).to_le_bytes();
        }
        let symbol = file.symbols().find(|symbol| symbol.is_global() && symbol.name() == Ok(entry));
        let entry = locate(symbol.ok_or("the object does not define it")?)?;
        let mut memory = MmapMut::map_anon(image.len())?;
        memory.copy_from_slice(&image);
        Ok(Image { memory: memory.make_exec()?, entry })
    }

    /// The kernel, which may be called while this image lives.
    pub fn entry(&self) -> Entry {
        // SAFETY: the symbol is a function of this type, in executable memory.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.memory[self.entry..].as_ptr()) }
    }
}

extern "C" fn poll() -> u32 {
    interrupt::is_requested().into()
}

/// The `word` at `place`, made to refer to `target`. Both count from the image's start, which is that of a page.
fn relocate(kind: u32, word: u32, place: i64, target: i64) -> Option<u32> {
    let within_page = |scale: u32| word | ((target as u32 & 0xfff) >> scale << 10);
    Some(match kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (target - place) as u32,
        elf::R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = ((target >> 12) - (place >> 12)) as u32;
            word | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
        }
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => within_page(0),
        elf::R_AARCH64_LDST16_ABS_LO12_NC => within_page(1),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => within_page(2),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => within_page(3),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => within_page(4),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arm_references_are_encoded_as_an_assembler_does() {
        // adrp x8, 0x5000 and ldr q0, [x8, #0x230]
        assert_eq!(relocate(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 0x10, 0x5230), Some(0xb000_0028));
        assert_eq!(relocate(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0100, 0x14, 0x5230), Some(0x3dc0_8d00));
    }

    #[test]
    fn what_is_no_object_is_refused() {
        assert!(Image::load(b".version 8.0", "kernel").is_err());
    }
}
