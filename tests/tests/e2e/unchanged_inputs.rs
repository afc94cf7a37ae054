//! Inputs that are submitted again, and large input folders.

use std::os::unix::fs::MetadataExt;

use crate::blind_nodes::{blind_pair, unpacked_trees};
use crate::harness::{Bench, KIB, MIB, Node};

/// The bytes that a command has read, from files and sockets alike.
fn bytes_read_by(node: &Node, command: &str) -> usize {
    node.shell(&format!("{command} >/dev/null; sed -n 's/rchar: //p' /proc/$$/io"))
        .ok()
        .trim()
        .parse()
        .unwrap()
}

fn write_folder(bench: &Bench, files: usize, size: usize) {
    for number in 0..files {
        bench.random_file(&format!("data/{}/{number}", number % 7), size);
    }
}

#[test]
fn unchanged_files_are_neither_read_nor_copied_again_unless_the_node_has_lost_them() {
    let bench = Bench::new();
    let digest = bench.random_file("large", 8 * MIB);
    write_folder(&bench, 300, 20 * KIB);
    let node = bench.founder("node", "--slots 0");
    let submit = "troc submit -i large -i data -- true";
    assert!(bytes_read_by(&node, submit) > 13 * MIB);
    let stored = || node.home.join("cache/blobs").join(&digest).metadata().unwrap().ino();
    let inode = stored();
    assert!(bytes_read_by(&node, submit) < MIB);
    assert_eq!(stored(), inode);

    std::fs::remove_file(node.home.join("cache/blobs").join(&digest)).unwrap();
    assert!(bytes_read_by(&node, submit) > 8 * MIB);
    assert_eq!(std::fs::read(node.home.join("cache/blobs").join(&digest)).unwrap().len(), 8 * MIB);
}

#[test]
fn a_change_that_keeps_a_files_size_and_time_is_noticed_at_once() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    let script = "mkdir folder; head -c 200000 /dev/zero >zeros
        for round in 1 2 3 4 5; do
            for name in small folder/small; do printf $round >$name; done
            for name in large folder/large; do { printf $round; cat zeros; } >$name; done
            touch -d 2020-01-01 small large folder/* folder
            troc run -i small -i large -i folder -- head -qc1 small large folder/small folder/large
        done";
    assert_eq!(node.shell(script).ok(), "11112222333344445555");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_large_folder_is_unpacked_once_and_after_a_small_change_little_is_sent() {
    let bench = Bench::new();
    write_folder(&bench, 1000, 16 * KIB);
    bench.sh("ln -s 0/0 data/link; chmod 751 data/1/1; mkdir data/empty");
    let (owner, supplier) = blind_pair(&bench, "", "--slots 2");
    let describe = "find data -printf '%p %m %l\\n' | sort; find data -type f | sort | xargs cat | cksum";
    assert_eq!(owner.script("run -i data --range 1-3", describe).ok(), bench.sh(describe).repeat(3));
    assert_eq!(unpacked_trees(&supplier).len(), 1);
    owner.script("run -i data", "touch data/new").fails(1, "Read-only");

    let received = supplier.received();
    bench.write("data/3/new", "new");
    assert_eq!(owner.script("run -i data", describe).ok(), bench.sh(describe));
    assert!(supplier.received() - received < 4 * MIB, "{}", supplier.received() - received);

    // A task that may write has a copy of its own, and one that moves the folder into an output returns it whole.
    owner.script("run -w data", "rm -r data/0").ok();
    bench.sh("mkdir outer; cp -a data outer");
    owner.script("run -i outer/data -o moved", "mv outer moved").ok();
    assert_eq!(bench.tree("moved/data"), bench.tree("data"));
    assert_eq!(owner.script("run -i data", describe).ok(), bench.sh(describe));
}

#[test]
#[ignore = "needs python3"]
fn a_file_that_is_written_through_memory_is_read_again() {
    let bench = Bench::new();
    bench.write("array", vec![0; 200 * KIB]);
    bench.write(
        "update.py",
        "import mmap, subprocess
with open('array', 'r+b') as file, mmap.mmap(file.fileno(), 0) as array:
    for letter in b'AB':
        array[0] = letter
        subprocess.run('troc run -i array -- head -c1 array', shell=True, check=True)",
    );
    assert_eq!(bench.founder("node", "").shell("python3 update.py").ok(), "AB");
}
