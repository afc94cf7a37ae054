//! `--file JOB.toml`. Most of a job file's keys are options of the command line. The others give the
//! command, its sweep, a list of tasks, or the steps of a pipeline.

mod entry;
mod options;
mod windows_paths;
mod work;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use troc_model::internal::Step;
use troc_model::units::Size;

use self::entry::{Entry, SourceText};
use self::options::OptionParser;
pub(super) use self::work::Work;
use super::print::note;
use super::sweep_args::FileGroup;
use crate::failure::refuse;
use crate::toml_file;

const MAX_FILE_SIZE: Size = Size::mib(16);

/// The options that a step may not have, as they hold for the whole job. So do the options for collecting.
const WHOLE_JOB_KEYS: [&str; 12] = [
    "priority",
    "max-running",
    "halt-after",
    "deadline",
    "grid",
    "site-only",
    "reuse",
    "owner",
    "follow-links",
    "dry-run",
    "open",
    "key",
];
const STEP_HINT: &str = "a step has name, after, temporary, and the keys of a job";

/// A job file that has been read and checked, or one of its steps together with what holds for all.
pub(super) struct JobFile {
    /// The start of an error message that is about no single option.
    location: String,
    options: Vec<FileOption>,
    work: Work,
}

/// An option from the file.
#[derive(Clone)]
struct FileOption {
    /// The option as a word of a command line, such as `--cpus=2`.
    word: OsString,
    /// The file and the line, as the start of an error message.
    location: String,
}

impl JobFile {
    /// Reads a job file, and gives it with its steps. If the command, like `troc submit`, does not collect results,
    /// the options for collecting are checked and left out.
    pub(super) fn read(path: &Path, command_collects: bool) -> Result<(Self, Vec<Self>)> {
        let Some(text) = toml_file::read(path, MAX_FILE_SIZE)? else {
            refuse!("there is no job file {}", path.display())
        };
        let document = toml_file::parse(path, &text)?;
        let source = SourceText { path, text: &text };
        windows_paths::warn_of_escapes(source, document.as_table());
        let mut parser = OptionParser::new();
        let option_names = parser.names();
        let known_keys: Vec<&str> = option_names.iter().map(String::as_str).chain(Work::KEYS).collect();
        let top_keys = [&known_keys[..], &["steps"]].concat();
        let mut file =
            Self { location: format!("{}: ", path.display()), options: Vec::new(), work: Work::default() };
        let entries = source.entries(document.as_table(), &top_keys, "`troc run --help` lists them")?;
        let steps = entries.iter().find(|entry| entry.key == "steps");
        for entry in entries.iter().filter(|entry| entry.key != "steps") {
            if steps.is_some() && Work::KEYS.contains(&entry.key) {
                refuse!(
                    "{}a job with steps has no `{}` of its own; put that under a line [[steps]]",
                    entry.location(),
                    entry.key
                );
            } else if !command_collects && options::is_for_collecting(entry.key) {
                parser.check_and_spell(entry)?;
                note!(
                    "{}this command does not collect, so give --{} to `troc results`",
                    entry.location(),
                    entry.key
                );
            } else {
                file.add(entry, &mut parser)?;
            }
        }
        let step_keys = [&known_keys[..], &["temporary"]].concat();
        let mut step_files = Vec::new();
        if let Some(steps) = steps {
            for table in steps.tables()? {
                step_files.push(file.read_step(
                    steps,
                    &source.entries(table, &step_keys, STEP_HINT)?,
                    &mut parser,
                )?);
            }
        }
        Ok((file, step_files))
    }

    fn add(&mut self, entry: &Entry, parser: &mut OptionParser) -> Result<()> {
        if Work::KEYS.contains(&entry.key) {
            return self.work.add(entry);
        }
        let (words, location) = (parser.check_and_spell(entry)?, entry.location());
        self.options.extend(words.into_iter().map(|word| FileOption { word, location: location.clone() }));
        Ok(())
    }

    /// Reads the entries of one table of the entry `steps`.
    fn read_step(&self, steps: &Entry, entries: &[Entry], parser: &mut OptionParser) -> Result<Self> {
        let location = entries.first().unwrap_or(steps).location();
        let mut file =
            Self { location: location.clone(), options: self.options.clone(), work: Work::default() };
        let mut step = Step::default();
        for entry in entries {
            match entry.key {
                "name" => step.name = entry.one_word()?,
                "after" => step.after = entry.words()?,
                "temporary" => step.temporaries = entry.texts()?,
                key if WHOLE_JOB_KEYS.contains(&key) || options::is_for_collecting(key) => {
                    refuse!(
                        "{}`{}` holds for the whole job, so it goes above the first [[steps]]",
                        entry.location(),
                        key.replace('-', "_")
                    )
                }
                _ => file.add(entry, parser)?,
            }
        }
        if step.name.is_empty() {
            refuse!("{location}this step has no name");
        }
        if !file.says_what_to_run() {
            refuse!("{location}this step has no command");
        }
        file.work.step = Some(step);
        Ok(file)
    }

    pub(super) fn groups(&self) -> &[FileGroup] {
        &self.work.groups
    }

    pub(super) fn says_what_to_run(&self) -> bool {
        !self.work.command.is_empty() || !self.work.tasks.is_empty()
    }

    /// The file's options, as words of a command line.
    pub(super) fn option_words(&self) -> impl Iterator<Item = &OsString> {
        self.options.iter().map(|option| &option.word)
    }

    /// Takes out what the file says to run.
    pub(super) fn take_work(&mut self) -> Work {
        std::mem::take(&mut self.work)
    }

    /// Puts the file's name before an error about the job. If the error starts with an option that the file
    /// sets, this adds the option's line too.
    pub(super) fn add_location(&self, error: &str) -> String {
        let first_word = error.split([' ', ':']).next();
        let is_subject = |option: &&FileOption| option.word.to_string_lossy().split('=').next() == first_word;
        match self.options.iter().rfind(is_subject) {
            Some(option) => format!("{}{error}", option.location),
            None => format!("{}{error}", self.location),
        }
    }
}
