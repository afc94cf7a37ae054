//! The services still say to other nodes exactly what version 0.1.0 did.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use troc_hostile::golden::Golden;
use troc_model::{Checkpoint, Content, Input, NodeId, Stamp};
use troc_scheduler::internal::{Role, RunId};
use troc_scheduler::pool::{Load, Orders, Report};

use super::live_logs::{LogKind, LogRequest};
use super::share_ids;
use crate::caller::Caller;
use troc_client::internal::api::{Problem, Submission};

#[test]
fn requests_for_logs_and_share_ids_are_those_of_the_first_release() {
    let run = json!({ "job": "010203040506", "task": 7, "attempt": 2, "incarnation": 11, "count": 13 });
    let run: RunId = serde_json::from_value(run).unwrap();
    let owner = NodeId([0x41; 32]);
    let state =
        Input::File { content: Content::Inline("42".into()), stamp: Stamp { mode: 0o644, modified_ns: 1 } };
    let checkpoint = Checkpoint { state, work: Duration::from_secs(61) };

    let mut golden = Golden::open("tests/golden/services.txt");
    for (name, log) in [("stdout", LogKind::Stdout), ("stderr", LogKind::Stderr)] {
        golden.check(&format!("request-{name}"), &LogRequest { run, log, offset: 100, limit: 200 });
    }
    golden.check("share-of-inputs", &share_ids::of_inputs(run.job));
    golden.check("share-of-resumption", &share_ids::of_resumption(run.job, run.task, &checkpoint));
    golden.check("share-of-saved-checkpoint", &share_ids::of_saved_checkpoint(owner, run, &checkpoint.state));
    golden.check("share-of-result", &share_ids::of_result(owner, run));
}

/// Removes an entry from the released JSON, and checks that it is read as a `T` and written back unchanged.
fn check_json<T: Serialize + DeserializeOwned>(released: &mut Map<String, Value>, name: &str) {
    let json = released.remove(name).unwrap_or_else(|| panic!("the file has no entry {name}"));
    let value: T = serde_json::from_str(&json.to_string()).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert_eq!(serde_json::to_value(value).unwrap(), json, "{name}");
}

/// The client crate's tests cover the answers about jobs.
#[test]
fn requests_within_a_site_are_those_of_the_first_release() {
    let released = &mut serde_json::from_str(include_str!("../../tests/golden/site-requests.json")).unwrap();
    check_json::<Caller>(released, "header troc-caller");
    check_json::<Submission>(released, "POST /v1/handover");
    check_json::<Report>(released, "POST /v1/rental");
    check_json::<Vec<Orders>>(released, "answers to POST /v1/rental");
    check_json::<Load>(released, "answer to GET /v1/load");
    check_json::<Vec<Role>>(released, "answer to GET /v1/roles");
    check_json::<Problem>(released, "error");
    assert!(released.is_empty(), "nothing checks {released:?}");
}
