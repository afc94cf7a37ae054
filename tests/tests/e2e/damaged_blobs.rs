//! Inputs, checkpoints, results and published data whose files are damaged on disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};

use troc_model::Digest;

use crate::harness::{Bench, KIB, MIB, Node, Ran, UNCONFINED, is_running, wait_until};
use crate::ports::listen_on_reserved_port;

#[derive(Clone, Copy, Debug)]
enum Damage {
    Changed,
    Truncated,
    Deleted,
}

const DAMAGES: [Damage; 3] = [Damage::Changed, Damage::Truncated, Damage::Deleted];

impl Damage {
    /// Leaves the file's mode and time of modification as they were.
    fn apply(self, node: &Node, digest: &str) {
        let path = node.home.join("cache/blobs").join(digest);
        let before = path.metadata().unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        match self {
            Self::Changed => file.write_all_at(b"oops", before.len() / 2).unwrap(),
            Self::Truncated => file.set_len(before.len() / 2).unwrap(),
            Self::Deleted => fs::remove_file(path).unwrap(),
        }
        file.set_modified(before.modified().unwrap()).unwrap();
        file.set_permissions(before.permissions()).unwrap();
    }

    fn apply_to_all(self, node: &Node) {
        let digests = node.column("cache ls", "digest");
        assert!(!digests.is_empty());
        digests.iter().for_each(|digest| self.apply(node, digest));
    }
}

/// Has a holder send wrong bytes, by damaging a blob after the holder has checked it and begun to send it.
/// `fetch` makes the receiver ask for the blob.
pub(crate) fn while_sending_wrong_bytes<T: Send>(
    holder: &Node,
    receiver: &Node,
    digest: &str,
    fetch: impl FnOnce() -> T + Send,
) -> T {
    holder.troc("config set transfer.max_upload_rate 32KiB").ok();
    let before = receiver.received();
    std::thread::scope(|scope| {
        let fetching = scope.spawn(fetch);
        wait_until("the transfer has begun", || receiver.received() > before);
        Damage::Changed.apply(holder, digest);
        // Slow enough that the wrong bytes reach a waiting command before they are found out.
        holder.troc("config set transfer.max_upload_rate 4MiB").ok();
        fetching.join().unwrap()
    })
}

/// Makes a large file, a small one, and a folder with a listing and a pack. Gives a script that reads them
/// all, and what it prints.
fn inputs(bench: &Bench) -> (&'static str, String) {
    for (name, size) in [("large", MIB), ("small", 10 * KIB), ("folder/a", 9 * KIB), ("folder/b", 100 * KIB)]
    {
        bench.random_file(name, size);
    }
    // The listing must be too long to travel inside a message.
    (0..100).for_each(|number| bench.write(&format!("folder/{number:050}"), ""));
    let script = "cat large small folder/* | sha256sum";
    (script, bench.sh(script))
}

const WITH_INPUTS: &str = "-i large -i small -i folder";

#[test]
fn a_suppliers_damaged_copies_are_fetched_again_at_no_cost_to_the_task() {
    let bench = Bench::new();
    let (script, expected) = inputs(&bench);
    let (owner, mut supplier) = bench.pair("", "--slots 1");
    let run = || {
        assert_eq!(owner.script(&format!("run {WITH_INPUTS}"), script).ok(), expected);
        assert_eq!(owner.results()[0]["attempt"], 1);
    };
    run();
    for damage in DAMAGES {
        damage.apply_to_all(&supplier);
        run();
    }
    for damage in [Damage::Changed, Damage::Truncated] {
        let digests = supplier.column("cache ls", "digest");
        supplier.troc("node stop").ok();
        digests.iter().for_each(|digest| damage.apply(&supplier, digest));
        supplier.start("--slots 1");
        run();
    }
}

#[test]
#[ignore = "needs user namespaces, as only the sandbox mounts inputs"]
fn a_task_whose_mounted_input_is_damaged_while_it_runs_is_run_again() {
    let bench = Bench::new();
    let digest = bench.random_file("large", MIB);
    let (owner, supplier) = bench.pair("", "--slots 1");
    let script =
        "[ $TROC_ATTEMPT != 1 ] || until grep -q oops large; do sleep 0.0517; done; sha256sum < large";
    owner.script("submit -i large", script).ok();
    wait_until("it runs", || is_running("0.0517"));
    Damage::Changed.apply(&supplier, &digest);
    assert_eq!(owner.troc("results last").ok(), format!("{digest}  -\n"));
}

#[test]
fn an_owners_damaged_inputs_are_mended_from_a_suppliers_copies() {
    for (damage, is_stopped) in [(Damage::Changed, false), (Damage::Deleted, true)] {
        let bench = Bench::new();
        let (script, expected) = inputs(&bench);
        let listen = listen_on_reserved_port();
        let (mut owner, holder) = bench.pair(&listen, "--slots 1");
        owner.script(&format!("run {WITH_INPUTS}"), script).ok();
        holder.troc("node drain").ok();
        owner.script(&format!("submit --range 1-3 {WITH_INPUTS}"), script).ok();
        damage.apply_to_all(&owner);
        if is_stopped {
            owner.kill();
            owner.start(&format!("--slots 0 {listen}"));
        }
        let _newcomer = bench.member("newcomer", &owner, "--slots 1");
        assert_eq!(owner.troc("results last").ok(), expected.repeat(3), "{damage:?}");
    }
}

