//! Pools that rent real nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Bench, Node, repository, troc_binary, wait_until};
use crate::ports::listen_on_reserved_port;
use crate::slurm::is_beside_slurm;

const QUICK: &str = "interval = '1s'\nstartup = '1s'\nrent_above = '200ms'\nrelease_below = '100ms'\n";
/// A machine is a home folder in `cloud`. Each script logs its call, and can be held at either end.
const CLOUD: &str = r#"provider = 'command'
start = '''
. ./gate; gate before-start
mkdir -p cloud/$TROC_NODE
troc --home cloud/$TROC_NODE node --detach --listen 127.0.0.1:0 --name $TROC_NODE --slots $TROC_SLOTS \
    --set sandbox.mode=none --join @/dev/stdin
gate after-start'''
list = 'ls cloud'
stop = '''
. ./gate; gate before-stop
troc --home cloud/$TROC_NODE node stop || true
rm -rf cloud/$TROC_NODE
gate after-stop'''
"#;
const GATE: &str = "gate() { echo $1 >> calls; while [ -e hold-$1 ]; do sleep 0.05; done; }";

/// A node with no slots, whose pool `p` has these keys.
fn manager(bench: &Bench, keys: &str) -> Node {
    bench.write("pool.toml", format!("[pools.p]\n{QUICK}{keys}"));
    bench.write("gate", GATE);
    bench.sh("mkdir -p cloud bin; touch calls");
    let mut node = bench.node("manager");
    let folders =
        [bench.path("bin"), troc_binary().with_file_name("")].map(|path| path.display().to_string());
    node.env.push(("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap())));
    node.troc("grid create lab").ok();
    start(&mut node);
    node
}

fn start(manager: &mut Node) {
    manager.start(&format!("--slots 0 --config pool.toml {}", listen_on_reserved_port()));
}

fn pool(manager: &Node) -> Value {
    manager.get("/pools")[0].take()
}

fn states(manager: &Node) -> Vec<String> {
    pool(manager)["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"].as_str().unwrap().into())
        .collect()
}

fn command_lines() -> impl Iterator<Item = String> {
    let lines =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.map(|line| String::from_utf8_lossy(&line).into())
}

/// What the names and homes of a manager's nodes have in them.
fn prefix(manager: &Node) -> String {
    format!("p-{}-", &manager.status()["id"].as_str().unwrap()[..6])
}

fn processes(prefix: &str) -> usize {
    command_lines().filter(|line| line.contains(prefix)).count()
}

fn wait_until_all_are_released(manager: &Node) {
    let prefix = prefix(manager);
    wait_until("no rented node is left", || states(manager).is_empty() && processes(&prefix) == 0);
}

/// `owner` may be the manager.
fn assert_a_backlog_is_served(manager: &Node, owner: &Node) {
    let prefix = prefix(manager);
    owner.script("submit --range 1-12", "sleep 0.3; echo $1").ok();
    wait_until("the job ends", || {
        assert!(states(manager).len() <= 2);
        assert!(!command_lines().any(|line| line.contains(&prefix) && line.contains("troc1-")));
        owner.count("succeeded") == 12
    });
    for result in owner.results() {
        assert!(result["node"].as_str().unwrap().starts_with(&prefix) && result["attempt"] == 1, "{result}");
    }
    wait_until_all_are_released(manager);
    let shown = manager.troc("pool status").ok();
    assert!(
        shown.contains("is above 200ms") && shown.contains("release") && !shown.contains("problem"),
        "{shown}"
    );
    assert!(!fs::read_to_string(manager.home.with_extension("log")).unwrap().contains("troc1-"));
}

fn example(provider: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/pools.md")).unwrap();
    let mut blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(provider)).unwrap().split_once('\n').unwrap().1.into()
}

#[test]
fn local_nodes_are_rented_for_another_nodes_backlog_paid_for_and_released() {
    let bench = Bench::new();
    let manager = manager(&bench, "provider = 'local'\nmax = 2\nprice = 1.5\nrelease = 'newest'");
    assert_a_backlog_is_served(&manager, &bench.member("owner", &manager, "--slots 0"));
    assert_eq!(pool(&manager)["cost"], 3.0);
    assert_eq!(fs::read_dir(manager.home.join("state/rented")).unwrap().count(), 0);
}

