//! `--file JOB.toml`. Its keys are the command line's options, and a few that stand for the command and its sweep.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgAction, Args, Command};
use toml_edit::{Document, Item, TableLike, Value};
use troc_model::units::Size;
use troc_model::{Group, ListedTask, Text};

use super::collect::CollectArgs;
use super::job_args::{self, JobArgs};
use super::print::note;
use crate::failure::{refuse, refused};
use crate::toml_file;

const MAX_FILE: Size = Size::mib(16);
const MAX_MATCHES: usize = 1_000_000;
/// Each makes one group of a sweep.
const SOURCES: [&str; 3] = ["values", "lines", "files"];
const TASK_KEYS: [&str; 6] = ["command", "shell", "input", "output", "env", "time"];

pub(super) struct JobFile {
    path: PathBuf,
    /// Each as a word of a command line, with the start of an error about it.
    options: Vec<(OsString, String)>,
    pub(super) work: Work,
}

#[derive(Default)]
pub(super) struct Work {
    pub(super) command: Vec<Text>,
    pub(super) is_script: bool,
    pub(super) groups: Vec<Group>,
    pub(super) tasks: Vec<ListedTask>,
}

impl JobFile {
    /// Unless the command `collects`, the options of collecting are checked and left out.
    pub(super) fn read(path: &Path, collects: bool) -> Result<Self> {
        let Some(text) = toml_file::read(path, MAX_FILE)? else {
            refuse!("there is no job file {}", path.display())
        };
        let document = Document::parse(&*text).map_err(|error| toml_file::malformed(path, error))?;
        let source = Source { path, text: &text };
        let for_job = JobArgs::augment_args(Command::new("troc"));
        let mut parser = CollectArgs::augment_args(for_job.clone());
        let longs = |command: &Command| -> Vec<String> {
            command
                .get_arguments()
                .filter_map(|arg| arg.get_long())
                .filter(|long| *long != "file")
                .map(Into::into)
                .collect()
        };
        let (options, kept) = (longs(&parser), longs(if collects { &parser } else { &for_job }));
        let known = options.iter().map(String::as_str).chain(["command", "sweep", "tasks"]).chain(SOURCES);
        let mut file = Self { path: path.into(), options: Vec::new(), work: Work::default() };
        for entry in
            source.entries(document.as_table(), &Vec::from_iter(known), "`troc run --help` lists them")?
        {
            match entry.key {
                "command" => (file.work.command, file.work.is_script) = entry.command()?,
                "sweep" => file.work.groups.extend(entry.tables(|table| entry.group(table))?),
                "tasks" => file.work.tasks = entry.tables(|table| entry.task(table))?,
                key if SOURCES.contains(&key) => file.work.groups.push(Group::Values(entry.values()?)),
                key => {
                    let (words, place) = (entry.option(&mut parser)?, entry.place());
                    if kept.iter().any(|long| long == key) {
                        file.options.extend(words.into_iter().map(|word| (word, place.clone())));
                    } else {
                        note!("{place}this command does not collect, so give --{key} to `troc results`");
                    }
                }
            }
        }
        Ok(file)
    }

    pub(super) fn options(&self) -> impl Iterator<Item = &OsString> {
        self.options.iter().map(|(word, _)| word)
    }

    /// Gives what starts an error with the file, and with the line if it is about an option.
    pub(super) fn blame(&self) -> impl Fn(String) -> String + use<> {
        let flag = |word: &OsString| word.to_string_lossy().split('=').take(1).collect::<String>();
        let places: Vec<_> = self.options.iter().map(|(word, place)| (flag(word), place.clone())).collect();
        let path = self.path.display().to_string();
        move |error| match places.iter().find(|(flag, _)| error.split([' ', ':']).next() == Some(flag)) {
            Some((_, place)) => format!("{place}{error}"),
            None => format!("{path}: {error}"),
        }
    }
}

struct Source<'a> {
    path: &'a Path,
    text: &'a str,
}

