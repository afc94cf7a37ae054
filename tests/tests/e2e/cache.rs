//! What a supplier's cache keeps.

use std::collections::BTreeMap;

use crate::damaged_blobs::while_sending_wrong_bytes;
use crate::harness::{Bench, MIB, Node, wait_until};

/// The level of each blob, by the name of the file that has its bytes.
fn levels(bench: &Bench, node: &Node) -> String {
    let names: BTreeMap<_, _> =
        bench.tree("").into_iter().map(|(path, (_, digest))| (digest, path)).collect();
    let describe = |blob: &serde_json::Value| {
        format!("{}:{}", names[blob["digest"].as_str().unwrap()].display(), blob["level"].as_str().unwrap())
    };
    let mut levels: Vec<_> = node.json("cache ls").as_array().unwrap().iter().map(describe).collect();
    levels.sort();
    levels.join(" ")
}

#[test]
fn a_full_cache_evicts_the_least_recently_used_and_never_what_is_pinned_or_owned() {
    let bench = Bench::new();
    ["owned", "pinned", "a", "b", "c"].iter().for_each(|name| _ = bench.random_file(name, MIB));
    let flags = "--slots 2 --set cache.max_bytes=3MiB";
    let (owner, mut supplier) = bench.pair("", flags);
    supplier.put("owned");
    owner.troc("submit --name long -i pinned -- sleep 999").ok();
    wait_until("the input is pinned", || levels(&bench, &supplier) == "owned:known pinned:working");
    ["a", "b", "a", "c"].iter().for_each(|file| _ = owner.troc(&format!("run -i {file} -- true")).ok());
    assert_eq!(levels(&bench, &supplier), "a:supplying c:supplying owned:known pinned:working");

    assert_eq!(supplier.json("cache clear")["freed_bytes"], 2 * MIB);
    assert_eq!(levels(&bench, &supplier), "owned:known pinned:working");
    owner.troc("cancel long").ok();
    supplier.kill();
    supplier.start(flags);
    assert_eq!(levels(&bench, &supplier), "owned:known pinned:supplying");
    owner.troc("run -i pinned -- true").ok();
    assert_eq!(supplier.received(), 0);
}

#[test]
fn the_number_of_files_is_limited_too() {
    let bench = Bench::new();
    ["a", "b"].iter().for_each(|name| _ = bench.random_file(name, MIB));
    let (owner, supplier) = bench.pair("", "--slots 1 --set cache.max_files=1");
    owner.troc("run -i {} -- true ::: a b").ok();
    assert_eq!(levels(&bench, &supplier), "b:supplying");
}

#[test]
fn a_corrupt_download_is_rejected_and_evicts_nothing() {
    let bench = Bench::new();
    let [_, bad] = ["good", "bad"].map(|name| bench.random_file(name, MIB));
    let (owner, supplier) = bench.pair("", "--set cache.max_bytes=1MiB");
    owner.troc("run -i good -- true").ok();
    while_sending_wrong_bytes(&owner, &supplier, &bad, || owner.troc("run -i bad -- true"))
        .fails(1, "its input bad was damaged");
    assert!(supplier.status()["transfer"]["rejected"].as_u64() > Some(0));
    assert_eq!(levels(&bench, &supplier), "good:supplying");

    owner.troc("run -i bad -- true").ok();
    owner.damage(&bad);
    assert_eq!(owner.troc("cache verify").fails(1, "dropped 1 as damaged").trim(), bad);
}

#[test]
fn tasks_whose_inputs_fit_only_one_at_a_time_all_run() {
    let bench = Bench::new();
    let digests: String =
        ["a", "b", "c"].map(|name| format!("{}  {name}\n", bench.random_file(name, 6 * MIB))).concat();
    let (owner, _supplier) = bench.pair("", "--slots 3 --set cache.max_bytes=10MiB");
    assert_eq!(owner.troc("run -k -i {} -- sha256sum {} ::: a b c").ok(), digests);
    owner
        .troc("run -i a -i b -- true")
        .fails(1, "12.0 MiB of data does not fit this node's cache of 10.0 MiB");
}
