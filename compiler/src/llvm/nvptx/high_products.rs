//! Keeps the 32-bit `mul.hi`, with which LLVM divides by a constant, out of the PTX.
//!
//! To free registers, NVIDIA's assembler works some values out again where they are used. If it needs a quotient twice in one
//! place, for itself and for its remainder, that of CUDA 12.9 and of driver 580 can drop the second `IMAD.HI`. The kernel
//! then reads wrong elements. The high half of a `mul.wide` costs as much, and becomes another instruction.

/// `ptx`, with a `mul.wide` for each `mul.hi` of 32 bits.
pub fn widen(ptx: &str) -> String {
    let widened = |line: &str| {
        let (ty, operands) = line.trim().strip_prefix("mul.hi.")?.split_once(char::is_whitespace)?;
        let (high, factors) = operands.trim().split_once(',').filter(|_| ty.ends_with("32"))?;
        let registers = ".reg .b64 %wide; .reg .b32 %low;";
        Some(format!("\t{{ {registers} mul.wide.{ty} %wide,{factors} mov.b64 {{%low, {high}}}, %wide; }}\n"))
    };
    ptx.split_inclusive('\n').map(|line| widened(line).unwrap_or_else(|| line.to_owned())).collect()
}
