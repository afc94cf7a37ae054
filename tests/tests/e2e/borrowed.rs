//! Machines that have another first purpose: rules, pauses, drains and checkpoints.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Bench, Node, UNCONFINED, is_running, wait_until};
use crate::nat::Lab;

/// Adds up the numbers to 30 in its checkpoint. From the 10th on it waits for as long as it is in
/// one of the first `$1` runs, so a test can do what it likes meanwhile.
const SUM: &str = r#"
    n=0 sum=0 nodes=
    [ -e state/now ] && . state/now
    nodes="$nodes $TROC_NODE@$n"
    save() { mkdir -p state; seq 30000 > state/big; echo "n=$n sum=$sum nodes='$nodes'" > new; mv new state/now; }
    trap 'save; exit 0' TERM
    while [ $n -lt 30 ]; do
        if [ $n = $((10 * TROC_ATTEMPT)) -a $TROC_ATTEMPT -le $1 ]; then
            [ -n "$SAVES" ] && save
            while :; do sleep $MARK$TROC_ATTEMPT & wait; done
        fi
        n=$((n + 1)) sum=$((sum + n))
    done
    echo $sum$nodes"#;

fn submit_sum(owner: &Node, mark: &str, options: &str) {
    owner.script(&format!("submit --checkpoint state --env MARK={mark} {options}"), SUM).ok();
}

/// A node's flags for these settings, in which each of `context` is a sensor that reads a file.
fn settings(bench: &Bench, name: &str, text: &str, context: &[(&str, &str)]) -> String {
    let mut text = text.to_string();
    for (sensor, value) in context {
        bench.write(&format!("{name}.{sensor}"), value);
        text += &format!("\n[sensors.{sensor}]\ncommand = ['cat', '{name}.{sensor}']\nevery = '200ms'");
    }
    bench.write(&format!("{name}.toml"), text);
    format!("--slots 1 --config {name}.toml")
}

fn change(bench: &Bench, file: &str, value: &str) {
    bench.sh(&format!("echo {value} > draft; mv draft {file}"));
}

fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry[key] == name).unwrap_or(&Value::Null)
}

fn explains(owner: &Node, text: &str) -> bool {
    owner.troc("explain last 1").ok().contains(text)
}

/// Whether the process that has this word in its command line is stopped.
fn is_stopped(word: &str) -> bool {
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).any(|path| {
        let read = |file| fs::read_to_string(path.join(file)).unwrap_or_default();
        read("cmdline").split('\0').any(|argument| argument == word) && read("stat").contains(") T ")
    })
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_guests_task_goes_past_the_server_and_the_laptop_to_the_kiosk() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let site_rules = r#"
        [[site_rules]]
        require = ["context.free_cores >= node.cores / 2"]
        [[site_rules]]
        restrict = ["context.free_cores < 2", "context.temperature > 50 ~ 5"]
        weight = 2
        [[site_rules]]
        restrict = ["context.battery < 40 ~ 10"]
        weight = 2"#;
    let flags = |name, security: &str, rules, context: &[_]| {
        settings(&bench, name, &format!("properties.security = '{security}'\n{rules}"), context)
    };
    let server = [("free_memory", "256MiB"), ("free_cores", "0"), ("temperature", "48"), ("presence", "0")];
    let laptop = [("free_memory", "2GiB"), ("free_cores", "4096"), ("temperature", "40")];
    let kiosk =
        [("free_memory", "625MiB"), ("free_cores", "4096"), ("temperature", "40"), ("presence", "10")];
    let charged = |context: &[_]| [context, &[("battery", "90")]].concat();
    let server = bench.guest("server", &owner, &flags("server", "weak", site_rules, &charged(&server)));
    let mut laptop = bench.member("laptop", &server, &flags("laptop", "strong", "", &charged(&laptop)));
    let kiosk = bench.member("kiosk", &server, &flags("kiosk", "medium", "", &charged(&kiosk)));
    for node in [&laptop, &kiosk] {
        wait_until("it has the site's rules", || node.status()["rules"].as_array().unwrap().len() == 3);
    }
    kiosk.troc("node drain").ok();

    let rules = [
        "--require=context.presence > 5 weight 3",
        "--avoid=context.free_memory < 512MiB weight 1",
        "--avoid=node.security = weak weight 1",
    ];
    owner.troc_with("submit", &[&rules[..], &["--", "printenv", "TROC_NODE"]].concat()).ok();
    let scores = || {
        let assessments = &owner.json("explain last")["assessments"];
        ["server", "laptop", "kiosk"].map(|name| named(assessments, "node", name)["score"].as_f64())
    };
    wait_until("each has judged the job", || scores().iter().all(Option::is_some));
    let [at_server, at_laptop, at_kiosk] = scores().map(Option::unwrap);
    assert!(
        (at_server + 0.6).abs() < 0.01 && (0.25..0.3).contains(&at_laptop) && at_kiosk == 1.0,
        "{:?}",
        scores()
    );
    let explained = owner.troc("explain last").ok();
    for line in [
        "kiosk: drained",
        "rules on server: forward, with a score of -0.60",
        "0.00  require context.presence > 5  (job, weight 3; missing: context.presence)",
        "1.00  avoid node.security = weak  (job, weight 1)",
        "0.80  restrict context.free_cores < 2 and context.temperature > 50 ~ 5  (site, weight 2)",
    ] {
        assert!(explained.contains(line), "{explained}");
    }
    kiosk.troc("node resume").ok();
    assert_eq!(owner.troc("results last").ok(), "kiosk\n");

    drop((server, kiosk));
    laptop.kill();
    laptop.start("");
    assert_eq!(laptop.status()["rules"][2]["author"], "site");
}

