//! Warnings of likely mistakes in a job, given before it is submitted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use troc_client::internal::{FoundSoftware, normalize_path, printable};
use troc_model::internal::typography::{OddCharacter, Oddity};
use troc_model::{Group, Plan, TaskNumber, Text};

use super::print::note;
use crate::placeholders::{self, UsedNames};

/// Every node is expected to have these folders itself.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const SEARCH_PATHS: [&str; 4] = ["LD_LIBRARY_PATH", "PERL5LIB", "PYTHONPATH", "R_LIBS"];
const MAX_UNSHIPPED_NAMED: usize = 3;
/// Only one task is looked at, since a job may have millions.
const FIRST_TASK: TaskNumber = 1;

/// Warns of what was probably mistyped in the job's command and paths.
pub(super) fn warn_of_typos(plan: &Plan) {
    for mistake in placeholders::mistakes(plan) {
        note!("warning: {}", printable(mistake));
    }
    warn_of_odd_characters(plan);
    warn_of_brace_ranges(plan);
}

/// A script gets its values in variables, and bash counts through `{1..3}` before it expands those.
fn warn_of_brace_ranges(plan: &Plan) {
    let spec = plan.spec();
    if !plan.is_script(FIRST_TASK) || spec.no_placeholders || plan.columns().is_empty() {
        return;
    }
    for script in spec.command.iter().map(|word| word.to_string().replace("{cpus}", "1")) {
        let is_range = |word: &&str| {
            word.contains("..{") && word.contains("}}") || word.contains("{{") && word.contains("}..")
        };
        if let Some(range) = script.split([' ', '\t', '\n', ';']).find(is_range) {
            let range = printable(range);
            note!(
                "warning: a value stays text in `{range}`, so the shell does not count; write `$(seq 1 {{}})`"
            );
            return;
        }
    }
}

/// Warns of what may keep a job's software from running as it does here.
pub(super) fn warn_of_software(plan: &Plan, software: &FoundSoftware) {
    for warning in software.warnings() {
        note!("warning: {}", printable(warning));
    }
    let variables = &software.selection.software.variables;
    let is_environment = variables.contains_key("VIRTUAL_ENV") || variables.contains_key("CONDA_PREFIX");
    let mounts = || software.selection.parts.iter().flat_map(|part| &part.mounts);
    let has_perl = mounts().any(|path| path.ends_with("perl"));
    for (name, is_used) in
        [("PYTHONPATH", is_environment && !software.has_python_sources), ("PERL5LIB", has_perl)]
    {
        let is_given = plan.spec().env.iter().any(|(given, _)| given[..] == *name.as_bytes())
            || variables.contains_key(name);
        if is_used && !is_given && std::env::var_os(name).is_some_and(|path| !path.is_empty()) {
            note!(
                "warning: {name} is set here, and does not travel; if tasks need it, give --env {name}, and its folders with -i"
            );
        }
    }
}

/// Warns if the first task's command names a local file that the task will not find on its node.
/// `is_made` says whether the tasks of a pipeline make something at a path.
pub(super) fn warn_of_unshipped_files(
    plan: &Plan,
    software: &FoundSoftware,
    is_made: impl Fn(&Text) -> bool,
) {
    let inputs = plan.input_paths(FIRST_TASK);
    let checkpoint = plan.checkpoint(FIRST_TASK);
    let provided = inputs.iter().chain(&plan.spec().uses).chain(&checkpoint);
    let links = software.selection.software.links.iter().map(|(link, _)| link);
    let mut provided: Vec<PathBuf> =
        provided.chain(links).map(|path| normalize_path(path.as_path())).collect();
    provided.extend(software.selection.parts.iter().flat_map(|part| part.mounts.iter().cloned()));
    if software.image.is_some() {
        // Any absolute path may be one of the image's.
        provided.push("/".into());
    }
    let outputs: Vec<PathBuf> =
        plan.outputs(FIRST_TASK).iter().map(|output| normalize_path(output.base())).collect();

    let searched = searched_folders(plan);
    let is_searched =
        |word: &Text, path: &Path| searched.contains(word) && path.is_dir() && !is_of_system(path);
    let mut unshipped = BTreeSet::new();
    for (position, word) in command_words(plan).into_iter().chain(searched.clone()).enumerate() {
        // A program's name without a slash is looked up in PATH.
        if position == 0 && !word.contains(&b'/') {
            continue;
        }
        let path = normalize_path(word.as_path());
        let overlaps =
            |other: &PathBuf| other == Path::new(".") || path.starts_with(other) || other.starts_with(&path);
        let holds_output = outputs.iter().any(|output| output.starts_with(&path));
        if (is_users_file(&path) || is_searched(&word, &path))
            && !provided.iter().any(overlaps)
            && !holds_output
            && !is_made(&word)
        {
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
        && !is_of_system(path)
}

fn is_of_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The folders in which the job's variables have programs look for modules or libraries.
fn searched_folders(plan: &Plan) -> Vec<Text> {
    let is_search_path = |name: &Text| SEARCH_PATHS.iter().any(|known| known.as_bytes() == &name[..]);
    let lists = plan.spec().env.iter().filter(|(name, _)| is_search_path(name));
    lists.flat_map(|(_, list)| list.split(|&byte| byte == b':')).map(Text::from).collect()
}

/// Warns of the first character in a command that a word processor or a web page has probably put there.
fn warn_of_odd_characters(plan: &Plan) {
    let spec = plan.spec();
    let commands = [&spec.command].into_iter().chain(spec.tasks.iter().map(|task| &task.command));
    for word in commands.flatten().map(Text::to_string) {
        // In prose, a dash stands alone or within a word, and a curly quote may be an apostrophe.
        for part in word.split([' ', '\t', '\n']) {
            let is_misplaced = |odd: &OddCharacter| match odd.oddity {
                Oddity::Dash => part.strip_prefix(odd.character).is_some_and(|rest| !rest.is_empty()),
                Oddity::CurlyQuote => part.starts_with(odd.character),
                Oddity::Space => true,
                Oddity::Invisible => !odd.character.is_control(),
            };
            if let Some(odd) = part.chars().filter_map(OddCharacter::of).find(is_misplaced) {
                let (part, remedy) = (printable(part), odd.remedy());
                note!("warning: `{part}` in the command has {odd}; unless that is meant, {remedy}");
                return;
            }
        }
    }
}

/// Warns if the job uses the name of a column that several of its tables have.
pub(super) fn warn_of_hidden_columns(groups: &[Group], used_names: &UsedNames) {
    let tables =
        groups.iter().filter_map(|group| if let Group::Table(table) = group { Some(table) } else { None });
    let mut names = BTreeSet::new();
    for name in tables.flat_map(|table| &table.columns) {
        if !name.is_empty() && used_names.contains(name) && !names.insert(name) {
            let name = printable(name);
            note!(
                "warning: several tables have a column `{name}`, and `{{{name}}}` is the first one's; rename one"
            );
        }
    }
}
