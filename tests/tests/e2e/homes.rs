//! Home folders that are on NFS, shared by machines, in temporary folders, read-only or full.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::harness::{Bench, Node, shell_blocks, wait_until};
use crate::nat::Lab;
use crate::recovery::in_own_namespaces;

/// NFS turns `flock` into a lock on the file's bytes, which depends on how the file was opened.
const FLOCK_AS_ON_NFS: &str = "
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/file.h>
int flock(int file, int operation) {
    struct flock lock = {.l_type = operation & LOCK_EX ? F_WRLCK : operation & LOCK_SH ? F_RDLCK : F_UNLCK};
    return fcntl(file, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &lock);
}";

/// Makes a node's commands run on a machine with this name and id, and with a `/var/tmp` that goes with the
/// id. All machines have `shared` as `$HOME`. The file `mountinfo`, if there is one, stands for the kernel's.
fn put_on_machine(bench: &Bench, node: &mut Node, name: &str, id: &str) {
    bench.write(&format!("{id}.id"), id);
    bench.sh(&format!("mkdir -p shared {id}.disk; chmod 1777 {id}.disk"));
    let script = format!(
        r#"echo {name} > /proc/sys/kernel/hostname
        mount --bind {id}.id /etc/machine-id
        mount --bind {id}.disk /var/tmp
        if [ -e mountinfo ]; then mount --no-canonicalize --bind mountinfo /proc/$$/mountinfo; fi
        exec env -u TROC_HOME -u XDG_STATE_HOME HOME=$PWD/shared TROC_SOCKET=$PWD/no-service "$@""#
    );
    node.wrapper.extend(["unshare", "--uts", "--mount", "sh", "-ec", &script, "sh"].map(String::from));
}

fn machine(bench: &Bench, name: &str, id: &str) -> Node {
    let mut node = bench.node(name);
    put_on_machine(bench, &mut node, name, id);
    node
}

/// Makes `shared` a mount that machines see as being of this type.
fn mount_shared_as(bench: &Bench, kind: &str, options: &str) {
    bench.sh("mkdir -p shared; mountpoint -q shared || mount -t tmpfs shared shared");
    let device = bench.path("shared").metadata().unwrap().dev();
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    bench.write("mountinfo", format!("40 1 {device} / /home rw shared:1 - {kind} server:/home {options}\n"));
}

/// Leaves the node's socket as another machine sees it: the file is there, and nobody answers.
fn make_socket_foreign(bench: &Bench, home: &str) {
    drop(UnixListener::bind(bench.path("dead")).unwrap());
    fs::rename(bench.path("dead"), bench.path(home).join("run/api.sock")).unwrap();
}

fn home_finding(node: &Node, flags: &str) -> Value {
    let findings: Value = serde_json::from_str(&node.troc(&format!("doctor --json {flags}")).stdout).unwrap();
    findings.as_array().unwrap().iter().find(|finding| finding["check"] == "home").unwrap().clone()
}

fn grid_of(node: &Node) -> Value {
    node.json("grid list")[0]["name"].clone()
}

#[test]
#[ignore = "needs a C compiler"]
fn commands_work_with_the_locks_of_nfs() {
    let bench = Bench::new();
    bench.write("nfs.c", FLOCK_AS_ON_NFS);
    bench.sh("cc -Wall -Wextra -Werror -shared -fPIC -o nfs.so nfs.c");
    let mut node = bench.node("nfs");
    node.wrapper = vec!["env".into(), format!("LD_PRELOAD={}", bench.path("nfs.so").display())];
    node.troc("config set node.slots 1").ok();
    node.start("");
    node.troc("node --detach").fails(3, "already running");
    assert_eq!(node.troc("run -- echo ran").ok(), "ran\n");
    node.troc("node stop").ok();
    assert!(!node.home.join("run/api.sock").exists(), "the command has not waited for the node");
    node.troc("node --detach").ok();
    node.troc("node stop").ok();
}

