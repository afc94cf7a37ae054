//! Warnings of braces that were probably meant as placeholders, but are none.
//!
//! Such braces stay as typed, because awk, jq, `find` and shells have braces of their own.

mod braces;
mod meanings;
mod words;

use std::collections::BTreeSet;

use troc_model::{Plan, Text};

pub(crate) use self::braces::UsedNames;
pub(crate) use self::meanings::NO_SWEEP;
use self::meanings::Vocabulary;
use self::words::Word;

const MAX_WARNINGS: usize = 10;

/// The warnings about a job's braces. They quote what its user has typed.
pub(crate) fn mistakes(plan: &Plan) -> Vec<String> {
    if plan.spec().no_placeholders {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    let vocabulary = Vocabulary::of(plan);
    let mut warned = BTreeSet::new();
    for (place, word) in words_with_places(plan) {
        for braces in braces::find(&word.text) {
            let Some(problem) = vocabulary.explain(&braces, &word) else { continue };
            if warned.len() < MAX_WARNINGS && warned.insert(braces.inside.to_string()) {
                warnings.push(format!("`{braces}` in {place} {problem}"));
            }
        }
    }
    for (name, value) in &plan.spec().env {
        let value = value.to_string();
        let is_meant =
            |braces: &braces::Braces| vocabulary.is_placeholder(braces.inside) && !braces.follows("$");
        if let Some(braces) = braces::find(&value).find(is_meant) {
            warnings.push(format!(
                "`{braces}` in --env {name} stays as typed; to fill it in, start the command with `env {name}=...`"
            ));
        }
    }
    warnings
}

/// Each word in which placeholders work, with the name that a warning gives to its place, such as "an input".
fn words_with_places(plan: &Plan) -> Vec<(&'static str, Word)> {
    let spec = plan.spec();
    let mut all = Vec::new();
    let mut add = |command: &[Text], is_script, inputs: &[Text], outputs: &[Text]| {
        all.extend(words::of_command(command, is_script).into_iter().map(|word| ("the command", word)));
        all.extend(inputs.iter().map(|path| ("an input", Word::path(path))));
        all.extend(outputs.iter().map(|path| ("an output", Word::path(path))));
    };
    add(&spec.command, plan.is_script(1), &spec.inputs, &spec.outputs);
    for (task, number) in spec.tasks.iter().zip(1..) {
        add(&task.command, plan.is_script(number), &task.inputs, &task.outputs);
    }
    all.extend(spec.checkpoint.iter().map(|path| ("--checkpoint", Word::path(path))));
    all
}
