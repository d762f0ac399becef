//! Stops a build of einsmith at once if the machine lacks LLVM, and says what to install. `build.rs` does the work.
//!
//! Cargo first starts the job that the most other jobs wait for, and has no other way to put one ahead. A build script
//! of einsmith's own would so run after minutes of compiling. The empty crates `relay-*` stand between this crate and
//! einsmith, and each adds five waiting jobs: its build script, and a run and a library for both host and target.
//! `scripts/check-install.sh missing` times the result.