#[test]
fn a_nodes_status_lists_a_rule_that_depends_on_the_job_without_a_score() {
    let bench = Bench::new();
    let rules = "[[rules]]\nrestrict = ['job.guest', 'node.cores > 0']\nhard = true";
    let node = bench.founder("desk", &settings(&bench, "desk", rules, &[]));
    let status = node.troc("node status").ok();
    assert!(
        status.contains("-  restrict job.guest and node.cores > 0  (node, hard; depends on the job)"),
        "{status}"
    );
    assert!(node.status()["unavailable"].is_null());
}

#[test]
fn a_desktop_pauses_a_task_for_its_user_and_hands_it_back_if_they_stay() {
    let bench = Bench::new();
    let flags = settings(&bench, "desk", "scheduler.pause_for = '1h'", &[("user_idle", "2h"), ("load", "0")]);
    let owner = bench.founder("owner", "--slots 0");
    let desk = bench.member("desk", &owner, &format!("{flags} --profile desktop"));
    submit_sum(&owner, "8101", "--range 1-1");
    wait_until("it runs", || is_running("81011"));

    change(&bench, "desk.user_idle", "1s");
    wait_until("it is paused", || is_stopped("81011") && explains(&owner, "it is paused on desk"));
    let reason = "the node's rule `require context.user_idle > 5min` is not met";
    let (status, peer) = (desk.status(), owner.json("peers")[0].clone());
    assert_eq!([&status["unavailable"], &peer["unavailable"]], [reason; 2]);
    assert_eq!([&status["paused"], &peer["running"]], [1, 0]);
    assert_eq!(desk.troc("run --site-only -- printenv TROC_NODE").ok(), "desk\n");
    change(&bench, "desk.user_idle", "6min");
    wait_until("it goes on", || !is_stopped("81011") && explains(&owner, "it has run on desk"));

    desk.troc("config set scheduler.pause_for 1s").ok();
    change(&bench, "desk.user_idle", "nonsense");
    wait_until("it is handed back", || {
        explains(&owner, "cannot observe context.user_idle") && !is_running("81011")
    });
    let _other = bench.member("other", &owner, "--slots 1");
    assert_eq!(owner.troc("results last").ok(), "465 desk@0 other@10\n");
}

