//! How the verifiers of the tile form and of the thread form say what is wrong.

/// Nothing, or the problem in words.
pub type Check = Result<(), String>;

/// Returns this problem unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)*));
        }
    };
}
pub(crate) use require;
