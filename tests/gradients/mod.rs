//! What is derived from a program: gradients, tangents and batched forms.

mod call;
mod kernels;
mod masks;
mod random;
mod source;
