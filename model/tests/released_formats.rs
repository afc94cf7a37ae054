//! What version 0.1.0 stored, hashed or sent of the model's types is still read and written the same way.
#![cfg(test)]

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use troc_hostile::golden::Golden;
use troc_model::rules::RuleSpec;
use troc_model::units::{Size, Span};
use troc_model::{
    BlobRef, Checkpoint, Checkpointing, Content, Digest, Entry, EntryKind, GridId, Group, Input, JobId,
    JobSpec, ListedTask, Needs, NodeId, Outcome, Output, Report, Request, Scope, SiteId, Stamp, Table, Task,
    Text, Tree,
};

const BLOB: BlobRef = BlobRef { digest: Digest([0xb1; 32]), size: 70_000 };
const PACKED: Content = Content::Packed { pack: BLOB, offset: 300, size: 41 };
const STAMP: Stamp = Stamp { mode: 0o755, modified_ns: 1_700_000_000_123_456_789 };
const GRID: GridId = GridId([0x61; 32]);
const SITE: SiteId = SiteId([0x51; 32]);
const NEEDS: Needs = Needs { cpus: 2, memory: 3 << 30, disk: 5 << 20 };

fn inline(text: &str) -> Content {
    Content::Inline(text.into())
}

fn texts(words: &[&str]) -> Vec<Text> {
    words.iter().map(|&word| word.into()).collect()
}

fn not_utf8() -> Text {
    Text(vec![b'a', 0xff])
}

fn tree() -> Tree {
    let entry = |path: &str, kind| Entry { path: path.into(), kind };
    let before_1970 = Stamp { mode: 0o640, modified_ns: -1 };
    let entries = vec![
        entry("", EntryKind::Folder(STAMP)),
        entry("0", EntryKind::Folder(STAMP)),
        entry("0/inline", EntryKind::File(before_1970, inline("text"))),
        entry("0/packed", EntryKind::File(STAMP, PACKED)),
        entry("0/whole", EntryKind::File(STAMP, Content::Blob(BLOB))),
        Entry { path: not_utf8(), kind: EntryKind::Link("0/whole".into()) },
    ];
    Tree::new(entries).unwrap()
}

fn file() -> Input {
    Input::File { content: inline("42\n"), stamp: STAMP }
}

fn folder() -> Input {
    Input::Folder { tree: Content::Blob(BLOB), bytes: 1_000_000 }
}

fn checkpoint() -> Checkpoint {
    Checkpoint { state: file(), work: Duration::from_millis(61_500) }
}

