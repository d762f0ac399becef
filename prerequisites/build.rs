//! Looks for LLVM as `llvm-sys` will, and for every library that the last link will need.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const PREFIX: &str = "LLVM_SYS_221_PREFIX";
const SKIP: &str = "EINSMITH_SKIP_PREREQUISITES";
const LLVM_CONFIGS: [&str; 6] =
    ["llvm-config-22", "llvm-config22", "llvm22-config", "llvm-config-22.1", "llvm-config221", "llvm-config"];

const LLVM_PACKAGES: &str = "llvm-22-dev libpolly-22-dev libzstd-dev zlib1g-dev libffi-dev g++";
/// With a newer sysroot than the machine's glibc, the program would link and then not start.
const CONDA_PACKAGES: &str = "llvmdev=22 gxx sysroot_linux-64=2.17 libffi libxml2-devel zlib";

struct Missing {
    what: String,
    apt_packages: String,
}

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    println!("cargo::rerun-if-env-changed={SKIP}");
    if env::var_os(SKIP).is_some() {
        return ExitCode::SUCCESS;
    }
    let missing = find_llvm_config().and_then(|config| missing_libraries(&config)).unwrap_or_else(|llvm| vec![llvm]);
    if missing.is_empty() {
        return ExitCode::SUCCESS;
    }
    for Missing { what, .. } in &missing {
        eprintln!("einsmith cannot be built without {what}.");
    }
    let packages: Vec<_> = missing.iter().map(|it| it.apt_packages.as_str()).collect();
    eprintln!(
        "
On Debian or Ubuntu:
    sudo apt install {}

Without root, or where there is no such package (RHEL, and older Ubuntu and Debian), use conda-forge:
    conda create --name llvm --channel conda-forge {CONDA_PACKAGES}
    conda activate llvm
    export {PREFIX}=$CONDA_PREFIX

If nothing is in fact missing, set {SKIP}=1.",
        packages.join(" ")
    );
    ExitCode::FAILURE
}

fn apt_package(library: &str) -> String {
    match library {
        "stdc++" => "g++".into(),
        "tinfo" => "libncurses-dev".into(),
        "z" => "zlib1g-dev".into(),
        _ => format!("lib{library}-dev"),
    }
}

fn ask(llvm_config: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new(llvm_config).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn find_llvm_config() -> Result<PathBuf, Missing> {
    let folder = env::var_os(PREFIX).map(|prefix| Path::new(&prefix).join("bin"));
    let mut others = String::new();
    for name in LLVM_CONFIGS {
        let path = folder.clone().unwrap_or_default().join(name);
        let Some(version) = ask(&path, &["--version"]) else { continue };
        if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) >= Some(22) {
            return Ok(path);
        }
        others = format!(", and {name} is version {version}");
    }
    let place = folder.map_or("on the PATH".into(), |folder| format!("in {} (from {PREFIX})", folder.display()));
    Err(Missing {
        what: format!("LLVM 22: there is no llvm-config-22 {place}{others}"),
        apt_packages: LLVM_PACKAGES.into(),
    })
}

fn missing_libraries(llvm_config: &Path) -> Result<Vec<Missing>, Missing> {
    let no_files = || Missing {
        what: format!("LLVM 22's headers and static libraries, which {} lacks", llvm_config.display()),
        apt_packages: LLVM_PACKAGES.into(),
    };
    let ask = |arguments: &[&str]| ask(llvm_config, arguments).ok_or_else(no_files);
    let (headers, folder) = (PathBuf::from(ask(&["--includedir"])?), PathBuf::from(ask(&["--libdir"])?));
    let archives = ask(&["--libnames", "--link-static"])?;
    let absent: Vec<_> = archives.split_whitespace().filter(|name| !folder.join(name).exists()).collect();
    if !headers.join("llvm-c/Target.h").exists() || absent.iter().any(|name| !name.contains("Polly")) {
        return Err(no_files());
    }

    let mut missing = Vec::new();
    if !absent.is_empty() {
        missing.push(Missing { what: "LLVM's Polly libraries".into(), apt_packages: "libpolly-22-dev".into() });
    }
    let system = ask(&["--system-libs", "--link-static"])?;
    let cpp = env::var("CXXSTDLIB").or(env::var("LLVM_SYS_LIBCPP")).unwrap_or("stdc++".into());
    // inkwell adds libffi. A library that is named by its path needs no search.
    let mut libraries = vec!["ffi", &cpp];
    let mut absent = Vec::new();
    for word in system.split_whitespace() {
        match word.strip_prefix("-l") {
            Some(name) => libraries.push(name),
            None if Path::new(word).exists() => {}
            None => absent.extend(word.rsplit("/lib").next().and_then(|file| file.split('.').next())),
        }
    }
    // If even an empty list does not link, the fault is not a missing library, and the build will show it.
    if !links(&folder, &libraries) && links(&folder, &[]) {
        absent.extend(libraries.into_iter().filter(|name| !links(&folder, &[name])));
    }
    missing.extend(absent.into_iter().map(|name| Missing {
        what: format!("the development files of lib{name}, which LLVM is linked with"),
        apt_packages: apt_package(name),
    }));
    Ok(missing)
}

/// Whether an empty program links with `libraries`, under this build's compiler, linker and flags.
fn links(folder: &Path, libraries: &[&str]) -> bool {
    let variable = |name| env::var(name).unwrap_or_default();
    let source = Path::new(&variable("OUT_DIR")).join("empty.rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).args(["--out-dir", &variable("OUT_DIR"), "--target", &variable("TARGET"), "-L"]).arg(folder);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(libraries.iter().map(|name| format!("-l{name}")));
    fs::write(&source, "fn main() {}").is_ok() && rustc.output().is_ok_and(|output| output.status.success())
}