#[test]
fn the_manuals_ssh_pool_serves_a_backlog() {
    let bench = Bench::new();
    bench.write("hosts", "pc1\npc2\n");
    // Each machine is a folder here.
    let ssh = r#"#!/bin/sh
        [ "$1" != -n ] || { shift; exec </dev/null; }
        mkdir -p "$1"
        exec sh -c "$(printf %s "$2" | sed "s|/var/tmp|$PWD/$1|g; s|--detach|& --listen 127.0.0.1:0|")""#;
    bench.write("bin/ssh", ssh);
    fs::set_permissions(bench.path("bin/ssh"), fs::Permissions::from_mode(0o755)).unwrap();
    let manager = manager(&bench, &example("command"));
    assert_a_backlog_is_served(&manager, &manager);
    assert_eq!(bench.sh("ls pc1 pc2"), "pc1:\n\npc2:\n");
}

#[test]
#[ignore = "needs slurm-wlm, munge, iproute2 and namespaces"]
fn slurm_jobs_serve_a_backlog_and_lose_no_task_when_their_time_ends() {
    if !is_beside_slurm() {
        return;
    }
    let bench = Bench::new();
    let keys = example("slurm").replace("max = 20", "max = 2").replace("slots = 16", "slots = 2");
    let keys =
        keys.replace("32G", "1G").replace("set = [", "drain_time = '1s'\nset = [\"sandbox.mode=none\", ");
    let manager = manager(&bench, &keys);
    assert_a_backlog_is_served(&manager, &manager);
    assert_eq!(bench.sh("squeue --noheader"), "");

    // So that the pool has no reason of its own to release a node.
    manager.troc("config set pools.p.max 1").ok();
    manager.troc("config set pools.p.min 1").ok();
    // This is the signal that Slurm sends ahead of a time limit.
    let script = format!("cd {:?}; echo $TROC_NODE >> runs; [ -e go ] || sleep 600", bench.path(""));
    manager.script("submit", &script).ok();
    wait_until("the task runs", || {
        fs::read_to_string(bench.path("runs")).is_ok_and(|runs| runs.ends_with('\n'))
    });
    bench.sh("touch go; scancel --batch --signal=USR1 --name=$(cat runs)");
    manager.troc("wait last").ok();
    assert_eq!(bench.sh("sort -u runs | wc -l"), "2\n");
    assert!(manager.troc("pool status").ok().contains("its time at the provider is ending"));
    manager.troc("config set pools.p.min 0").ok();
    wait_until_all_are_released(&manager);

    manager.troc("config set pools.p.sbatch=--partition=none").ok();
    manager.troc("submit -- true").ok();
    wait_until("the refusal shows", || manager.troc("pool status").ok().contains("invalid partition"));
}

#[test]
fn a_released_node_finishes_its_task_first_and_never_invites() {
    let bench = Bench::new();
    let manager = manager(&bench, &format!("{CLOUD}max = 1"));
    let script = format!("cd {:?}; echo >> runs; until [ -e go ]; do sleep 0.05; done", bench.path(""));
    manager.script("submit", &script).ok();
    wait_until("the node drains", || states(&manager) == ["draining"] && bench.path("runs").exists());

    let name = format!("{}1", prefix(&manager));
    let rented = |words: &str| manager.troc(&format!("--home cloud/{name} {words}"));
    rented("grid invite").fails(2, "a rented node cannot invite");
    rented("grid invite --new-site").fails(2, "a rented node cannot invite");
    rented("grid create open --public").fails(2, "a rented node is in its site's grids");
    manager.troc(&format!("submit --owner {name} -- true")).fails(2, "is rented");
    wait_until("it says why it takes no task", || rented("node status").ok().contains("takes no more"));

    bench.write("go", "");
    manager.troc("wait last").ok();
    assert_eq!(bench.read("runs"), "\n");
    wait_until_all_are_released(&manager);
}

/// The command that is under way outlives the manager, and goes on only once that is back.
fn assert_no_node_leaks_if_killed(step: &str) {
    let bench = Bench::new();
    bench.write(&format!("hold-{step}"), "");
    let mut manager = manager(&bench, &format!("{CLOUD}max = 1"));
    manager.troc("submit -- true").ok();
    wait_until("the step is reached", || bench.read("calls").contains(step));
    let listen = manager.status()["listen"].as_str().unwrap().to_string();
    manager.kill();
    manager.start(&format!("--slots 0 --config pool.toml --listen {listen}"));
    bench.sh("rm hold-*");
    manager.troc("wait last").ok();
    wait_until_all_are_released(&manager);
    assert_eq!(bench.sh("ls cloud; grep -c before-start calls"), "1\n");
}

