//! Turning a job file's entries into options of the command line.

use std::ffi::OsString;
use std::sync::LazyLock;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Args, Command};

use super::entry::Entry;
use crate::cli::collect::CollectArgs;
use crate::cli::job_args::JobArgs;

/// The options of `troc run`, which checks a file's values just as it checks typed ones.
pub(super) struct OptionParser(Command);

impl OptionParser {
    pub(super) fn new() -> Self {
        Self(CollectArgs::augment_args(JobArgs::augment_args(Command::new("troc"))))
    }

    /// The long names of the options that a job file may set.
    pub(super) fn names(&self) -> Vec<String> {
        self.0
            .get_arguments()
            .filter_map(Arg::get_long)
            .filter(|name| *name != "file")
            .map(Into::into)
            .collect()
    }

    /// Checks an entry whose key is an option's name, and gives the words that a user would type for it.
    pub(super) fn check_and_spell(&mut self, entry: &Entry) -> Result<Vec<OsString>> {
        let name = entry.key;
        let values = match find_option(&self.0, name).map(Arg::get_action) {
            Some(ArgAction::SetTrue) => {
                return Ok(if entry.boolean()? { vec![format!("--{name}").into()] } else { Vec::new() });
            }
            Some(ArgAction::Append) => entry.words()?,
            _ => vec![entry.one_word()?],
        };
        let words: Vec<OsString> = values.iter().map(|value| format!("--{name}={value}").into()).collect();
        // Only errors about the value count, because one option alone is not a whole command line.
        match self.0.try_get_matches_from_mut(["troc".into()].iter().chain(&words)) {
            Err(error) if matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue) => {
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                Err(entry.bad_value(cause.unwrap_or_else(|| "that option does not take it".into())))
            }
            _ => Ok(words),
        }
    }
}

/// Whether the option is about collecting results, and not about the job.
pub(super) fn is_for_collecting(name: &str) -> bool {
    static OPTIONS: LazyLock<Command> = LazyLock::new(|| CollectArgs::augment_args(Command::new("troc")));
    find_option(&OPTIONS, name).is_some()
}

fn find_option<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| option.get_long() == Some(name))
}
