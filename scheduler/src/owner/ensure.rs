//! The statement in which the owner's invariants are written.

/// Returns an error with the given message from the enclosing function, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

pub(super) use ensure;