#[test]
#[ignore = "needs user namespaces"]
fn the_doctor_warns_of_network_file_systems() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let node = machine(&bench, "ada", "a");
    for (kind, state) in ["nfs4", "lustre", "gpfs", "cifs", "beegfs", "ceph", "fuse.sshfs"]
        .map(|kind| (kind, "warning"))
        .into_iter()
        .chain([("ext4", "ok"), ("fuseblk", "ok")])
    {
        mount_shared_as(&bench, kind, "rw");
        assert_eq!(home_finding(&node, "--home shared/troc")["state"], state, "{kind}");
    }
    bench.sh("umount shared");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn the_readmes_five_commands_work_on_two_machines_that_share_an_id_and_their_users_home() {
    let Some(lab) = Lab::new() else { return };
    let bench = &lab.0;
    let [ada, bob] = [("ada", 1), ("bob", 2)].map(|(name, at)| {
        let mut node = lab.public(name, at);
        put_on_machine(bench, &mut node, name, "image");
        node
    });
    bench.sh("mkdir logs; seq 1000 > logs/1.log; seq 2000 > logs/2.log");
    let mut token = String::new();
    for line in shell_blocks("README.md")[1].lines() {
        let machine = if line.contains("--join") { &bob } else { &ada };
        token = machine.shell(&line.replace("TOKEN", token.trim())).ok();
    }
    bench.sh("for log in logs/*.log; do gzip -dc $log.gz | cmp - $log; done");
    assert_eq!(ada.column("peers", "name"), ["bob"]);
    assert_eq!(bench.sh("stat -c %a image.disk/troc-*"), "700\n");

    let ids = [&ada, &bob].map(|node| node.status()["id"].clone());
    for node in [&bob, &ada] {
        node.troc("node stop").ok();
    }
    for (node, id) in [(&bob, &ids[1]), (&ada, &ids[0])] {
        node.troc("node --detach").ok();
        assert_eq!(node.status()["id"], *id);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_machine_that_is_renamed_or_reinstalled_keeps_its_home_and_another_gets_its_own() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    machine(&bench, "ada", "a").troc("grid create first").ok();
    let bob = machine(&bench, "bob", "b");
    assert_eq!(grid_of(&bob), Value::Null);
    assert_eq!(bench.sh("ls b.disk"), "", "a command that only looks has made a home");
    let said = bob.troc("grid create second").stderr;
    assert!(said.contains("belongs to ada") && said.contains("/var/tmp/troc-"), "{said}");

    assert_eq!(grid_of(&machine(&bench, "ada-2", "a")), "first");
    assert_eq!(grid_of(&machine(&bench, "ada", "reinstalled")), "first");
    assert_eq!(grid_of(&machine(&bench, "bob-2", "b")), "second");
    assert_eq!(grid_of(&machine(&bench, "cy", "c")), Value::Null);
}

#[test]
#[ignore = "needs user namespaces"]
fn machines_of_one_disk_image_get_homes_of_their_own() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let mut ada = machine(&bench, "ada", "image");
    ada.start("");
    make_socket_foreign(&bench, "shared/.local/state/troc");
    let bob = machine(&bench, "bob", "image");
    bob.troc("grid create second").ok();
    ada.kill();
    assert_eq!([grid_of(&ada), grid_of(&bob)], [Value::Null, "second".into()]);
}

#[test]
#[ignore = "needs user namespaces"]
fn on_nfs_a_new_home_goes_to_the_local_disk_and_an_existing_one_is_found() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    mount_shared_as(&bench, "nfs4", "rw");
    let ada = machine(&bench, "ada", "a");
    assert!(ada.troc("grid create local").stderr.contains("network file system (nfs4)"));
    bench.sh("test -e a.disk/troc-*/state/credentials.json; test ! -e shared/.local/state/troc");

    // Version 0.1.0 records no machine.
    let bob = machine(&bench, "bob", "b");
    bob.troc("grid create old --home shared/.local/state/troc").ok();
    bench.sh("rm shared/.local/state/troc/state/machine.json");
    assert_eq!([grid_of(&ada), grid_of(&bob)], ["local", "old"]);
    drop((ada, bob));
    bench.sh("umount shared");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_home_that_another_machine_has_is_refused_with_that_machines_name() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let (ada, bob) = (machine(&bench, "ada", "a"), machine(&bench, "bob", "b"));
    let running = ada.spawn("node --home shared/one");
    wait_until("the node is ready", || ada.troc("node status --home shared/one").code == Some(0));
    make_socket_foreign(&bench, "shared/one");
    for command in ["node --detach", "node stop", "node status", "run -- true", "config set node.slots 1"] {
        bob.troc(&format!("--home shared/one {command}")).fails(3, "the machine ada");
    }
    assert_eq!(home_finding(&bob, "--home shared/one")["state"], "problem");

    // Where each machine has its own locks, a node that runs looks the same as one that has crashed.
    drop(running);
    bench.sh("mv shared/one .");
    mount_shared_as(&bench, "nfs", "rw,nolock");
    bench.sh("mv one shared");
    for command in ["grid create lab", "node stop"] {
        bob.troc(&format!("--home shared/one {command}")).fails(3, "the machine ada may be running");
    }
    mount_shared_as(&bench, "nfs4", "rw,local_lock=none");
    bob.troc("--home shared/one grid create lab").ok();
    drop((ada, bob));
    bench.sh("umount shared");
}

