//! The compiler's own linking of AMD code objects, against `ld.lld`'s.

use super::example::Example;
use crate::sandbox::Sandbox;
use crate::support::{Lack, skip};
use einsmith_compiler::llvm::{self, Format};
use einsmith_compiler::target::{Backend, Target};
use itertools::Itertools;
use object::elf::{PT_DYNAMIC, PT_LOAD, PT_NOTE};
use object::read::elf::{ElfFile64, ElfSymbol64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Where a kernel's descriptor holds the distance from itself to the code.
const ENTRY_OFFSET: std::ops::Range<usize> = 16..24;

/// What a loader takes from a code object, apart from addresses.
#[derive(Debug, PartialEq)]
struct Loaded {
    header: String,
    /// The bytes of the notes, the descriptor and the code, with the type and the rights of each segment around them.
    sections: Vec<(Vec<u8>, Vec<[u32; 2]>)>,
    /// The exports of the static and of the dynamic symbol table.
    symbols: [Vec<String>; 2],
    has_dynamic_segment: bool,
}

fn load(bytes: &[u8], kernel: &str) -> Loaded {
    let elf = Elf::parse(bytes).unwrap();
    let address = |name: &str| elf.symbol_by_name(name).unwrap_or_else(|| panic!("there is no `{name}`")).address();
    let (code, descriptor) = (address(kernel), address(&format!("{kernel}.kd")));
    assert!(code % 256 == 0 && descriptor % 64 == 0, "the code is at {code:#x}, and its descriptor at {descriptor:#x}");
    let section = |name: &str| {
        let section = elf.section_by_name(name).unwrap();
        let (start, size) = (section.address(), section.size());
        let around = elf.elf_program_headers().iter().filter_map(|segment| {
            let mapped = segment.data_range(LittleEndian, bytes, start, size).unwrap()?;
            assert_eq!(mapped, section.data().unwrap(), "{name} is mapped from elsewhere");
            Some([segment.p_type(LittleEndian), segment.p_flags(LittleEndian)])
        });
        let mut data = section.data().unwrap().to_vec();
        if start == descriptor {
            assert_eq!(data[ENTRY_OFFSET], code.wrapping_sub(descriptor).to_le_bytes());
            data[ENTRY_OFFSET].fill(0);
        }
        (data, around.filter(|[kind, _]| [PT_LOAD, PT_NOTE].contains(kind)).collect())
    };
    let export = |symbol: ElfSymbol64<LittleEndian>| {
        let section = elf.section_by_index(symbol.section_index().filter(|_| symbol.is_global())?).unwrap();
        let (name, place) = (symbol.name().unwrap(), (section.name().unwrap(), symbol.address() - section.address()));
        Some(format!("{name} at {place:?}: {} bytes, {:?}", symbol.size(), symbol.flags()))
    };
    let header = elf.elf_header();
    Loaded {
        header: format!("{:?}", (header.e_ident, header.e_type, header.e_machine, header.e_flags)),
        sections: [".note", ".rodata", ".text"].map(section).into(),
        symbols: [elf.symbols(), elf.dynamic_symbols()].map(|table| table.filter_map(export).sorted().collect()),
        has_dynamic_segment: elf.elf_program_headers().iter().any(|it| it.p_type(LittleEndian) == PT_DYNAMIC),
    }
}

#[test]
fn code_objects_have_the_code_notes_and_symbols_that_lld_gives() {
    let sandbox = Sandbox::new();
    if sandbox.shell("command -v ld.lld-22 || true").is_empty() {
        return skip(Lack::Package, "ld.lld-22 is not installed");
    }
    let (example, schedules) = (Example::named("matmul"), "tile(m=32, n=32, k=32) split_k(2)".parse().unwrap());
    for target in Target::all().iter().filter(|target| target.backend == Backend::Amdgpu) {
        for kernel in example.plan(target, &example.program.sizes()[0], &schedules).kernels().unwrap() {
            let ours = llvm::emit(&kernel, target, Format::Object).unwrap();
            sandbox.write("ours", &ours);
            sandbox.write("kernel.s", llvm::emit(&kernel, target, Format::Assembly).unwrap());
            sandbox.shell(&format!(
                "llvm-mc-22 -triple amdgcn-amd-amdhsa -mcpu {} -filetype obj kernel.s -o kernel.o
                ld.lld-22 -shared --no-undefined kernel.o -o theirs",
                target.name
            ));
            let theirs = std::fs::read(sandbox.path("theirs")).unwrap();
            assert_eq!(load(&ours, &kernel.name), load(&theirs, &kernel.name), "{}", target.name);

            // This walks the hash table from the dynamic segment, and warns of whatever is malformed.
            let report = sandbox.shell("llvm-readelf-22 --hash-symbols --dynamic-table --notes ours 2>&1");
            let found = report.lines().filter(|line| line.contains(" GLOBAL ") && line.contains(&kernel.name));
            assert!(found.count() == 2 && !report.contains("warning"), "{report}");
        }
    }
}
