//! The tile form, the lowering and the thread form know targets only through their tables.

use regex_lite::Regex;
use std::path::{Path, PathBuf};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn the_lowering_and_the_kernel_ir_name_no_vendor_or_architecture() {
    let vendors = "nvidia|nvptx|ptx|cuda|amd|amdgpu|amdgcn|rocm|hip|intel";
    let architectures =
        r"sm_\d+a?|gfx\d+a?|[ah]100|mi\d00x?|ampere|hopper|blackwell|[cr]dna\d?|x86|avx\d*|neon|aarch64";
    let name = Regex::new(&format!("(?i)(^|[^a-z0-9])({vendors}|{architectures})([^a-z0-9]|$)")).unwrap();
    assert!(
        name.is_match("if target.name == \"sm_90a\"") && name.is_match("Backend::Amdgpu") && !name.is_match("chiplets")
    );
    let files = ["compiler/src/tile", "compiler/src/lower", "compiler/src/kernel"]
        .into_iter()
        .flat_map(|folder| files_in(folder.as_ref()));
    let mut found = Vec::new();
    // A test must pick a target to test with.
    for file in files.filter(|file| !file.iter().any(|part| part == "tests" || part == "tests.rs")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = (1..).zip(code.lines()).filter(|(_, line)| name.is_match(line));
        found.extend(lines.map(|(number, line)| format!("{}:{number}: {}", file.display(), line.trim())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}
