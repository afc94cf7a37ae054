//! The JSON that the journal keeps in its columns. Every later version must read it, so nothing here may
//! be renamed, and a new field needs a default. That holds for [`Description`](troc_model::internal::Description)
//! too, which is the column `descriptions.spec`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::internal::{FailureKind, Outcome, Report, Temporaries, Usage};
use troc_model::{Checkpoint, Content, GridId, Input, Scope, SiteId};

/// The column `results.report`.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredReport {
    outcome: StoredOutcome,
    elapsed_ms: u64,
    stdout: Content,
    stderr: Content,
    outputs: Option<Content>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    temporaries: Option<Box<Temporaries>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed_folder: Option<Content>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredOutcome {
    Exited(i32),
    Signaled(i32),
    Failed(String),
    Unable(String),
}

/// The column `results.failure`, which has the kind of a failure.
/// The failure's message is in `results.report`.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredFailure {
    kind: String,
}

impl StoredFailure {
    pub(super) fn of(report: &Report) -> Option<Self> {
        report.outcome.failure_kind().map(|kind| Self { kind: kind.name().into() })
    }
}

impl From<Report> for StoredReport {
    fn from(report: Report) -> Self {
        let Report { outcome, elapsed_ms, stdout, stderr, outputs, temporaries, failed_folder, usage } =
            report;
        let outcome = match outcome {
            Outcome::Exited(status) => StoredOutcome::Exited(status),
            Outcome::Signaled(signal) => StoredOutcome::Signaled(signal),
            Outcome::Failed(failure) => StoredOutcome::Failed(failure.message),
            Outcome::Unable(reason) => StoredOutcome::Unable(reason),
        };
        Self { outcome, elapsed_ms, stdout, stderr, outputs, temporaries, failed_folder, usage }
    }
}

impl StoredReport {
    pub(super) fn into_report(self, failure: Option<StoredFailure>) -> Report {
        let Self { outcome, elapsed_ms, stdout, stderr, outputs, temporaries, failed_folder, usage } = self;
        let kind = failure.map_or(FailureKind::Other, |failure| FailureKind::named(&failure.kind));
        let outcome = match outcome {
            StoredOutcome::Exited(status) => Outcome::Exited(status),
            StoredOutcome::Signaled(signal) => Outcome::Signaled(signal),
            StoredOutcome::Failed(message) => Outcome::failed(kind, message),
            StoredOutcome::Unable(reason) => Outcome::Unable(reason),
        };
        Report { outcome, elapsed_ms, stdout, stderr, outputs, temporaries, failed_folder, usage }
    }
}

/// The column `checkpoints.checkpoint`.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredCheckpoint {
    state: Input,
    work: Duration,
}

impl From<Checkpoint> for StoredCheckpoint {
    fn from(checkpoint: Checkpoint) -> Self {
        Self { state: checkpoint.state, work: checkpoint.work }
    }
}

impl From<StoredCheckpoint> for Checkpoint {
    fn from(stored: StoredCheckpoint) -> Self {
        Self { state: stored.state, work: stored.work }
    }
}

/// The column `published.scope`. Rows are found by comparing this text.
#[derive(Serialize, Deserialize)]
pub(super) enum StoredScope {
    Site,
    Grid(GridId),
    Jobs(SiteId),
}

impl From<Scope> for StoredScope {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Site => Self::Site,
            Scope::Grid(grid) => Self::Grid(grid),
            Scope::Jobs(site) => Self::Jobs(site),
        }
    }
}

impl From<StoredScope> for Scope {
    fn from(stored: StoredScope) -> Self {
        match stored {
            StoredScope::Site => Self::Site,
            StoredScope::Grid(grid) => Self::Grid(grid),
            StoredScope::Jobs(site) => Self::Jobs(site),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::to_string;

    use super::*;

    /// The first release stored the model's released types as they are.
    #[test]
    fn the_columns_hold_the_bytes_that_the_first_release_stored() {
        let failed = Outcome::failed(FailureKind::OutOfTime, "too slow");
        for outcome in [Outcome::Exited(3), Outcome::Signaled(9), failed, Outcome::Unable("no disk".into())] {
            let report = Report { outputs: Some(Content::Inline("tree".into())), ..Report::bare(outcome) };
            let released = troc_model::Report::from(report.clone());
            assert_eq!(to_string(&StoredReport::from(report)).unwrap(), to_string(&released).unwrap());
        }

        let state = Input::Folder { tree: Content::default(), bytes: 7 };
        let checkpoint = Checkpoint { state, work: Duration::from_millis(1500) };
        let released = to_string(&checkpoint).unwrap();
        assert_eq!(to_string(&StoredCheckpoint::from(checkpoint)).unwrap(), released);

        for scope in [Scope::Site, Scope::Grid(GridId([1; 32])), Scope::Jobs(SiteId([2; 32]))] {
            assert_eq!(to_string(&StoredScope::from(scope)).unwrap(), to_string(&scope).unwrap());
        }
    }

    #[test]
    fn a_failure_keeps_its_kind_unless_the_first_release_stored_it() {
        let report = Report::bare(Outcome::failed(FailureKind::OutOfMemory, "too large"));
        let stored = || StoredReport::from(report.clone());
        assert_eq!(to_string(&StoredFailure::of(&report)).unwrap(), r#"{"kind":"out_of_memory"}"#);
        assert_eq!(stored().into_report(StoredFailure::of(&report)), report);
        assert_eq!(stored().into_report(None).outcome, Outcome::failed(FailureKind::Other, "too large"));
    }
}
