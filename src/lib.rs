//! A compiler for tensor contractions on NVIDIA and AMD GPUs and on CPUs.
//!
//! A [`Compiler`] turns source text or an einsum string into a [`Kernel`], which is called on borrowed, strided views:
//!
//! ```
//! use einsmith::runtime::{Element, View};
//!
//! let compiler = einsmith::Compiler::new(einsmith::open_device(Some("cpu"))?);
//! let product = compiler.einsum("mk,k->m", &[(Element::F32, &[2, 3]), (Element::F32, &[3])], None)?;
//!
//! let (a, x, mut y) = ([1f32, 2., 3., 4., 5., 6.], [1f32, 0., -1.], [0f32; 2]);
//! let (a, x) = (View::of_slice(&a, &[2, 3])?, View::of_slice(&x, &[3])?);
//! product.run(&[a.into(), x.into(), View::of_slice_mut(&mut y, &[2])?.into()])?;
//! assert_eq!(y, [-2., -2.]);
//! # Ok::<(), einsmith::Error>(())
//! ```
//!
//! Views, device buffers and streams are in [`runtime`]. That crate has no LLVM in it, and by itself runs what a
//! [`LibraryBuilder`] compiles.

mod api;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lsp;
mod measure;
mod tensile;
mod tune;

#[doc(hidden)]
pub use api::{Choice, Occasion, Recent, Tasks, Worker, open_with_threads};
pub use api::{
    Compiler, Error, Kernel, LibraryBuilder, ProductOrder, ScheduleError, Specialize, Stages, Statistics, open_device,
    statistics,
};
#[doc(hidden)]
pub use cli::run_command_line;
pub use einsmith_compiler::expression::Precision;
pub use einsmith_runtime as runtime;
#[doc(hidden)]
pub use measure::harness;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingPage;
