//! Nodes whose disk, cache or memory is too small for all that is asked of them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::harness::{Bench, MIB, Node, UNCONFINED, wait_until};
use crate::recovery::in_own_namespaces;

/// The default of `node.min_free_disk`.
const RESERVE: usize = 64 * MIB;
/// Writes this many MiB to a file at some hundreds of MiB a second, as a program would.
const WRITE: &str = "write() { for _ in $(seq $2); do head -c 1048576 /dev/zero || exit 9; done >>$1; }";

/// A home folder on a disk of its own.
pub(crate) fn node_on_disk(bench: &Bench, name: &str, mebibytes: usize) -> Node {
    let node = bench.node(name);
    let home = node.home.display();
    bench.sh(&format!("mkdir {home}; mount -t tmpfs -o size={mebibytes}m small {home}"));
    node
}

fn join(node: &mut Node, inviter: &Node, invite_flags: &str, flags: &str) {
    node.start(&format!("--join {} {flags}", inviter.troc(&format!("grid invite {invite_flags}")).ok()));
}

fn free_bytes(home: &Path) -> usize {
    let disk = rustix::fs::statvfs(home).unwrap();
    (disk.f_bavail * disk.f_frsize) as usize
}

/// Finds the least free space that a node's disk has had.
struct LowestFree {
    is_over: Arc<AtomicBool>,
    watcher: JoinHandle<usize>,
}

impl LowestFree {
    fn watch(node: &Node) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let (home, must_stop) = (node.home.clone(), is_over.clone());
        let watcher = std::thread::spawn(move || {
            let mut lowest = usize::MAX;
            while !must_stop.load(Ordering::Relaxed) {
                lowest = lowest.min(free_bytes(&home));
                std::thread::sleep(Duration::from_millis(2));
            }
            lowest
        });
        Self { is_over, watcher }
    }

    #[track_caller]
    fn assert_reserve_was_kept(self) {
        self.is_over.store(true, Ordering::Relaxed);
        let lowest = self.watcher.join().unwrap();
        assert!(lowest >= RESERVE, "only {} MiB were free", lowest / MIB);
    }
}

fn errors(owner: &Node) -> Vec<String> {
    owner.results().iter().map(|result| result["error"].as_str().unwrap_or_default().to_string()).collect()
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn copies_give_way_to_inputs_and_to_what_tasks_write() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = node_on_disk(&bench, "supplier", 150);
    join(&mut supplier, &owner, "", "--slots 2");
    let lowest = LowestFree::watch(&supplier);
    for job in 0..10 {
        let digest = bench.random_file(&format!("in{job}"), 12 * MIB);
        let printed = owner.troc(&format!("run -i in{job} -- sha256sum in{job}")).ok();
        assert_eq!(printed, format!("{digest}  in{job}\n"));
    }
    assert!(supplier.status()["cache"]["copied_bytes"].as_u64().unwrap() > 40 << 20);
    // The output is more than half of what the disk has, so it could not be copied into the cache.
    owner.script("run -o out", &format!("{WRITE}; write out 60")).ok();
    assert_eq!(bench.path("out").metadata().unwrap().len(), 60 << 20);
    assert_eq!(owner.results()[0]["attempt"], 1);
    lowest.assert_reserve_was_kept();
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_guest_is_stopped_before_the_reserve_however_it_writes() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut lender = node_on_disk(&bench, "lender", 120);
    join(&mut lender, &owner, "--new-site", "--slots 1");
    let lowest = LowestFree::watch(&lender);
    for script in [
        "write big 400",
        "write $TMPDIR/big 400",
        "write /dev/stdout 400",
        "exec 3>hidden; rm hidden; write /dev/fd/3 400",
    ] {
        owner.script("run", &format!("{WRITE}; {script}")).fails(1, "give --disk");
        assert!(owner.troc("explain last").ok().contains("node.min_free_disk"), "{script}");
    }
    bench.random_file("large", 60 * MIB);
    owner.troc("run -i large -- true").fails(1, "does not fit");
    owner.script("run -o sparse", "truncate -s 100M sparse; ln sparse second-name").fails(1, "give --disk");
    lowest.assert_reserve_was_kept();

    // Nothing can stop this before it has the whole disk.
    owner
        .script("run", "fallocate -l $(df --output=avail -B1 . | tail -1) all; sleep 600")
        .fails(1, "give --disk");
    assert_eq!(lender.troc("run --site-only -- echo mine").ok(), "mine\n");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn tasks_that_fit_a_disk_only_one_at_a_time_all_succeed() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = node_on_disk(&bench, "supplier", 130);
    join(&mut supplier, &owner, "", "--slots 3");
    let lowest = LowestFree::watch(&supplier);
    let script = format!("{WRITE}; write scratch 40; sleep 0.3; echo {{}} $(wc -c <scratch)");
    let printed = owner.script("run -k --range 1-4", &script).ok();
    assert_eq!(printed, (1..=4).map(|task| format!("{task} {}\n", 40 * MIB)).collect::<String>());
    lowest.assert_reserve_was_kept();
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn what_a_task_has_written_of_its_disk_is_not_counted_twice() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = node_on_disk(&bench, "supplier", 175);
    join(&mut supplier, &owner, "", "--slots 2");
    owner.script("submit --name large --disk 70MiB", &format!("{WRITE}; write big 40; sleep 600")).ok();
    wait_until("the node has seen it write", || {
        supplier.status()["free_disk_bytes"].as_u64().unwrap() < 135 << 20
    });
    assert_eq!(owner.troc("run -- echo undeclared").ok(), "undeclared\n");
    assert_eq!(owner.troc("run --disk 20MiB -- echo declared").ok(), "declared\n");
    owner.troc("submit --name second --disk 70MiB -- true").ok();
    assert_eq!((owner.count("queued"), &owner.json("status large")["state"]), (1, &"running".into()));
    owner.troc("cancel large").ok();
    owner.troc("wait second").ok();
}

