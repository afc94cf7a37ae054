//! Adds to an error the step that failed.

use std::fmt::Display;

pub(super) trait OrCannot<T> {
    /// Turns an error into the text "cannot STEP: ERROR".
    fn or_cannot(self, step: impl Display) -> Result<T, String>;
}

impl<T, E: Display> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, step: impl Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {step}: {error}"))
    }
}
