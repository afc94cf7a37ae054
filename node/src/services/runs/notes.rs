//! What a node adds to a task's stderr where the task could not behave as in its user's shell.
//!
//! The notes go there because stderr reaches every reader of a result, and is no part of its fingerprint.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use troc_client::internal::printable;
use troc_model::Text;
use troc_model::internal::{Inherited, Outcome, Task};
use troc_runner::Workspace;

use crate::locales::{self, Replacement};

/// Each note is one line that starts like this.
pub(crate) const NOTE_START: &str = "troc: ";
/// After that, a note which is about the node and not about one task goes on like this.
pub(crate) const NODE_LACKS: &str = "a node lacks";
/// How much of the end of each log is searched for the cause of a failure.
const SEARCHED_BYTES: u64 = 16 << 10;
/// How programs word, in lower case, the errors for changing and for removing a read-only input.
const READ_ONLY_ERRORS: [&str; 2] = ["read-only file system", "resource busy"];
const NO_SPACE_ERROR: &str = "no space left on device";
/// A shell exits with this if it finds no such program, and the dynamic loader if it finds no such library.
const NOT_FOUND_STATUS: i32 = 127;
const TIME_ZONES: &str = "/usr/share/zoneinfo";

/// Replaces the locales that this node lacks, and gives a note on each thing that it lacks. This blocks.
pub(super) fn adapt_to_node(inherited: &mut Inherited) -> Vec<String> {
    let mut notes = Vec::new();
    for Replacement { missing, used } in locales::replace_missing(inherited) {
        notes.push(format!("{NODE_LACKS} the locale {missing} and uses {used}, which may sort otherwise"));
    }
    if let Some(zone) = missing_time_zone(inherited) {
        notes.push(format!("{NODE_LACKS} the time zone {zone}, and uses UTC"));
    }
    notes
}

/// Gives the text to append to the stderr of a task that has ended. It starts with the `notes` that
/// [`adapt_to_node`] gave. This blocks.
pub(super) fn for_stderr(
    task: &Task,
    outcome: &Outcome,
    workspace: &Workspace,
    mut notes: Vec<String>,
) -> io::Result<String> {
    if matches!(outcome, Outcome::Exited(1..)) {
        let printed = end_of(&workspace.stdout_path())? + &end_of(&workspace.stderr_path())?;
        notes.extend(on_read_only_input(task, &printed));
        if *outcome == Outcome::Exited(NOT_FOUND_STATUS) {
            notes
                .push("a program or library that a node lacks can travel with the job, by --software".into());
        }
        if printed.to_lowercase().contains(NO_SPACE_ERROR) {
            notes.push(
                "--disk places a task where its folder has room, and --memory where its /tmp has".into(),
            );
        }
    }
    if notes.is_empty() {
        return Ok(String::new());
    }
    let ends_mid_line = end_of(&workspace.stderr_path())?.chars().last().is_some_and(|last| last != '\n');
    let lines = notes.iter().map(|note| format!("{NOTE_START}{}\n", printable(note)));
    Ok(ends_mid_line.then(|| "\n".into()).into_iter().chain(lines).collect())
}

/// The inherited `TZ`, if it is a name like `Europe/Berlin` for which this machine has no file.
fn missing_time_zone(inherited: &Inherited) -> Option<&str> {
    let zone = str::from_utf8(inherited.variables.get("TZ")?).ok()?.trim_start_matches(':');
    let is_name = zone.contains('/')
        && !zone.starts_with('/')
        && zone.chars().all(|character| character.is_ascii_alphanumeric() || "/_-+".contains(character));
    (is_name && !Path::new(TIME_ZONES).join(zone).exists()).then_some(zone)
}

/// Gives a note that recommends `-w`, if what a failed task `printed` suggests that it tried to change an input.
fn on_read_only_input(task: &Task, printed: &str) -> Option<String> {
    let is_read_only = |path: &&Text| !task.writable_inputs.contains(path);
    let named_in = |text: &str| {
        let named = task.inputs.iter().map(|(path, _)| path).filter(|path| mentions(text, &path.to_string()));
        named.filter(is_read_only).max_by_key(|path| path.len())
    };
    let is_error = |line: &&str| READ_ONLY_ERRORS.iter().any(|error| line.to_lowercase().contains(error));
    let named = match printed.lines().rfind(is_error) {
        Some(_) if task.inputs.is_empty() => return None,
        Some(error) => named_in(error),
        // In another language, an input's name is the only sign.
        None if has_translated_messages(&task.inherited) => Some(named_in(printed)?),
        None => return None,
    };
    let path = named.map_or("PATH".into(), Text::shell_word);
    Some(format!("inputs are read-only; -w {path} (--writable-input) gives a task its own copy to change"))
}

/// Whether a text has a path, or something inside it, and not just as a part of a longer name.
fn mentions(text: &str, path: &str) -> bool {
    let path = path.trim_start_matches("./").trim_end_matches('/');
    let is_in_name = |character: char| character.is_alphanumeric() || "._-".contains(character);
    let is_whole = |start: usize| {
        !text[..start].ends_with(is_in_name) && !text[start + path.len()..].starts_with(is_in_name)
    };
    !path.is_empty() && text.match_indices(path).any(|(start, _)| is_whole(start))
}

fn has_translated_messages(inherited: &Inherited) -> bool {
    let mut languages = ["LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"]
        .into_iter()
        .filter_map(|name| inherited.variables.get(name));
    let language = languages.find(|language| !language.is_empty());
    language.is_some_and(|language| {
        !["en", "C", "POSIX"].iter().any(|start| language.starts_with(start.as_bytes()))
    })
}

fn end_of(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SEARCHED_BYTES)))?;
    let mut end = Vec::new();
    file.read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into())
}