#[test]
fn a_task_goes_on_from_its_checkpoint_after_a_drain_a_sigterm_and_a_restart_of_its_owner() {
    let bench = Bench::new();
    let (mut owner, first) = bench.pair("", "--slots 1");
    submit_sum(&owner, "8102", "--range 2-2");
    wait_until("it runs", || is_running("81021"));
    let drained = json!({ "drained": true, "handing_over": false, "paused": 0, "running": 0 });
    assert_eq!(first.json("node drain"), drained);
    assert!(explains(&owner, "has a checkpoint") && explains(&owner, "supplier: drained"));

    let mut second = bench.member("second", &owner, "--slots 1");
    wait_until("it runs again", || is_running("81022"));
    second.process.as_ref().unwrap().signal(Signal::TERM);
    assert_eq!(second.process.as_mut().unwrap().code(), Some(0));
    drop(first);
    owner.kill();
    owner.start("--slots 1");
    assert_eq!(owner.troc("results last").ok(), "465 supplier@0 second@10 owner@20\n");
    wait_until("the checkpoint is dropped", || owner.status()["cache"]["owned_bytes"] == 0);
}

#[test]
fn a_task_whose_node_dies_goes_on_from_its_periodic_checkpoint() {
    let bench = Bench::new();
    let (owner, mut first) = bench.pair("--set scheduler.lost_after=3s", "--slots 1");
    submit_sum(&owner, "8103", "--range 1-1 --checkpoint-every 1s --env SAVES=1");
    wait_until("its state is safe", || is_running("81031") && explains(&owner, "has a checkpoint"));
    first.kill();
    let _second = bench.member("second", &owner, "--slots 1");
    assert_eq!(owner.troc("results last").ok(), "465 supplier@0 second@10\n");
}

#[test]
fn a_task_that_ignores_sigterm_is_killed_after_its_grace_time_and_starts_afresh() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    node.start("--slots 1 --set scheduler.grace=1s");
    let script = "[ $TROC_NODE = later ] && exec ls; trap '' TERM; echo half > $TROC_CHECKPOINT; sleep 81041";
    node.script("submit --checkpoint {}.state --range 7-7", script).ok();
    wait_until("it runs", || is_running("81041"));
    node.troc("node stop").ok();
    assert!(!is_running("81041"));
    node.name = "later".into();
    node.start("--slots 1");
    assert_eq!(node.troc("results last").ok(), "");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_node_that_is_cut_off_returns_under_a_new_address_and_its_run_is_kept() {
    let Some(lab) = Lab::new() else { return };
    let (bench, flags) =
        (&lab.0, format!("--listen 0.0.0.0:7400 --set scheduler.lost_after=3s {UNCONFINED}"));
    let [mut owner, mut laptop, mut spare] =
        [("owner", 1), ("laptop", 2), ("spare", 3)].map(|(name, at)| lab.public(name, at));
    owner.troc("grid create lab").ok();
    owner.start(&format!("{flags} --slots 0"));
    let joining = format!("{flags} --slots 1 --join {}", owner.troc("grid invite").ok());
    laptop.start(&joining);
    let gate = bench.path("gate").display().to_string();
    let script =
        format!("sleep 8105$TROC_ATTEMPT & until [ -e {gate} ]; do sleep 0.05; done; seq 20000 > out");
    owner.script("submit -o out", &script).ok();
    wait_until("it runs", || explains(&owner, "it has run on laptop"));
    spare.start(&joining);

    bench.sh("nsenter --net=/run/netns/laptop ip addr flush dev wan");
    wait_until("it runs elsewhere too", || is_running("81052"));
    bench.sh("nsenter --net=/run/netns/laptop ip addr add 10.0.0.9/24 dev wan");
    wait_until("the run that is behind is stopped", || {
        !is_running("81052") && explains(&owner, "it has run on laptop")
    });
    bench.write("gate", "");
    owner.troc("results last").ok();
    bench.sh("seq 20000 | cmp - out");
    let [result] = &owner.results()[..] else { panic!("not one result") };
    assert_eq!((&result["node"], &result["attempt"]), (&json!("laptop"), &json!(1)));
    let peer = named(&owner.json("peers"), "name", "laptop").clone();
    assert!(peer["address"] == "10.0.0.9:7400" && peer["mobility"].as_f64() > Some(0.0), "{peer}");
}

