//! The `[scheduler]` settings.

use serde::{Deserialize, Serialize};
use troc_model::units::Span;

/// The `[scheduler]` settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long a supplier may leave an owner unanswered before its tasks run elsewhere.
    pub lost_after: Span,
    /// How long a supplier keeps the tasks and results of an owner that has gone quiet.
    pub abandon_after: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { lost_after: Span::secs(10), abandon_after: Span::secs(3600) }
    }
}

impl Settings {
    /// Finds a setting that cannot work, and gives its key.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let times = [("lost_after", self.lost_after), ("abandon_after", self.abandon_after)];
        match times.into_iter().find(|(_, time)| *time < Span::secs(3)) {
            Some((key, _)) => Err((key, "it must be at least 3s, as nodes report once a second".into())),
            None => Ok(()),
        }
    }
}
