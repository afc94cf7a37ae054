//! What a job's submitter is told of the rules of a node and its site.
//!
//! A stranger need not know when the machine's user is away, or which sites and labels the machine favours. It does
//! learn which of its own options a rule is about.

use troc_model::rules::{Name, Realm, Rule};

/// What a stranger sees in the place of a rule. The names of the job's options that the rule reads follow.
const CONCEALED: &str = "not shown to strangers";

/// The properties of a job that its submitter chooses, each with the option that sets it.
const OPTIONS: [(&str, &str); 6] = [
    ("job.cpus", "--cpus"),
    ("job.memory", "--memory"),
    ("job.disk", "--disk"),
    ("job.time", "--time"),
    ("job.network", "--network"),
    ("job.checkpoints", "--checkpoint"),
];

fn is_option(name: &Name) -> bool {
    OPTIONS.iter().any(|(property, _)| name.to_string() == *property)
}

/// The text that a stranger gets for a rule: the rule itself if it is only about what a guest asks for. Without a
/// `rule`, it is one that this node cannot read.
pub(super) fn for_stranger(rule: Option<&Rule>) -> String {
    let Some(rule) = rule else { return CONCEALED.into() };
    let options = Vec::from_iter(rule.names.iter().filter(|name| is_option(name)).map(Name::to_string));
    let is_harmless = |name: &Name| is_option(name) || name.realm == Realm::Job && name.key == "guest";
    if options.is_empty() {
        CONCEALED.into()
    } else if rule.names.iter().all(is_harmless) {
        rule.to_string()
    } else {
        format!("{CONCEALED}; it reads {}", options.join(" and "))
    }
}

pub(super) fn is_concealed(rule: &str) -> bool {
    rule.starts_with(CONCEALED)
}

/// Words to end a sentence, which name the options that some rules read, if they read any.
pub(super) fn advice<'a>(rules: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let text = Vec::from_iter(rules).join(" ").to_lowercase();
    let words =
        Vec::from_iter(text.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter)));
    let read = OPTIONS.iter().filter(|(property, _)| words.contains(property));
    let options = Vec::from_iter(read.map(|(_, option)| *option));
    (!options.is_empty()).then(|| format!("; changing the job's {} may help", options.join(" and ")))
}
