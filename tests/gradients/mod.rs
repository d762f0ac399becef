//! What is derived from a program: gradients, tangents and batched forms.

mod call;
mod random;