impl<'a> Source<'a> {
    /// Letter case, `_` for `-`, and a plural or singular are forgiven.
    fn entries(&'a self, table: &'a dyn TableLike, known: &[&'a str], hint: &str) -> Result<Vec<Entry<'a>>> {
        let mut entries = Vec::<Entry>::new();
        for (typed, item) in table.iter() {
            let span = table.key(typed).and_then(toml_edit::Key::span).or(item.span());
            let place = || toml_file::place(self.path, self.text, span.clone());
            let plain = typed.to_lowercase().replace('_', "-");
            let spellings = [plain.clone(), format!("{plain}s"), plain.trim_end_matches('s').into()];
            let found = spellings.iter().find_map(|spelling| known.iter().find(|key| *key == spelling));
            // `file` is an option too, and might mean that.
            let Some(&key) = found.filter(|_| plain != "file") else {
                let meant = toml_file::nearest(&plain, known)
                    .map(|key| format!("did you mean `{}`?", key.replace('-', "_")));
                refuse!("{}unknown key `{typed}`; {}", place(), meant.unwrap_or(hint.into()));
            };
            if entries.iter().any(|entry| entry.key == key) {
                refuse!("{}`{typed}` is given twice", place());
            }
            entries.push(Entry { source: self, key, typed, item, span });
        }
        Ok(entries)
    }
}

struct Entry<'a> {
    source: &'a Source<'a>,
    key: &'a str,
    typed: &'a str,
    item: &'a Item,
    span: Option<Range<usize>>,
}

impl<'a> Entry<'a> {
    fn place(&self) -> String {
        toml_file::place(self.source.path, self.source.text, self.span.clone())
    }

    fn wrong(&self, problem: impl std::fmt::Display) -> anyhow::Error {
        refused(format!("{}bad value for `{}`: {problem:#}", self.place(), self.typed))
    }