#[test]
fn killing_the_manager_before_a_node_starts_leaks_none() {
    assert_no_node_leaks_if_killed("before-start");
}

#[test]
fn killing_the_manager_after_a_node_starts_leaks_none() {
    assert_no_node_leaks_if_killed("after-start");
}

#[test]
fn killing_the_manager_before_a_node_stops_leaks_none() {
    assert_no_node_leaks_if_killed("before-stop");
}

#[test]
fn killing_the_manager_after_a_node_stops_leaks_none() {
    assert_no_node_leaks_if_killed("after-stop");
}

#[test]
fn a_node_without_its_manager_stops_itself_and_a_pool_that_was_deleted_is_tidied() {
    let bench = Bench::new();
    let mut manager = manager(&bench, &format!("{CLOUD}max = 1\nmin = 1\norphan_after = '5s'"));
    wait_until("the node has joined", || states(&manager) == ["ready"]);
    let prefix = prefix(&manager);
    manager.kill();
    wait_until("the node stops itself", || processes(&prefix) == 0);
    bench.write("pool.toml", "");
    start(&mut manager);
    wait_until("the pool is gone", || manager.get("/pools") == json!([]));
    assert_eq!(bench.sh("ls cloud"), "");
}

#[test]
fn a_budget_ends_the_renting_until_it_is_raised() {
    let bench = Bench::new();
    let manager = manager(&bench, "provider = 'local'\nmax = 3\nmin = 3\nprice = 2\nbudget = 3");
    let is_held = || pool(&manager)["verdict"] == "not renting, as the budget covers no further node";
    wait_until("the budget holds", || is_held() && states(&manager) == ["ready"]);
    manager.troc("config set pools.p.budget 4").ok();
    wait_until("it holds again", || is_held() && states(&manager) == ["ready", "ready"]);
    assert!(manager.troc("pool status").ok().contains("4 so far, of a budget of 4"));
    manager.troc_with("config set pools.p", &["{ provider = 'local', max = 0 }"]).ok();
    wait_until_all_are_released(&manager);
}

#[test]
fn a_provider_that_fails_hangs_or_prints_nonsense_is_shown_and_left_alone() {
    let bench = Bench::new();
    let cases = [
        ("cat >&2; echo out of quota >&2; exit 3", "true", "exit status: 3: TOKEN out of quota"),
        ("sleep 765.4321", "true", "the `start` command did not end within 1s"),
        ("true", "true", "was never listed"),
        ("true", "echo 'Error: log in first'", "\"Error: log in first\", which is not one name on a line"),
        ("true", "echo ${TROC_PREFIX}x", "which is not a name that this pool gave"),
        ("true", "yes", "the `list` command printed more than 1.0 MiB"),
    ];
    let table = |(number, (start, list, _))| {
        format!(
            "[pools.q{number}]\n{QUICK}provider = 'command'\nmin = 2\nmax = 50\ntimeout = '1s'\nstop = 'true'\n\
             start = \"echo $TROC_POOL >> calls; {start}\"\nlist = \"{list}\"\n"
        )
    };
    let tables: String = cases.into_iter().enumerate().map(table).collect();
    let manager = manager(&bench, &format!("provider = 'local'\nmax = 0\n{tables}"));
    for (number, (.., problem)) in cases.into_iter().enumerate() {
        wait_until(problem, || {
            let shown = &manager.get("/pools")[number + 1]["problems"][0];
            shown["text"].as_str().is_some_and(|text| text.contains(problem))
                && shown["retry_in_ms"].as_u64() > Some(2000)
        });
        // Two at first, and then one after each of the pauses, which double.
        let starts = bench.read("calls").matches(&format!("q{number}")).count();
        assert!(starts <= if number < 3 { 8 } else { 0 }, "{problem}: {starts}");
    }
    assert!(manager.troc("pool status").ok().contains("next try in"));
    assert!(!fs::read_to_string(manager.home.with_extension("log")).unwrap().contains("troc1-"));
    manager.troc_with("config set pools.q1", &["{ provider = 'local', max = 0 }"]).ok();
    wait_until("the command that hung is gone", || processes("765.4321") == 0);
}

