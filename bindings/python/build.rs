//! Sends the registration of LLVM's static destructors to `signals::__wrap___cxa_atexit`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Wl,--wrap=__cxa_atexit");
}
