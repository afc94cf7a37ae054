//! The items of the first release, whose failures are text alone.

use std::future::pending;
use std::time::Duration;

use troc_model::Outcome;
use troc_runner::{Cue, Ended};

use crate::fixture::{Fixture, launch};

#[tokio::test]
async fn a_limit_is_reported_as_text_and_a_second_run_is_refused() {
    let mut fixture = Fixture::without_namespaces();
    let limit = Duration::from_millis(300);
    fixture.terms.time = Some(limit);
    let task = fixture.task(&[], &[]);
    let Ended { outcome, elapsed, was_terminated } = task.run(launch(&["sleep", "60"]), pending()).await;
    assert_eq!(outcome, Outcome::Failed("it ran for longer than its 300ms; raise --time".into()));
    assert!(elapsed >= limit && !was_terminated);
    let again = task.run(launch(&["true"]), pending()).await;
    assert_eq!(again.outcome, Outcome::Unable("cannot run `true`: it has run already".into()));
}

#[tokio::test]
async fn a_task_that_was_asked_to_end_is_reported_as_terminated() {
    let fixture = Fixture::without_namespaces();
    let task = fixture.task(&[], &[]);
    let terminate = async {
        task.cue(Cue::Terminate).await;
        pending().await
    };
    let ended = task.run(launch(&["sleep", "60"]), terminate).await;
    assert_eq!(ended.outcome, Outcome::Signaled(libc::SIGTERM));
    assert!(ended.was_terminated);
}
