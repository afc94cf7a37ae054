//! What a volunteer sees of its guests, and each guard that a guest can meet.

use serde_json::{Value, json};

use crate::harness::{Bench, KIB, MIB, Node, is_running, shell_blocks, wait_until};
use crate::public::public_founder;

fn guests_in(node: &Node, state: &str) -> Vec<Value> {
    let guests = node.json("guests");
    guests.as_array().unwrap().iter().filter(|guest| guest["state"] == state).cloned().collect()
}

fn wait_for_reason(node: &Node, words: &str) {
    wait_until(&format!("it is told `{words}`"), || node.troc("explain last").ok().contains(words));
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_guest_is_listed_with_what_it_uses_and_stays_away_once_it_is_stopped() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 2");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    host.troc("run -- true").ok();
    assert_eq!(host.json("guests"), json!([]));
    stranger.script("run --grid commons", "printf '\u{1b}[31m'; exit 3").fails(1, "exit code 3");
    let busy = "big=$(head -c 30000000 /dev/zero | tr '\\0' x); while :; do :; done";
    stranger.troc_with("submit --grid commons", &["--", "sh", "-c", busy, "busy-8823"]).ok();
    wait_until("its use is measured", || {
        guests_in(&host, "running").first().is_some_and(|guest| {
            guest["memory_bytes"].as_u64() > Some(25_000_000)
                && guest["cpu_ms"].as_u64() > Some(0)
                && guest["cores"].as_f64() > Some(0.0)
                && guest["elapsed_ms"].as_u64() > Some(0)
        })
    });
    let table = host.troc("guests").ok();
    let rows: Vec<&str> = table.lines().collect();
    assert!(
        rows[1].contains("stranger") && rows[1].contains("running") && rows[1].contains("big="),
        "{table}"
    );
    assert!(rows[2].contains("exit code 3") && !table.contains('\u{1b}'), "{table}");

    host.troc("guests stop 1").fails(2, "no guest with the id 1 runs here now");
    host.troc("guests stop 2").ok();
    wait_until("its processes are gone", || !is_running("busy-8823") && guests_in(&host, "ended").len() == 2);
    assert_eq!(host.json("guests")[0]["outcome"], "handed back by `troc guests stop`");
    wait_for_reason(&stranger, "founder: its administrator has stopped a task of this job");
    let _other = bench.guest("other", &host, "--slots 1");
    wait_until("it runs elsewhere", || is_running("busy-8823"));
    assert_eq!((guests_in(&host, "running").len(), stranger.count("failed")), (0, 0));
    assert_eq!(stranger.script("run --grid commons", "echo $TROC_NODE").ok(), "founder\n");
    stranger.script("run --grid commons --time 1s", "sleep 999").fails(1, "--time");
    assert_eq!(host.json("guests")[0]["outcome"], "out of time");
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_guest_has_a_lower_priority_than_the_sites_own_tasks_and_cannot_take_it_back() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 1");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    let own: i32 = host.troc("run -- nice").ok().trim().parse().unwrap();
    let printed = stranger.script("run --grid commons", "nice; nice -n -10 nice 2>/dev/null; ionice").ok();
    let lowered = (own + 10).min(19);
    assert_eq!(printed, format!("{lowered}\n{lowered}\nidle\n"));
    assert!(!host.troc("run -- ionice").ok().contains("idle"));
    let has_lower_session =
        "until [ ! -e /proc/self/autogroup ] || grep -q 'nice 10' /proc/self/autogroup; do sleep 0.1; done";
    stranger.script("run --grid commons --time 1m", has_lower_session).ok();
}

#[test]
#[ignore = "guests need user namespaces"]
fn closing_a_node_to_strangers_or_to_all_guests_ends_those_that_run() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 2");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    host.troc("grid create lab").ok();
    let mut partner = bench.node("partner");
    partner.start(&format!("--slots 0 --join {}", host.troc("grid invite --new-site --grid lab").ok()));
    stranger.troc("submit --grid commons -- sleep 88241").ok();
    partner.troc("submit -- sleep 88242").ok();
    wait_until("both run", || is_running("88241") && is_running("88242"));

    host.troc("config set public.max_slots 0").ok();
    wait_until("the stranger's task ends", || !is_running("88241"));
    wait_for_reason(&stranger, "for strangers with public.max_slots");
    assert!(is_running("88242"));
    let refusal_for = |node: &Node| node.json("peers")[0]["unavailable"].clone();
    assert_eq!([&stranger, &partner].map(refusal_for), [json!("it is closed to this site"), Value::Null]);
    host.troc("config set scheduler.sharing none").ok();
    wait_until("the partner's task ends", || !is_running("88242"));
    assert_eq!([&stranger, &partner].map(|node| node.count("failed")), [0, 0]);

    host.troc("config unset public.max_slots").ok();
    host.troc("config unset scheduler.sharing").ok();
    wait_until("both run again", || is_running("88241") && is_running("88242"));
}