#[test]
#[ignore = "needs root"]
fn a_folder_of_another_user_in_a_temporary_folder_never_becomes_the_home() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    machine(&bench, "ada", "a").troc("grid create first").ok();
    let bob = machine(&bench, "bob", "b");
    bob.troc("grid create second").ok();
    bench.sh("chown -R 61001 b.disk/troc-*");
    assert_eq!(grid_of(&bob), Value::Null);
    assert!(bob.troc("grid create third").stderr.contains("troc-machines"));
    assert_eq!(grid_of(&bob), "third");

    bench.sh("cd b.disk; mkdir -m 777 open; mkdir theirs mine; ln -s mine link; chown -h 61001 theirs link");
    for (name, problem) in
        [("theirs", "another user"), ("link/", "another user"), ("open", "any user may write")]
    {
        bob.troc(&format!("node --detach --home /var/tmp/{name}")).fails(3, problem);
    }
    assert_eq!(bench.sh("cd b.disk; find theirs mine open -mindepth 1"), "");
}

#[test]
#[ignore = "needs user namespaces and systemd-tmpfiles"]
fn systemd_tmpfiles_spares_a_running_nodes_home_and_a_stopped_nodes_keys() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let node = machine(&bench, "ada", "a");
    bench.write("clean.conf", format!("e {} - - - 0\n", bench.path("a.disk").display()));
    bench.random_file("data", 100_000);
    let troc = |words: &str| node.troc(&format!("--home /var/tmp/troc {words}")).ok();
    let clean = "touch a.disk/other; systemd-tmpfiles --clean $PWD/clean.conf; test ! -e a.disk/other";
    troc("grid create lab");
    troc("node --detach --listen 127.0.0.1:0 --slots 3");
    let digest = troc("data put data");
    bench.sh(clean);
    troc(&format!("data get {digest} -o copy"));
    assert_eq!(bench.digest("copy"), bench.digest("data"));
    troc(&format!("data rm {digest}"));
    troc("node stop");

    bench.sh(clean);
    troc("node --detach");
    let status: Value = serde_json::from_str(&troc("node status --json")).unwrap();
    troc("node stop");
    assert_eq!((&status["grid"], &status["slots"]), (&"lab".into(), &3.into()));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_or_read_only_home_is_named_as_the_cause() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    bench.sh("mkdir disk; mount -t tmpfs -o size=4m,mode=700 disk disk");
    let mut node = bench.node("small");
    node.home = bench.path("disk/home");
    let fill = "cat /dev/zero > disk/filler || true";
    bench.sh(fill);
    node.troc("node --detach").fails(3, "free some space");
    bench.sh("rm disk/filler");
    node.troc("node --detach").ok();
    node.troc("node stop").ok();
    bench.sh(&format!("rm -f disk/home/state/journal.sqlite-shm; {fill}"));
    node.troc("node --detach").fails(3, "free some space");

    bench.sh("rm disk/filler; mount -o remount,ro disk");
    node.troc("node --detach").fails(3, "Read-only file system");
    node.troc("node stop").fails(3, "no node is running");
    assert_eq!(home_finding(&node, "")["state"], "problem");
    drop(node);
    bench.sh("umount disk");
}