#[test]
fn a_task_does_not_wait_behind_one_that_waits_for_room_in_the_cache() {
    for slots in [3, 2] {
        let bench = Bench::new();
        let (owner, supplier) = bench.pair("", &format!("--slots {slots} --set cache.max_bytes=10MiB"));
        bench.random_file("first", 6 * MIB);
        bench.random_file("second", 6 * MIB);
        let digest = bench.random_file("cached", MIB);
        owner.troc("run -i cached -- true").ok();
        owner.troc("submit --name first -i first -- sleep 600").ok();
        wait_until("the first runs", || owner.troc("explain first 1").ok().contains("it has run on"));
        owner.troc("submit --name second -i second -- true").ok();
        wait_until("the second has a slot", || supplier.status()["running"] == 2);
        assert_eq!(owner.troc("run -i cached -- sha256sum cached").ok(), format!("{digest}  cached\n"));
        owner.troc("cancel first").ok();
        owner.troc("wait second").ok();
    }
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn results_wait_at_their_supplier_until_the_owner_has_room_and_nothing_runs_twice() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let mut owner = node_on_disk(&bench, "owner", 100);
    owner.troc("grid create lab").ok();
    owner.start("--slots 0");
    let _supplier = bench.member("supplier", &owner, &format!("--slots 1 {UNCONFINED}"));
    let lowest = LowestFree::watch(&owner);
    let log = bench.path("log").display().to_string();
    let script = format!("echo {{}} >>{log}; yes {{}} | head -c 10485760 >out{{}}");
    owner.script("submit --name large -o out{} --range 1-6", &script).ok();
    wait_until("it says why", || owner.troc("explain large").ok().contains("room on this node's disk"));
    wait_until("what fits is stored", || owner.json("status large")["tasks"]["succeeded"] == 2);
    assert!(owner.troc("status large").ok().contains("disk"));
    let small = owner.script("run -o small", "head -c 100000 /dev/zero >small");
    assert_eq!((small.code, bench.path("small").metadata().unwrap().len()), (Some(0), 100_000));

    bench.sh(&format!("mount -o remount,size=200m {}", owner.home.display()));
    owner.troc("results large").ok();
    lowest.assert_reserve_was_kept();
    assert_eq!(bench.sh("sort log | xargs; cat out? | wc -c"), format!("1 2 3 4 5 6\n{}\n", 60 * MIB));
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_task_that_overlooks_a_full_disk_runs_again_and_one_that_writes_nothing_goes_on() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = node_on_disk(&bench, "supplier", 120);
    join(&mut supplier, &owner, "", &format!("--slots 2 {UNCONFINED}"));
    let files = bench.path("").display().to_string();
    let wait_for = |name: &str| format!("until [ -e {files}/{name} ]; do sleep 0.02; done");
    let careless =
        format!("touch {files}/1; {}; head -c 3000000 /dev/zero >out; touch {files}/tried", wait_for("full"));
    owner.script("submit --name careless -o out", &careless).ok();
    owner.script("submit --name quiet", &format!("sleep 0.5; touch {files}/2; {}", wait_for("tried"))).ok();
    wait_until("both run", || bench.path("1").exists() && bench.path("2").exists());
    let filler = supplier.home.join("filler").display().to_string();
    bench.sh(&format!("cat /dev/zero >{filler} || touch full"));
    wait_until("the careless one is back", || owner.json("status careless")["tasks"]["queued"] == 1);
    bench.sh(&format!("rm {filler}"));
    owner.troc("results careless").ok();
    assert_eq!(bench.path("out").metadata().unwrap().len(), 3_000_000);
    owner.troc("wait quiet").ok();
    assert_eq!(owner.results()[0]["attempt"], 1);
}