#[test]
fn only_the_tasks_that_need_a_lost_input_fail_and_submitting_it_again_mends_them() {
    for damage in DAMAGES {
        let bench = Bench::new();
        let [lost, whole] = ["lost", "whole"].map(|name| bench.random_file(name, 100 * KIB));
        let mut node = bench.node("alone");
        node.start("--slots 1");
        node.troc("node drain").ok();
        node.troc("submit --name first -i {} -- sha256sum {} ::: lost whole").ok();
        damage.apply(&node, &lost);
        node.troc("node resume").ok();
        let printed = node.troc("results -k first").fails(1, "its input lost was damaged");
        assert_eq!(printed, format!("{whole}  whole\n"));

        node.troc("run -i lost -- true").ok();
        node.troc("retry first").ok();
        assert_eq!(node.troc("results -k first").ok(), format!("{lost}  lost\n{whole}  whole\n"));
    }
}

#[test]
fn a_task_whose_checkpoint_is_damaged_starts_afresh() {
    for damage in DAMAGES {
        let bench = Bench::new();
        let mut node = bench.node("alone");
        let flags = format!("--slots 1 {UNCONFINED}");
        node.start(&flags);
        let mark = bench.path("started");
        let script = format!(
            "[ -e state ] && exec cat state; [ -e {0} ] && exec echo afresh; \
             seq 2000 > state; trap 'exit 0' TERM; touch {0}; sleep 999 & wait",
            mark.display()
        );
        node.script("submit --checkpoint state", &script).ok();
        wait_until("it runs", || mark.exists());
        node.troc("node stop").ok();
        damage.apply(&node, &Digest::of(bench.sh("seq 2000").as_bytes()).to_string());
        node.start(&flags);
        assert_eq!(node.troc("results last").ok(), "afresh\n", "{damage:?}");
    }
}

#[test]
fn a_damaged_result_is_reported_by_every_reader_and_retry_makes_it_again() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    node.start("--slots 2");
    node.script("run --results first -o out --range 1-2", "seq $1 3000; seq $1 20000 > out").ok();
    let id = node.json("status last")["id"].as_str().unwrap().to_owned();
    let remedy = format!("task 2 was damaged on the disk of the job's node; `troc retry {id}`");
    let [log, output] = ["seq 2 3000", "seq 2 20000"].map(|script| bench.sh(script));
    let [log_digest, output_digest] = [&log, &output].map(|text| Digest::of(text.as_bytes()).to_string());

    for damage in DAMAGES {
        damage.apply(&node, &log_digest);
        assert_eq!(node.troc("logs last 2").fails(1, &remedy), "");
        for route in ["tasks/2/stdout", "archive", &format!("blobs/{log_digest}")] {
            let (status, body) = node.api("GET", &format!("/v1/jobs/{id}/{route}"), "");
            assert!(status == 500 && String::from_utf8_lossy(&body).contains(&remedy), "{route}");
        }
        node.troc("retry last").ok();
        node.troc("wait last").ok();
        assert_eq!(node.troc("logs last 2").ok(), log);
    }

    Damage::Changed.apply(&node, &output_digest);
    node.troc("results last --results second").fails(1, &remedy);
    assert!(!bench.tree("second").values().any(|(_, digest)| *digest == output_digest));
    node.troc("retry last").fails(0, "running 1 task again");
    node.troc("results last --results third").ok();
    assert!(bench.tree("third").values().any(|(_, digest)| *digest == output_digest));
    assert_eq!(node.count("succeeded"), 2);
}

#[test]
fn damaged_published_data_is_fetched_again_or_refused() {
    let bench = Bench::new();
    let digest = bench.random_file("data", MIB);
    let (publisher, reader) = bench.pair("", "");
    publisher.put("data");
    reader.troc(&format!("data get {digest} -o copy")).ok();
    for damage in DAMAGES {
        damage.apply(&publisher, &digest);
        publisher.troc(&format!("data get {digest} -o {damage:?}")).ok();
        assert_eq!(bench.digest(&format!("{damage:?}")), digest);
    }
    reader.troc("cache clear").ok();
    Damage::Changed.apply(&publisher, &digest);
    publisher.troc(&format!("data export {digest} --ftp-url")).fails(1, "no live node holds");
    publisher.troc(&format!("data rm {digest}")).ok();
}

#[test]
#[ignore = "needs curl"]
fn a_file_that_is_damaged_after_its_export_is_not_delivered() {
    let bench = Bench::new();
    let digest = bench.random_file("data", MIB);
    let node = bench.founder("publisher", "");
    node.put("data");
    let url = node.troc(&format!("data export {digest} --ftp-url --address 127.0.0.1")).ok();
    let download =
        || Ran::of(bench.command("curl").args(["-sS", "--noproxy", "*", "-o", "copy", url.trim()]));
    download().ok();
    Damage::Changed.apply(&node, &digest);
    assert_ne!(download().code, Some(0));
}

#[test]
fn published_data_is_served_although_a_loss_of_power_took_its_markers() {
    let bench = Bench::new();
    inputs(&bench);
    let mut publisher = bench.founder("publisher", "--slots 0");
    let digest = publisher.put("folder --grid");
    publisher.kill();
    fs::remove_dir_all(publisher.home.join("cache/scopes")).unwrap();
    publisher.start("--slots 0");
    let reader = bench.guest("reader", &publisher, "--slots 0");
    wait_until("it is found", || reader.troc(&format!("data find {digest}")).code == Some(0));
    reader.troc(&format!("data get {digest} -o copy")).ok();
    assert_eq!(bench.tree("copy"), bench.tree("folder"));
}