#[test]
fn a_sensor_that_hangs_fails_or_prints_nonsense_is_missing_and_holds_nothing_up() {
    let bench = Bench::new();
    let text = r#"
        sensors.hangs = { command = "sleep 81061; true", timeout = "1s" }
        sensors.fails.command = "echo 1; false"
        sensors.babbles.command = "echo lots of people"
        sensors.floods.command = ["yes"]
        sensors.absent.command = ["./absent"]
        sensors.place = { command = "echo Room 4", text = true }"#;
    let mut node = bench.node("a");
    node.start(&settings(&bench, "a", text, &[("room", "1.5 GiB")]));
    assert_eq!(
        node.troc_with("run", &["--require", "place = 'room 4' and room > 1GiB", "--", "echo", "in"]).ok(),
        "in\n"
    );
    for (name, problem) in [
        ("hangs", "did not end within 1s"),
        ("fails", "exit status: 1"),
        ("babbles", "\"lots of people\", which is no number"),
        ("floods", "more than 4096 bytes"),
        ("absent", "cannot run `./absent`"),
    ] {
        let sensor = || named(&node.status()["context"], "name", name).clone();
        wait_until("it is given up", || {
            sensor()["problem"].as_str().is_some_and(|text| text.contains(problem))
        });
        assert_eq!((&sensor()["value"], &sensor()["quality"]), (&Value::Null, &json!(0.0)));
    }
    let context = node.status()["context"].clone();
    for name in ["free_cores", "free_memory", "free_disk", "load", "mains", "guests", "time_of_day", "room"] {
        assert!(named(&context, "name", name)["value"].is_string(), "{name}: {context}");
    }
    node.troc("node stop").ok();
    wait_until("no sensor is left", || !is_running("81061"));
}

#[test]
fn a_job_with_a_deadline_takes_the_best_node_and_peers_shows_why() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let _nodes = ["a", "b"].map(|name| bench.member(name, &owner, "--slots 1"));
    let peers = || owner.json("peers").as_array().unwrap().clone();
    wait_until("both are measured", || {
        peers().iter().filter(|peer| peer["performance"].as_f64() > Some(0.0)).count() == 2
    });
    assert!(peers().iter().all(|peer| peer["link"].as_f64() >= Some(1.0) && peer["mobility"] == 0.0));
    owner.script("submit --deadline 1h --time 1m --range 1-3", "sleep 81071").ok();
    wait_until("one is enough", || {
        owner.count("running") == 1 && owner.troc("explain last").ok().contains("not needed")
    });
    owner.troc("cancel last").ok();
    owner.script("submit --deadline 2m --time 1m --range 1-3", "sleep 81071").ok();
    wait_until("it takes both", || owner.count("running") == 2);
}

#[test]
fn wrong_rules_and_options_are_refused_before_anything_runs() {
    let bench = Bench::new();
    let node = bench.node("a");
    for (options, message) in [
        (
            &["--require", "context.load << 2"][..],
            "--require: column 15 of `context.load << 2`: expected a value",
        ),
        (&["--avoid", "free_memory < 512"], "expected a size (like 512MiB)"),
        (&["--label", "cpus=3"], "every job has a property of that name"),
        (&["--checkpoint-every", "5m"], "needs --checkpoint"),
        (&["--checkpoint", ".."], "must name a file or folder"),
        (&["--checkpoint", "state", "--verify", "2"], "cannot go with --checkpoint"),
    ] {
        node.troc_with("run", &[options, &["--", "true"]].concat()).fails(2, message);
    }
    bench.write("job.toml", "command = 'true'\nlabel = { project = 'x' }\nrequire = ['job.project =']");
    node.troc("run --file job.toml").fails(2, "job.toml, line 3: --require: column 14");
    bench.write("node.toml", "[[rules]]\nrequire = ['context.user_idle > 10']");
    node.troc("node --config node.toml").fails(2, "node.toml, line 2: bad rule: column 21");
    node.troc("node --profile phone").fails(2, "desktop, laptop, server");
    assert!(!node.home.join("state/journal.sqlite").exists());
}
