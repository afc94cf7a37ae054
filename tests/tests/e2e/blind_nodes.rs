//! Suppliers that cannot see the submitter's files, as those on other machines cannot.

use crate::harness::{Bench, Node};

const SUPPLIER_USER: u32 = 61010;

/// Starts a node without privileges, to which the test's files are hidden. `script` runs before each of its
/// processes, as root and in the same mount namespace, while the files can still be seen.
pub(crate) fn blind_node(bench: &Bench, name: &str, token: &str, script: &str, flags: &str) -> Node {
    let mut node = bench.node(name);
    let (files, home) = (bench.path("").display().to_string(), node.home.display().to_string());
    bench.sh(&format!("chmod 755 ..; mkdir {home}; chown {SUPPLIER_USER} {home}"));
    // The build folder may be closed to other users, so the binary is mounted where they can reach it.
    let script = format!(
        "{script}
         cd /; mount -n -t tmpfs none {files}; touch {files}/troc; mount -n --bind \"$1\" {files}/troc; shift
         exec setpriv --reuid={SUPPLIER_USER} --regid={SUPPLIER_USER} --clear-groups {files}/troc \"$@\""
    );
    node.wrapper = ["unshare", "--mount", "sh", "-ec", &script, "sh"].map(String::from).into();
    node.start(&format!("--join {token} {flags}"));
    node
}

/// An owner without slots, and a blind supplier of its site.
pub(crate) fn blind_pair(bench: &Bench, script: &str, flags: &str) -> (Node, Node) {
    let owner = bench.founder("owner", "--slots 0");
    let supplier = blind_node(bench, "supplier", &owner.troc("grid invite").ok(), script, flags);
    (owner, supplier)
}

/// The folders of the trees that a node has unpacked.
pub(crate) fn unpacked_trees(node: &Node) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(node.home.join("cache/trees")).into_iter().flatten();
    let mut roots: Vec<_> = entries.map(|entry| entry.unwrap().path().join("root")).collect();
    roots.sort();
    roots
}
