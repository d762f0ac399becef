//! Empty: `einsmith-prerequisites` says why.

fn main() {}