#[test]
fn the_manual_has_every_key_with_its_default_and_a_bad_pool_is_refused() {
    let bench = Bench::new();
    let node = bench.node("a");
    let check = |keys: &str| {
        bench.write("c.toml", format!("[pools.p]\n{keys}"));
        node.troc("config check --json c.toml")
    };
    let least = "provider = 'local'\nmax = 2\n";
    let (page, defaults) =
        (fs::read_to_string(repository().join("docs/pools.md")).unwrap(), check(least).ok());
    for key in serde_json::from_str::<Value>(&defaults).unwrap()["pools"]["p"].as_object().unwrap().keys() {
        let row = page.split_once("## Keys").unwrap().1.split_once(&format!("\n| `{key}` |")).expect(key).1;
        if let Some((default, _)) = row.strip_prefix(" `").and_then(|row| row.split_once('`')) {
            assert_eq!(
                node.troc(&format!("config check --json c.toml --set pools.p.{key}={default}")).ok(),
                defaults
            );
        }
    }
    assert_eq!(check("Provider = 'Local'\r\nMAX = '2'").ok(), defaults);
    check("provider = 'local'").fails(2, "line 1: the pool `p` lacks `max`");
    check("provider = 'command'\nmax = 1\nstart = 'x'")
        .fails(2, "`pools.p.list`: the provider `command` needs");
    for (key, problem) in [
        ("slot = 2", "line 4: unknown key `pools.p.slot`; did you mean `pools.p.slots`?"),
        ("min = 3", "line 4: bad value for `pools.p.min`: it is above max"),
        ("release = 'best'", "`least-work`"),
        ("price = nan", "it must be a number"),
        ("budget = 5", "without a price"),
        ("interval = 30", "with a unit"),
        ("sbatch = ['-p', 'x']", "the provider `local` has no use for it"),
        ("set = ['cache.max_byte=1GiB']", "did you mean `cache.max_bytes`?"),
    ] {
        check(&format!("{least}{key}")).fails(2, problem);
    }
}

#[test]
fn a_pool_says_that_it_needs_a_grid_and_only_its_manager_runs_it() {
    let bench = Bench::new();
    let table = |name| format!("[pools.{name}]\nprovider = 'local'\nmax = 1\nmanager = '{name}'\n");
    bench.write("shared.toml", table("a") + &table("b"));
    let mut node = bench.node("a");
    node.start("--config shared.toml");
    assert_eq!(node.column("pool status", "name"), ["a"]);
    assert!(node.troc("pool status").ok().contains("troc grid create"));
}

#[test]
fn a_rented_node_administers_nothing_and_is_no_member_once_it_is_given_back() {
    let bench = Bench::new();
    let manager = manager(&bench, &format!("max = 1\n{CLOUD}"));
    let other = bench.member("other", &manager, "--slots 0");
    bench.write("hold-task", "");
    manager.script("submit", &format!("cd {}; . ./gate; gate task", bench.path("").display())).ok();
    wait_until("the rented node works", || manager.count("running") == 1);

    let mut rented = bench.node("rented");
    rented.home = bench.path(&format!("cloud/{}", bench.sh("ls cloud").trim()));
    let token = manager.troc("grid invite").ok();
    let revoke = format!("grid revoke {token}");
    for words in
        ["config set --site cache.max_files 1", "node drain --node other", "grid remove other", &revoke]
    {
        rented.troc(words).fails(2, "rented");
    }

    // The machine's next tenant finds its keys.
    let mut tenant = bench.node("tenant");
    bench.sh(&format!(
        "mkdir -p {0}/state; cp {1}/version {0}",
        tenant.home.display(),
        rented.home.display()
    ));
    for file in ["state/credentials.json", "state/peers.json"] {
        wait_until("the file is saved", || fs::copy(rented.home.join(file), tenant.home.join(file)).is_ok());
    }
    bench.sh("rm hold-task");
    wait_until_all_are_released(&manager);
    tenant.start("");
    wait_until("it is told", || tenant.troc("node status").ok().contains("its pool has given it back"));
    assert_eq!([&manager, &other].map(|node| node.column("peers", "name")), [["other"], ["manager"]]);
}
