//! The data network without jobs.

use serde_json::json;

use crate::damaged_blobs::while_sending_wrong_bytes;
use crate::harness::{Bench, KIB, MIB, wait_until};

#[test]
fn a_file_is_found_by_its_digest_also_after_its_publisher_has_gone() {
    let bench = Bench::new();
    let digest = bench.random_file("data", MIB);
    let (mut publisher, second) = bench.pair("", "");
    assert_eq!(publisher.put("data"), digest);
    second.troc(&format!("data get {digest} -o first-copy")).ok();
    wait_until("both are found", || {
        publisher.column(&format!("data find {digest}"), "name") == ["owner", "supplier"]
    });
    publisher.kill();

    let late = bench.member("late", &second, "");
    late.troc(&format!("data get {digest} -o deep/copy")).ok();
    assert_eq!([bench.digest("first-copy"), bench.digest("deep/copy")], [digest.clone(), digest.clone()]);
    late.troc(&format!("data get {digest} -o data")).fails(2, "exists already");
}

#[test]
fn a_folder_and_an_empty_file_come_back_whole() {
    let bench = Bench::new();
    (0..300).for_each(|n| _ = bench.random_file(&format!("in/{}/{n} é", n % 7), n * 40));
    bench.random_file("in/large", MIB);
    bench.sh("mkdir in/hollow; ln -s large in/link; chmod 755 in/large; : > empty");
    let (publisher, other) = bench.pair("", "");
    other.troc(&format!("data get {} -o out", publisher.put("in"))).ok();
    assert_eq!(bench.tree("out"), bench.tree("in"));
    assert_eq!(other.troc(&format!("data get {} -o -", publisher.put("empty"))).ok(), "");
}

#[test]
fn knowing_a_digest_grants_nothing_outside_its_scope() {
    let bench = Bench::new();
    let [for_site, for_grid, for_job] = ["site", "grid", "job"].map(|name| bench.random_file(name, 50 * KIB));
    let (owner, supplier) = bench.pair("", "");
    let guest = bench.guest("guest", &owner, "--slots 0");
    owner.put("site");
    owner.put("grid --grid lab");
    owner.troc("run -i job -- true").ok();
    for (node, digest, may) in [
        (&guest, &for_grid, true),
        (&guest, &for_site, false),
        (&guest, &for_job, false),
        (&supplier, &for_site, true),
    ] {
        let code = Some(i32::from(!may));
        assert_eq!(node.troc(&format!("data find {digest}")).code, code);
        assert_eq!(node.troc(&format!("data get {digest} -o -")).code, code);
    }
    owner.troc("data put site --grid other").fails(2, "not in `other`");
}

#[test]
fn a_holder_that_lies_costs_time_and_never_a_wrong_result() {
    let bench = Bench::new();
    let digest = bench.random_file("data", MIB);
    let (liar, reader) = bench.pair("", "");
    liar.put("data");
    while_sending_wrong_bytes(&liar, &reader, &digest, || reader.troc(&format!("data get {digest} -o copy")))
        .fails(1, &digest[..12]);
    assert!(reader.status()["transfer"]["rejected"].as_u64() > Some(0));
    assert_eq!(bench.tree("").len(), 2);
    let honest = bench.member("honest", &liar, "");
    honest.put("data");
    reader.troc(&format!("data get {digest} -o copy")).ok();
    assert_eq!(bench.digest("copy"), digest);
}

#[test]
fn pushed_data_is_there_before_its_job_and_rm_takes_it_back() {
    let bench = Bench::new();
    let digest = bench.random_file("data", MIB);
    let (mut owner, supplier) = bench.pair("", "");
    owner.put("data");
    owner.kill();
    owner.start("--slots 0");
    assert_eq!(owner.column(&format!("data push {digest}"), "name"), ["supplier"]);
    assert_eq!((supplier.column("cache ls", "level"), supplier.received()), (vec!["working".into()], MIB));
    owner.troc("run -i data -- true").ok();
    assert_eq!(supplier.received(), MIB);

    owner.troc("jobs rm last").ok();
    for node in [&owner, &supplier] {
        node.troc(&format!("data rm {digest}")).ok();
    }
    assert_eq!(owner.json("cache ls"), json!([]));
    owner.troc(&format!("data find {digest}")).fails(1, "no live node");
    owner.troc(&format!("data rm {digest}")).fails(2, "does not offer");
}
