//! GPUs, with stand-ins for NVIDIA's libraries and devices, and other counted resources.

use std::collections::BTreeSet;

use crate::blind_nodes::blind_node;
use crate::harness::{Bench, Node, UNCONFINED, repository, wait_until};

/// Prints a task's cards as CUDA would find them, and the devices that it can open.
const SHOW_CARDS: &str = "echo $CUDA_VISIBLE_DEVICES $(for device in /dev/nvidia*; do true 2>/dev/null <>$device && echo $device; done)";
const DRIVER_DEVICES: &str = "/dev/nvidia-uvm /dev/nvidia-uvm-tools";

/// Starts a node with three cards. Its driver lies outside the folders that tasks see.
fn node_with_cards(bench: &Bench, token: &str, flags: &str) -> Node {
    let source = repository().join("tests/programs/nvml_stand_in.c").display().to_string();
    bench.sh(&format!(
        "mkdir ../driver ../dev; cd ../driver
         cc -Wall -Wextra -Werror -shared -fPIC {source} -o libnvidia-ml.so.1; ln -s libnvidia-ml.so.1 libnvidia-ml.so
         echo 'int cuInit(void) {{ return 0; }}' | cc -shared -fPIC -xc - -o libcuda.so.1
         printf '#!/bin/sh\\necho smi' >nvidia-smi; chmod -R a+rx ."
    ));
    let script = "cd ..; export LD_LIBRARY_PATH=$PWD/driver PATH=$PWD/driver:$PATH
        mount -n -t tmpfs -o mode=755 none dev
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev; mkdir dev/shm dev/pts
        for name in 0 1 2 ctl -uvm -uvm-tools; do mknod -m 666 dev/nvidia$name c 1 3; done
        mount -n --move dev /dev";
    blind_node(bench, "cards", token, script, flags)
}

#[test]
#[ignore = "needs root, user namespaces and a C compiler"]
fn each_task_has_its_own_cards_and_no_others() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let node = node_with_cards(&bench, &owner.troc("grid invite").ok(), "--slots 4");
    assert!(node.troc("node status").ok().contains("1: Stand-in 1, GPU-00000001, for this site only"));
    assert_eq!(owner.script("run", SHOW_CARDS).ok(), "\n");

    owner.script("submit --gpus 1 --env LC_ALL=C --range 1-4", &format!("{SHOW_CARDS}; sleep 600")).ok();
    let lines = || {
        let logs = (1..=4).map(|task| owner.troc(&format!("logs last {task}")).stdout);
        logs.filter(|log| log.contains("GPU")).collect::<BTreeSet<_>>()
    };
    wait_until("three tasks have a card", || lines().len() == 3);
    let expected =
        |card: u32| format!("GPU-0000000{card} {DRIVER_DEVICES} /dev/nvidia{} /dev/nvidiactl\n", 2 - card);
    assert_eq!((lines(), owner.count("running")), ([0, 1, 2].map(expected).into(), 3));
    assert_eq!(owner.troc("run -- echo no card needed").ok(), "no card needed\n");

    for job in owner.column("jobs", "id") {
        owner.troc(&format!("cancel {job}"));
    }
    let all = owner.script("run --gpus 3", "echo $CUDA_VISIBLE_DEVICES").ok();
    assert_eq!(all, "GPU-00000000,GPU-00000001,GPU-00000002\n");
    owner.troc("submit --gpus 4 -- true").ok();
    wait_until("the lack is explained", || owner.troc("explain last").ok().contains("3 of the 4 GPUs"));
}

#[test]
#[ignore = "needs root, user namespaces, busybox and a C compiler"]
fn a_task_with_a_card_has_the_driver_and_may_name_its_threads_also_in_an_image() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let _node = node_with_cards(&bench, &owner.troc("grid invite").ok(), "");
    bench.sh(
        "echo 'int cuInit(void); int main(void) { return cuInit(); }' | cc -xc - -o train -L../driver -l:libcuda.so.1
         mkdir -p image/bin; cp /bin/busybox image/bin/sh
         cp --parents $(ldd train | grep -o '/[^ ]*') image",
    );
    // `cuInit` writes there.
    let script = "./train && nvidia-smi && printf cuda >/proc/self/task/$$/comm && read -r name </proc/$$/comm; echo $name";
    for options in ["", "--image image"] {
        assert_eq!(owner.script(&format!("run --gpus 1 -i train {options}"), script).ok(), "smi\ncuda\n");
    }
    owner.troc("run -i train -- ./train").fails(1, "libcuda.so.1");
    assert_ne!(owner.script("run", "printf cuda >/proc/self/task/$$/comm").code, Some(0));
    assert_ne!(owner.script("run --gpus 1", "echo 1 >/proc/sys/vm/drop_caches").code, Some(0));
}

#[test]
#[ignore = "needs root, user namespaces and a C compiler"]
fn a_guest_gets_only_the_cards_that_the_administrator_allows() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut node = node_with_cards(&bench, &owner.troc("grid invite --new-site").ok(), "--slots 4");
    owner.script("submit --gpus 1 --range 1-3", "echo $CUDA_VISIBLE_DEVICES").ok();
    wait_until("the lack is explained", || owner.troc("explain last").ok().contains("gpus.for_guests"));
    node.kill();
    node.start("--slots 4 --set gpus.cards=1,2 --set gpus.for_guests=GPU-00000002");
    assert_eq!(owner.troc("results last").ok(), "GPU-00000002\n".repeat(3));
    assert_eq!(node.script("run --gpus 2", "echo $CUDA_VISIBLE_DEVICES").ok(), "GPU-00000001,GPU-00000002\n");
}

#[test]
fn no_more_tasks_hold_a_resource_than_the_administrator_has_counted() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", &format!("--slots 4 {UNCONFINED}"));
    let seat = bench.path("seat").display().to_string();
    bench.write(
        "job.toml",
        format!("command = ['sh', '-c', 'mkdir {seat} && sleep 0.1 && rmdir {seat}']\nrange = '1-4'\nresource = {{ matlab = 1 }}"),
    );
    owner.troc("submit --name first --file job.toml").ok();
    wait_until("the lack is explained", || {
        owner.troc("explain first").ok().contains("0 of the 1 units of matlab")
    });
    supplier.troc("submit --name second --file job.toml").ok();
    supplier.troc("config set resources.matlab 1").ok();
    owner.troc("results first").ok();
    supplier.troc("results second").ok();
    owner.troc("run --resource matlab=many -- true").fails(2, "many");
}
