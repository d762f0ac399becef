//! The command line, as a user meets it.

mod bench;
mod cache;
mod compile;
mod examples;
mod grad;
mod outputs;
mod results;
mod run;
mod tensor_files;
mod usage;
mod workspace;
