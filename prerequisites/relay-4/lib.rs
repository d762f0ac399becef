//! Empty: `einsmith-prerequisites` says why.