#[test]
#[ignore = "guests need user namespaces"]
fn lowering_the_lent_memory_hands_back_the_guests_that_no_longer_fit() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 2");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    let hold_memory = "head -c 60M /dev/zero > /tmp/held; sleep 999";
    stranger.script("submit --grid commons --range 1-2", hold_memory).ok();
    wait_until("both hold their memory", || {
        let is_full = |guest: &&Value| guest["memory_bytes"].as_u64() > Some(60_000_000);
        guests_in(&host, "running").iter().filter(is_full).count() == 2
    });
    host.troc("config set node.memory 100MiB").ok();
    wait_until("one is handed back", || guests_in(&host, "ended").len() == 1);
    assert_eq!((guests_in(&host, "running").len(), stranger.count("failed")), (1, 0));
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_strangers_task_outlasts_max_time_only_until_another_site_waits() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 1 --set public.max_time=1s");
    let [hog, other] = ["hog", "other"].map(|name| bench.guest(name, &host, "--slots 0"));
    hog.troc("submit --grid commons -- sleep 999").ok();
    wait_until("it has run well past the limit", || {
        guests_in(&host, "running").first().is_some_and(|guest| guest["elapsed_ms"].as_u64() > Some(4000))
    });
    assert!(guests_in(&host, "ended").is_empty());

    assert_eq!(other.script("run --grid commons", "echo $TROC_NODE").ok(), "founder\n");
    let ended = guests_in(&host, "ended");
    assert_eq!(ended.last().unwrap()["outcome"], "handed back after public.max_time");
    let status = hog.troc("status last").ok();
    assert!(status.contains("public.max_time of 1s") && status.contains("--checkpoint"), "{status}");
    wait_until("it gets the idle slot again", || hog.count("running") == 1);
    host.troc("config set public.max_time 0s").fails(2, "at least 1s");
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_stranger_learns_which_option_a_limit_or_a_rule_is_about_and_nothing_else() {
    let bench = Bench::new();
    let mut host = bench.node("founder");
    host.troc("grid create commons --public").ok();
    let rule = |text: &str| format!("[[rules]]\nhard = true\n{text}\n");
    let rules = [
        rule("require = ['job.time <= 10min']"),
        rule("restrict = ['job.memory > 100MiB', 'node.slots = 4']"),
        rule("restrict = ['job.name = secret']"),
    ];
    std::fs::write(host.home.join("config.toml"), rules.concat()).unwrap();
    host.start("--slots 4 --set public.max_slots=2");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    for (options, reason) in [
        ("", "`require job.time <= 10min` is not met; changing the job's --time may help"),
        (
            "--time 1m --memory 200MiB",
            "strangers are not shown, keeps the job out; changing the job's --memory may help",
        ),
        ("--time 1m --name secret", "strangers are not shown, keeps the job out; no option"),
        ("--time 1m --cpus 3", "2 of the 3 slots that a task needs\n  lower --cpus"),
    ] {
        stranger.troc(&format!("submit --grid commons {options} -- true")).ok();
        wait_for_reason(&stranger, reason);
        let all = stranger.json("explain last").to_string();
        assert!(!all.contains("node.slots") && !all.contains("= secret"), "{all}");
        stranger.troc("cancel last").ok();
    }
    stranger.troc("run --grid commons --time 1m --cpus 2 -- true").ok();
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_result_over_max_bytes_is_computed_once_unless_a_node_with_a_higher_limit_can_send_it() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 1 --set public.max_bytes=1MiB");
    let second = bench.guest("second", &host, "--slots 1 --set public.max_bytes=1MiB");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    let script = "sleep 1; head -c 2M /dev/urandom > out";
    let runs = || guests_in(&host, "ended").len() + guests_in(&second, "ended").len();
    stranger.script("run --grid commons -o out", script).fails(1, "raise public.max_bytes at that node");
    let explained = stranger.troc("explain last").ok();
    assert!(
        explained.contains("give each task less in -i and -o") && !explained.contains("install"),
        "{explained}"
    );
    assert_eq!(runs(), 1);

    second.troc("config set public.max_bytes 1GiB").ok();
    stranger.script("run --grid commons -o out", script).ok();
    assert_eq!(stranger.results()[0]["node"], "second");
    assert!(runs() <= 3);
}

#[test]
#[ignore = "guests need user namespaces"]
fn inputs_and_results_wait_while_the_bytes_of_an_hour_are_used_up_at_either_end() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 1");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    for limited in [&host, &stranger] {
        let limit = |size: &str| limited.troc(&format!("config set public.max_bytes {size}")).ok();
        let input = |name: &str| {
            let name = format!("{}-{name}", limited.name);
            bench.random_file(&name, 6 * MIB + KIB);
            format!("--grid commons -i {name} -- true")
        };
        limit("10MiB");
        stranger.troc(&format!("run {}", input("first"))).ok();
        stranger.troc(&format!("submit {}", input("second"))).ok();
        wait_for_reason(&stranger, &format!("past what {} allows a stranger in an hour", limited.name));
        limit("1GiB");
        stranger.troc("wait last").ok();

        limit("10MiB");
        let ended_before = guests_in(&host, "ended").len();
        stranger.script("submit --grid commons -o out", "head -c 6M /dev/urandom > out").ok();
        wait_for_reason(&stranger, "a result waits at founder");
        limit("1GiB");
        stranger.troc("wait last").ok();
        assert_eq!(guests_in(&host, "ended").len(), ended_before + 1);
    }
}

#[test]
#[ignore = "guests need user namespaces"]
fn the_volunteers_page_works_from_joining_to_leaving() {
    let bench = Bench::new();
    let founder = public_founder(&bench, "--slots 0");
    bench.write("token", founder.troc("grid invite --new-site").ok());
    let volunteer = bench.node("volunteer");
    volunteer.troc("config set node.listen 127.0.0.1:0").ok();
    let [join, set_limits, look, leave] = &shell_blocks("docs/volunteer.md")[..] else {
        panic!("not four blocks")
    };
    volunteer.shell(join).ok();
    volunteer.shell(set_limits).ok();
    founder.troc("submit --grid commons -- sleep 88251").ok();
    wait_until("the task runs", || guests_in(&volunteer, "running").len() == 1);
    assert!(volunteer.shell(look).ok().contains("sleep 88251"));
    volunteer.shell(leave).ok();
    assert!(!is_running("88251"));
    assert_eq!((founder.json("peers"), volunteer.json("grid list")), (json!([]), json!([])));
}