#[test]
#[ignore = "guests need user namespaces"]
fn guests_that_declare_nothing_stay_within_the_memory_that_is_lent() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let _lender = bench.guest("lender", &owner, "--slots 3 --memory 100MiB");
    for script in [
        "dd if=/dev/zero of=/dev/null bs=450M count=1000",
        "head -c 250M /dev/zero >/tmp/big",
        "head -c 250M /dev/zero >/dev/shm/big",
        "fallocate -l 250M /tmp/big",
    ] {
        owner.script("run", script).fails(1, "100.0 MiB of memory that this node lends");
        assert!(errors(&owner)[0].contains("give --memory"), "{script}");
    }

    let overlooks_failure =
        ": {}; head -c 95M /dev/zero >/tmp/a; head -c 20M /dev/zero >/tmp/b; wc -c </tmp/b; rm /tmp/?";
    let ran = owner.script("run --range 1-5 --max-running 1", overlooks_failure);
    assert!(ran.stdout.lines().all(|size| size == "20971520"), "{}", ran.stdout);

    // Each holds 60 MiB for a second, so two of them must never hold it together for that long.
    let script = ": {}; head -c 60M /dev/zero >/tmp/held; date +%s%3N; sleep 1; date +%s%3N";
    let printed = owner.script("run --range 1-3", script).ok();
    let times: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert!(times.len() == 6 && times.is_sorted(), "{printed}");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_job_can_be_canceled_and_removed_on_a_disk_that_is_completely_full() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let mut node = node_on_disk(&bench, "node", 120);
    node.start(&format!("--slots 1 {UNCONFINED}"));
    node.script("run --name large -o out", "head -c 20M /dev/urandom >out").ok();
    node.script("run", "fallocate -l 1G out").fails(1, "--disk places a task");
    node.troc("submit --name endless -- sleep 500").ok();
    bench.sh(&format!("cat /dev/zero >{}/filler || true", node.home.display()));
    node.troc("cancel endless").ok();
    node.troc("jobs rm large").ok();
    assert!(free_bytes(&node.home) > 15 * MIB);
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_damaged_input_waits_for_room_at_its_owner_and_is_then_mended() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let digest = bench.random_file("input", 20 * MIB);
    let holder = bench.founder("holder", &format!("--slots 1 {UNCONFINED}"));
    let mut owner = node_on_disk(&bench, "owner", 150);
    join(&mut owner, &holder, "", "--slots 0");
    owner.troc("run -i input -- true").ok();
    holder.troc("node drain").ok();
    owner.troc("submit -i input -- sha256sum input").ok();
    let home = owner.home.display().to_string();
    bench.sh(&format!("head -c 75M /dev/zero >{home}/filler; rm {home}/cache/blobs/{digest}"));
    owner.troc("cache verify");
    wait_until("the job is held", || owner.troc("explain last").ok().contains("no room for it on its disk"));
    bench.sh(&format!("rm {home}/filler"));
    holder.troc("node resume").ok();
    assert_eq!(owner.troc("results last").ok(), format!("{digest}  input\n"));
}
