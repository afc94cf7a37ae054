//! `--file JOB.toml`. Most of a job file's keys are options of the command line. The others give the
//! command, its sweep, or a list of tasks.

mod entry;
mod options;
mod windows_paths;
mod work;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_model::units::Size;

use self::entry::SourceText;
use self::options::OptionParser;
pub(super) use self::work::Work;
use super::print::note;
use crate::failure::refuse;
use crate::toml_file;

const MAX_FILE_SIZE: Size = Size::mib(16);

/// A job file that has been read and checked.
pub(super) struct JobFile {
    path: PathBuf,
    options: Vec<FileOption>,
    work: Work,
}

/// An option from the file.
struct FileOption {
    /// The option as a word of a command line, such as `--cpus=2`.
    word: OsString,
    /// The file and the line, as the start of an error message.
    location: String,
}

impl JobFile {
    /// Reads a job file. If the command does not collect results, as `troc submit` does not, then the options
    /// for collecting are checked and left out.
    pub(super) fn read(path: &Path, command_collects: bool) -> Result<Self> {
        let Some(text) = toml_file::read(path, MAX_FILE_SIZE)? else {
            refuse!("there is no job file {}", path.display())
        };
        let document = toml_file::parse(path, &text)?;
        let source = SourceText { path, text: &text };
        windows_paths::warn_of_escapes(source, document.as_table());
        let mut parser = OptionParser::new();
        let option_names = parser.names();
        let known_keys: Vec<&str> = option_names.iter().map(String::as_str).chain(Work::KEYS).collect();
        let mut file = Self { path: path.into(), options: Vec::new(), work: Work::default() };
        for entry in source.entries(document.as_table(), &known_keys, "`troc run --help` lists them")? {
            if Work::KEYS.contains(&entry.key) {
                file.work.add(&entry)?;
                continue;
            }
            let words = parser.check_and_spell(&entry)?;
            let location = entry.location();
            if command_collects || !options::is_for_collecting(entry.key) {
                file.options
                    .extend(words.into_iter().map(|word| FileOption { word, location: location.clone() }));
            } else {
                note!("{location}this command does not collect, so give --{} to `troc results`", entry.key);
            }
        }
        Ok(file)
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
        match self.options.iter().find(is_subject) {
            Some(option) => format!("{}{error}", option.location),
            None => format!("{}: {error}", self.path.display()),
        }
    }
}
