//! The options that the first release does not have, from a description to its tasks.
#![cfg(test)]

use std::collections::BTreeMap;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use troc_model::internal::{Capabilities, Capability, Description, Task, spec_for_first_release};
use troc_model::{Content, Input, Job, JobSpec, Plan, Text};

fn plan(description: Value) -> Plan {
    serde_json::from_str::<Description>(&description.to_string()).unwrap().into_plan().unwrap()
}

fn words(words: &[Text]) -> String {
    words.iter().map(Text::to_string).collect::<Vec<_>>().join("|")
}

fn tasks(plan: &Plan) -> Vec<Task> {
    let snapshot = Input::Folder { tree: Content::default(), bytes: 0 };
    let inputs = plan.sharing().unwrap().into_keys().map(|path| (path, snapshot.clone())).collect();
    let job = Job::new(plan.clone(), inputs).unwrap();
    (1..=plan.tasks()).map(|task| Task::of(&job, task)).collect()
}

#[test]
fn a_job_without_options_has_the_json_of_the_first_release() {
    let spec = JobSpec { command: vec!["true".into()], cpus: Some(2), ..JobSpec::default() };
    let released = serde_json::to_string(&spec).unwrap();
    assert_eq!(serde_json::to_string(&Description::from(spec.clone())).unwrap(), released);
    assert_eq!(serde_json::from_str::<Description>(&released).unwrap(), spec.into());
}

#[test]
fn options_keep_their_json_and_the_first_release_refuses_it() {
    let options = json!({
        "bash": true,
        "writable_inputs": ["a*"],
        "input_matches": [["a*", ["a1", "a2"]]],
        "inherited": { "path": "/bin", "variables": { "TZ": "UTC" }, "umask": 18 },
        "tasks": [{ "bash": true, "writable_inputs": ["b"] }],
    });
    let plan = plan(
        json!({ "inputs": ["a*"], "tasks": [{ "command": ["e"], "inputs": ["b"] }], "options": options }),
    );
    let written = serde_json::to_value(Description::of(&plan)).unwrap();
    assert_eq!(written["options"], options);
    let refusal = serde_json::from_str::<JobSpec>(&written.to_string()).unwrap_err();
    assert!(refusal.to_string().contains("unknown field `options`"), "{refusal}");

    assert_eq!(words(&tasks(&plan)[0].writable_inputs), "a1|a2|b");
    assert_eq!(Capabilities::required_by(&plan), Capabilities::of(&[Capability::WritableInputs]));
    assert_eq!(spec_for_first_release(&plan), Err("--writable-input"));
}

#[test]
fn cpus_is_filled_in_unless_a_column_has_that_name() {
    let values = json!([{ "values": ["a"] }]);
    let table = json!([{ "table": { "columns": ["CPUs"], "rows": [["9"]] } }]);
    for (description, expected) in [
        (json!({ "command": ["e", "-t{cpus}", "${cpus}"] }), "e|-t1|${cpus}"),
        (json!({ "command": ["e", "{cpus}"], "cpus": 4, "sweep": values }), "e|4|a"),
        (json!({ "command": ["e", "{{cpus}}", "{}"], "cpus": 1, "sweep": values }), "e|{1}|a"),
        (json!({ "command": ["e", "{cpus}"], "cpus": 4, "sweep": table }), "e|9"),
        (json!({ "command": ["e", "{cpus}"], "no_placeholders": true }), "e|{cpus}"),
    ] {
        assert_eq!(words(&plan(description).argv(1)), expected);
    }
}

#[test]
fn a_node_of_the_first_release_is_given_the_same_tasks_or_none() {
    let options = json!({
        "bash": true,
        "input_matches": [["ref*", ["ref", "ref.idx"]]],
        "inherited": { "variables": { "LC_ALL": "de_DE.UTF-8", "TZ": "UTC" } },
    });
    let sweep = json!([{ "values": ["d/a.fq", "b c"] }, { "values": ["x"] }]);
    let listed =
        json!([{ "command": ["e {#}"], "env": [["LANG", "C"]] }, { "command": ["f"], "inputs": ["ref*"] }]);
    let descriptions = [
        json!({ "command": ["e {cpus} '{1/.}' {}"], "sweep": sweep, "inputs": ["ref*", "{1}"], "outputs": ["{cpus}"],
                "cpus": 2, "options": options }),
        json!({ "tasks": listed, "options": options }),
    ];
    for rich in descriptions.map(plan) {
        let spec = spec_for_first_release(&rich).unwrap();
        assert!(!format!("{spec:?}").contains("{cpus}"));
        for (task, mut expected) in tasks(&Plan::new(spec).unwrap()).into_iter().zip(tasks(&rich)) {
            let inherited = std::mem::take(&mut expected.inherited);
            let env = expected.env.into_iter().chain(inherited.env());
            assert_eq!(BTreeMap::from_iter(task.env.clone()), env.collect());
            expected.env = task.env.clone();
            assert_eq!(task, expected);
        }
    }

    let matches = |matches: Value| json!({ "input_matches": matches });
    for description in [
        json!({ "command": ["e"], "inputs": ["{}*"], "sweep": [{ "values": ["a"] }], "options": matches(json!([["a*", ["a1"]]])) }),
        json!({ "command": ["e"], "inputs": ["a*"], "options": matches(json!([["a*", ["a{#}"]]])) }),
        json!({ "command": ["e"], "inputs": ["{}"], "sweep": [{ "values": ["a", ""] }] }),
        json!({ "command": ["e {{cpus}}"], "sweep": [{ "values": ["a"] }] }),
    ] {
        spec_for_first_release(&plan(description)).unwrap_err();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_value_stays_text_in_a_script_for_bash(value in r#"([ a'"$`\\;*(){}#\n]|\$HOME|\{\}|é){0,8}x"#) {
        for script in [
            "printf %s {}",
            r"printf %s $'{}\t' | head -c -1",
            r": $'\''; printf %s {}",
            "cat <(printf %s '{}')",
            ": <<< word\nprintf %s {}",
            "head -c -1 <<'END'\n{}\nEND",
            "(( 1 << 2 ))\nprintf %s {}",
            r#"words=({}); [[ {} == "{}" ]]; printf %s "${words[0]}""#,
        ] {
            let sweep = json!([{ "values": [value] }]);
            let argv = plan(json!({ "command": [script], "sweep": sweep, "options": { "bash": true } })).argv(1);
            let output = Command::new(argv[0].as_os_str()).args(argv[1..].iter().map(Text::as_os_str)).output().unwrap();
            prop_assert_eq!(String::from_utf8_lossy(&output.stdout), &*value, "{}", script);
        }
    }
}
