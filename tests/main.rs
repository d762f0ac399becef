//! The integration tests. They share one binary, because each binary that links LLVM takes 90 MB.

mod cases;
mod cli;
mod cpu;
mod embedding;
mod gradients;
mod imports;
mod language;
mod latency;
mod mutation;
mod narrow;
mod property;
mod recipes;
mod runtime;
mod sandbox;
mod skips;
mod specialize;
mod support;
mod targets;
mod tensile;
mod tile_form;
mod tune;
