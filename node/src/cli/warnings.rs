//! Warnings of likely mistakes in a job, given before it is submitted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use troc_client::internal::{normalize_path, printable};
use troc_model::{Plan, Table, TaskNumber, Text};

use super::print::note;

/// Every node is expected to have these folders itself.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const MAX_UNSHIPPED_NAMED: usize = 3;
/// Only one task is looked at, since a job may have millions.
const FIRST_TASK: TaskNumber = 1;

/// Warns if the first task's command names a local file that the task will not find on its node.
pub(super) fn warn_of_unshipped_files(plan: &Plan) {
    let inputs = plan.input_paths(FIRST_TASK);
    let checkpoint = plan.checkpoint(FIRST_TASK);
    let provided = inputs.iter().chain(&plan.spec().uses).chain(&checkpoint);
    let provided: Vec<PathBuf> = provided.map(|path| normalize_path(path.as_path())).collect();
    let outputs: Vec<PathBuf> =
        plan.outputs(FIRST_TASK).iter().map(|output| normalize_path(output.base())).collect();

    let mut unshipped = BTreeSet::new();
    for (position, word) in command_words(plan).into_iter().enumerate() {
        // A program's name without a slash is looked up in PATH.
        if position == 0 && !word.contains(&b'/') {
            continue;
        }
        let path = normalize_path(word.as_path());
        let overlaps =
            |other: &PathBuf| other == Path::new(".") || path.starts_with(other) || other.starts_with(&path);
        let holds_output = outputs.iter().any(|output| output.starts_with(&path));
        if is_users_file(&path) && !provided.iter().any(overlaps) && !holds_output {
            unshipped.insert(word);
        }
    }
    for word in unshipped.into_iter().take(MAX_UNSHIPPED_NAMED) {
        let is_the_sweeps_value = plan.values(FIRST_TASK) == [word.clone()];
        let input = if is_the_sweeps_value { "{}".into() } else { printable(word.shell_word()) };
        note!("warning: {} is a local file that is no input; to ship it, add -i {input}", printable(word));
    }
}

/// The words of the first task's command. A script is split roughly as a shell would split it.
fn command_words(plan: &Plan) -> Vec<Text> {
    let argv = plan.argv(FIRST_TASK);
    match argv.iter().skip_while(|word| word[..] != *b"-c").nth(1) {
        Some(script) if plan.is_script(FIRST_TASK) => {
            let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b";|&<>()'\"".contains(byte);
            script.split(is_separator).filter(|word| !word.is_empty()).map(Text::from).collect()
        }
        _ => argv,
    }
}

/// Whether the path names a file, or a folder by a relative path, that is not part of the system.
fn is_users_file(path: &Path) -> bool {
    path.file_name().is_some()
        && (path.is_file() || (path.is_dir() && path.is_relative()))
        && !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Warns if a value from a file has a space at either end. Such a space is easy to miss, but it is kept,
/// because it may be part of a file's name.
pub(super) fn warn_of_padded_values(file: &Text, values: &[Text]) {
    if let Some(value) = values.iter().find(|value| value.trim_ascii().len() < value.len()) {
        note!("warning: {}: the spaces around {} are kept", printable(file), printable(value.shell_word()));
    }
}

/// Warns of the first row with an empty cell in a column that the job uses. Such a row often holds units or
/// totals, and was not meant as a task.
pub(super) fn warn_of_empty_cells(file: &Path, table: &Table, is_used: impl Fn(&[u8]) -> bool) {
    let used_columns: Vec<_> = table.columns.iter().enumerate().filter(|(_, name)| is_used(name)).collect();
    for (row, number) in table.rows.iter().zip(1u64..) {
        if let Some((_, name)) = used_columns.iter().find(|(position, _)| row[*position].is_empty()) {
            let file = printable(file.display());
            note!("warning: {file}: row {number} has no {}, and is run all the same", printable(name));
            return;
        }
    }
}