    /// A number or a date stays as it was typed, so `1.10` is not `1.1`.
    fn word(&self, value: &Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text.value().clone()),
            Value::Array(_) | Value::InlineTable(_) => {
                Err(self.wrong("expected text or a number, or a list of those"))
            }
            Value::Integer(number) => Ok(number.value().to_string()),
            other => Ok(self.source.text[other.span().unwrap_or_default()].into()),
        }
    }

    fn words(&self) -> Result<Vec<String>> {
        let variable = |(name, item): (&str, &Item)| {
            Ok(format!("{name}={}", self.word(item.as_value().ok_or_else(|| self.wrong("expected text"))?)?))
        };
        match (self.item.as_value(), self.item.as_table_like()) {
            (_, Some(variables)) if ["env", "label"].contains(&self.key) => {
                variables.iter().map(variable).collect()
            }
            (Some(Value::Array(values)), _) => values.iter().map(|value| self.word(value)).collect(),
            (Some(value), _) => Ok(vec![self.word(value)?]),
            (None, _) => Err(self.wrong(format!("expected `{} = ...`, not a section", self.typed))),
        }
    }

    fn texts(&self) -> Result<Vec<Text>> {
        Ok(self.words()?.into_iter().map(Text::from).collect())
    }

    fn one(&self) -> Result<String> {
        <[String; 1]>::try_from(self.words()?)
            .map(|[word]| word)
            .map_err(|_| self.wrong("expected one value"))
    }

    fn is_on(&self) -> Result<bool> {
        self.one()?.to_lowercase().parse().map_err(|_| self.wrong("expected true or false"))
    }

    /// One string is a script.
    fn command(&self) -> Result<(Vec<Text>, bool)> {
        Ok((self.texts()?, !self.item.is_array()))
    }

    fn option(&self, parser: &mut Command) -> Result<Vec<OsString>> {
        let arg = parser.get_arguments().find(|arg| arg.get_long() == Some(self.key));
        let values = match arg.map(clap::Arg::get_action) {
            Some(ArgAction::SetTrue) => {
                return Ok(self.is_on()?.then(|| format!("--{}", self.key).into()).into_iter().collect());
            }
            Some(ArgAction::Append) => self.words()?,
            _ => vec![self.one()?],
        };
        let words: Vec<OsString> =
            values.iter().map(|value| format!("--{}={value}", self.key).into()).collect();
        match parser.try_get_matches_from_mut(["troc".into()].iter().chain(&words)) {
            Err(error) if matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue) => {
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                Err(self.wrong(cause.unwrap_or_else(|| "that option does not take it".into())))
            }
            _ => Ok(words),
        }
    }

    fn tables<T>(&self, read: impl Fn(&'a dyn TableLike) -> Result<T>) -> Result<Vec<T>> {
        let wrong = || self.wrong(format!("start each with a line [[{}]]", self.key));
        match self.item {
            Item::ArrayOfTables(tables) => tables.iter().map(|table| read(table)).collect(),
            Item::Value(Value::Array(values)) => {
                values.iter().map(|value| read(value.as_inline_table().ok_or_else(wrong)?)).collect()
            }
            other => Ok(vec![read(other.as_table_like().ok_or_else(wrong)?)?]),
        }
    }

    fn values(&self) -> Result<Vec<Text>> {
        let values = match self.key {
            "values" => self.texts()?,
            "lines" => job_args::lines(&self.one()?.into()).map_err(|error| self.wrong(error))?,
            _ => self
                .words()?
                .iter()
                .map(|pattern| self.matches(pattern))
                .collect::<Result<Vec<_>>>()?
                .concat(),
        };
        if values.is_empty() {
            Err(self.wrong("it has no values, so there is nothing to run"))
        } else {
            Ok(values)
        }
    }

    /// As a shell would find them.
    fn matches(&self, pattern: &str) -> Result<Vec<Text>> {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found =
            glob::glob_with(pattern, options).map_err(|error| self.wrong(error))?.take(MAX_MATCHES + 1);
        let paths = found.collect::<Result<Vec<_>, _>>().map_err(|error| self.wrong(error))?;
        match paths.len() {
            0 => Err(self.wrong(format!("nothing in the current folder matches {pattern}"))),
            1..=MAX_MATCHES => Ok(paths.iter().map(|path| path.as_path().into()).collect()),
            _ => Err(self.wrong(format!("more than {MAX_MATCHES} files match {pattern}"))),
        }
    }

    fn group(&self, table: &'a dyn TableLike) -> Result<Group> {
        const HINT: &str = "a [[sweep]] has one of values, lines and files, and may have paired";
        let entries = self.source.entries(table, &[&SOURCES[..], &["paired"]].concat(), HINT)?;
        let (paired, sources): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.key == "paired");
        let [source] = sources[..] else { return Err(entries.last().unwrap_or(self).wrong(HINT)) };
        let is_paired = paired.first().map_or(Ok(false), |entry| entry.is_on())?;
        Ok(if is_paired { Group::Paired } else { Group::Values }(source.values()?))
    }

    fn task(&self, table: &'a dyn TableLike) -> Result<ListedTask> {
        const HINT: &str =
            "a task has command, shell, input, output, env and time, and the job's keys go above the first";
        let (entries, mut task) = (self.source.entries(table, &TASK_KEYS, HINT)?, ListedTask::default());
        for entry in &entries {
            match entry.key {
                "command" => {
                    let (command, is_script) = entry.command()?;
                    (task.command, task.shell) = (command, task.shell || is_script);
                }
                "shell" => task.shell |= entry.is_on()?,
                "input" => task.inputs = entry.texts()?,
                "output" => task.outputs = entry.texts()?,
                "time" => task.time = Some(entry.one()?.parse().map_err(|error| entry.wrong(error))?),
                _ => {
                    let variables = entry.texts()?.into_iter().map(job_args::variable);
                    task.env = variables.collect::<Result<_>>().map_err(|error| entry.wrong(error))?;
                }
            }
        }
        if task.command.is_empty() {
            refuse!("{}this task has no command", entries.first().unwrap_or(self).place());
        }
        Ok(task)
    }
}