/// One report for each kind of outcome.
fn reports() -> [(&'static str, Report); 4] {
    let succeeded = Report {
        outcome: Outcome::Exited(0),
        elapsed_ms: 1234,
        stdout: inline("out\n"),
        stderr: Content::Blob(BLOB),
        outputs: Some(PACKED),
    };
    [
        ("exited", succeeded),
        ("signaled", Report::bare(Outcome::Signaled(9))),
        ("failed", Report::bare(Outcome::Failed("a reason".into()))),
        ("unable", Report::bare(Outcome::Unable("another reason".into()))),
    ]
}

fn task() -> Task {
    Task {
        argv: vec!["solve".into(), not_utf8()],
        env: vec![("NAME".into(), "value".into())],
        inputs: vec![("file".into(), file()), ("folder".into(), folder())],
        outputs: vec![
            Output::Path("out".into()),
            Output::Glob { base: "logs/".into(), pattern: "*.log".into() },
        ],
        needs: NEEDS,
        time: Some(Duration::from_secs(90)),
        network: true,
        uses: texts(&["/opt/tools"]),
        checkpoint: Some(Checkpointing {
            path: "state".into(),
            every: Some(Duration::from_secs(300)),
            from: Some(checkpoint()),
        }),
    }
}

fn request() -> Request {
    Request {
        name: Some("align".into()),
        is_from_here: true,
        needs: NEEDS,
        time: Some(Duration::from_secs(90)),
        network: false,
        checkpoints: true,
        labels: [("kind".into(), "batch".into())].into(),
        require: vec!["node.cores > 1".into()],
        avoid: vec!["context.battery < 40".into()],
    }
}

fn spec_with_every_option() -> JobSpec {
    let table = Table { columns: texts(&["mesh"]), rows: vec![texts(&["fine"]), texts(&["coarse"])] };
    let listed = ListedTask {
        command: texts(&["du", "-s"]),
        shell: true,
        inputs: texts(&["data"]),
        outputs: texts(&["size"]),
        env: vec![("OWN".into(), "1".into())],
        time: Some(Span::secs(5)),
    };
    JobSpec {
        name: Some("align".into()),
        command: vec!["solve".into(), not_utf8()],
        shell: true,
        no_placeholders: true,
        sweep: vec![
            Group::Range("001-100:3".parse().unwrap()),
            Group::Table(table),
            Group::Values(texts(&["a", "b"])),
            Group::Paired(texts(&["x", "y"])),
        ],
        tasks: vec![listed],
        skip: vec![[2, 5]],
        inputs: texts(&["in/{}"]),
        outputs: texts(&["out/{}"]),
        uses: texts(&["/opt/tools"]),
        network: true,
        time: Some(Span::secs(90)),
        env: vec![("NAME".into(), "value".into())],
        retries: 3,
        site_only: true,
        grid: Some(GRID),
        cpus: Some(2),
        memory: Some(Size::mib(3072)),
        disk: Some(Size(1_048_577)),
        priority: -1,
        max_running: Some(8),
        halt_after: Some(4),
        verify: Some(2),
        require: vec!["node.cores > 1".into()],
        avoid: vec!["context.battery < 40".into()],
        labels: [("kind".into(), "batch".into())].into(),
        checkpoint: Some("state".into()),
        checkpoint_every: Some(Span::secs(300)),
        deadline: Some(Span::secs(7200)),
    }
}

#[test]
fn binary_encodings_and_hashes_are_those_of_the_first_release() {
    let mut golden = Golden::open("tests/golden/binary.txt");
    golden.check("node-id", &NodeId([0x41; 32]));
    golden.check("job-id", &JobId([1, 2, 3, 4, 5, 0xff]));
    golden.check("blob", &BlobRef::of(b"abc"));
    golden.check("scopes", &[Scope::Site, Scope::Grid(GRID), Scope::Jobs(SITE)]);
    golden.check("task", &task());
    golden.check("request", &request());
    golden.check_bytes("tree", &tree().encode());
    assert_eq!(Tree::decode(&tree().encode()).unwrap(), tree());

    for (name, report) in reports() {
        golden.check(&format!("report-{name}"), &report);
        let outputs = report.outputs.is_some().then(tree);
        golden.check_bytes(&format!("fingerprint-{name}"), &report.fingerprint(outputs.as_ref()).0);
    }
}

/// Removes an entry from the released JSON, and checks that a value is read from it and written as it.
fn check_json<T>(released: &mut Map<String, Value>, name: &str, value: &T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let json = released.remove(name).unwrap_or_else(|| panic!("the file has no entry {name}"));
    assert_eq!(serde_json::from_str::<T>(&json.to_string()).unwrap(), *value, "reading {name}");
    assert_eq!(serde_json::to_value(value).unwrap(), json, "writing {name}");
}

/// The journal holds this JSON, and nodes of a site send it to each other. A released node refuses a job
/// that has an unknown key, so a new option must not be written while it has its default.
#[test]
fn json_is_that_of_the_first_release() {
    let released = &mut serde_json::from_str(include_str!("golden/journal.json")).unwrap();
    check_json(released, "spec-with-defaults", &JobSpec { command: texts(&["true"]), ..JobSpec::default() });
    check_json(released, "spec-with-every-option", &spec_with_every_option());
    check_json(released, "inputs", &[(Text::from("file"), file()), (not_utf8(), folder())]);
    check_json(released, "checkpoint", &checkpoint());
    check_json(released, "scopes", &[Scope::Site, Scope::Grid(GRID), Scope::Jobs(SITE)]);
    check_json(released, "job-id", &JobId([1, 2, 3, 4, 5, 0xff]));
    let rule = RuleSpec {
        require: vec!["node.cores > 1".into()],
        restrict: vec!["job.guest".into()],
        weight: Some(2.5),
        hard: true,
    };
    check_json(released, "rule", &rule);
    for (name, report) in reports() {
        check_json(released, &format!("report-{name}"), &report);
    }
    assert!(released.is_empty(), "nothing checks {released:?}");
}
