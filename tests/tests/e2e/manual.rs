//! What the README and the manual say is so.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::harness::{Bench, repository, shell_blocks};
use crate::nat::Lab;

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = manual.chain(["README.md", "examples/README.md"].map(|name| repository().join(name)));
    let pages = all.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_readmes_first_sweep_runs() {
    let bench = Bench::new();
    let block = &shell_blocks("README.md")[0];
    let line = block.lines().find_map(|line| line.strip_prefix("cargo run --bin troc --")).unwrap();
    let in_clone = format!("cd '{}';", repository().display());
    let printed = bench.node("a").shell(&format!("{in_clone} troc {line}")).ok();
    assert_eq!(printed, bench.sh(&format!("{in_clone} for page in docs/*.md; do wc -l $page; done")));
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn the_readmes_five_commands_take_two_bare_machines_to_a_job_on_both() {
    let Some(lab) = Lab::new() else { return };
    let (bench, [first, second]) =
        (&lab.0, [("first", 1), ("second", 2)].map(|(name, at)| lab.public(name, at)));
    bench.sh("mkdir logs; for n in $(seq 40); do seq ${n}0000 > logs/$n.log; done");
    let (block, mut token) = (&shell_blocks("README.md")[1], String::new());
    assert_eq!(block.lines().count(), 5);
    for line in block.lines() {
        let machine = if line.contains("--join") { &second } else { &first };
        token = machine.shell(&line.replace("TOKEN", token.trim())).ok();
    }
    bench.sh("for log in logs/*.log; do gzip -dc $log.gz | cmp - $log; done");
    for machine in [&first, &second] {
        assert!(first.results().iter().any(|result| result["node_id"] == machine.status()["id"]));
    }
    assert!(first.shell(&shell_blocks("README.md")[2]).ok().contains("http://"));
}

#[test]
fn a_room_starts_from_one_file_and_one_token() {
    let bench = Bench::new();
    let first = bench.founder("first", "--slots 0");
    let machines = ["pc1", "pc2"].map(|name| bench.node(name));
    bench.write("hosts", "pc1\npc2\n");
    bench.write("room.toml", "[node]\nslots = 3\nlisten = '127.0.0.1:0'\n");
    // Each machine is a home folder here.
    let ssh = r#"ssh() { TROC_HOME="$TROC_HOME/../$1" sh -c "$(echo "$2" | sed "s|/shared/||")"; }"#;
    let blocks = shell_blocks("docs/administration.md");
    first.shell(&format!("{ssh}\n{}", blocks.iter().find(|block| block.contains("ssh ")).unwrap())).ok();
    assert!(machines.iter().all(|machine| machine.status()["slots"] == 3));
    assert_eq!(first.column("peers", "id").len(), 2);
}

#[test]
fn the_reference_has_every_setting_with_its_default_and_when_it_applies() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    let defaults = node.json("config show");
    node.start("");
    let reference = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    let rows = reference.lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
    let is_key = |key: &str| key.contains('.') && !key.contains(|c: char| c.is_uppercase() || c == ' ');
    let mut rows: BTreeMap<&str, &str> = rows.filter(|(key, _)| is_key(key)).collect();
    for (section, table) in defaults.as_object().unwrap() {
        for (name, default) in table.as_object().into_iter().flatten() {
            let key = format!("{section}.{name}");
            let row = rows.remove(&*key).unwrap_or_else(|| panic!("the reference lacks {key}"));
            let cells: Vec<&str> = row.split('|').map(str::trim).collect();
            let value = match cells[1].strip_prefix('`') {
                Some(written) => written.trim_end_matches('`').into(),
                None => {
                    assert!(
                        ["node.name", "node.slots", "node.memory"].contains(&&*key),
                        "{key} has no default"
                    );
                    default.to_string().replace('"', "")
                }
            };
            let setting = format!("{key}={value}");
            assert_eq!(node.json(&format!("config check --set {setting}"))[section][name], *default, "{key}");
            assert_eq!(
                node.json(&format!("config set {setting}"))["applied"],
                cells[0] != "\u{2020}",
                "{key}"
            );
        }
    }
    assert!(rows.is_empty(), "these settings do not exist: {:?}", rows.keys());
}

#[test]
fn the_manual_names_every_option_of_a_job_and_of_a_node() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let help =
        ["run", "node", "logs"].map(|command| Bench::new().node("a").troc(&format!("{command} --help")).ok());
    let words = help.iter().flat_map(|help| help.split(|c: char| !c.is_alphanumeric() && c != '-'));
    for option in words.filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(manual.contains(option), "{option}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|c| c.is_alphanumeric() || " -".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?} links to {link}");
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(wanted.is_empty() || has_heading(), "{page:?} links to {link}");
        }
    }
}
