//! Reading a sweep from the command line: `--range`, `--table`, and the `:::` groups after the command.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use troc_client::internal::printable;
use troc_model::internal::LongList;
use troc_model::internal::sheets::{
    Quotes, SheetError, SheetOptions, Warning, gaps_in_list, read_long_list, read_table,
};
use troc_model::units::Size;
use troc_model::{Group, MAX_SWEEP_FILE_BYTES, Range, Text};

use super::print::note;
use super::warnings;
use crate::failure::{refuse, refused};
use crate::placeholders::UsedNames;

/// A group of a job file.
pub(super) struct FileGroup {
    pub(super) values: FileValues,
    pub(super) is_paired: bool,
}

pub(super) enum FileValues {
    Known(Vec<Text>),
    /// The paths that globs have matched.
    Files(Vec<Text>),
    /// A list is read only once all options are known, since `--comment` applies to it.
    List {
        path: PathBuf,
        /// Where the job file names the list, as the start of an error message.
        location: String,
    },
}

enum SweepOption {
    Range(Range),
    Table(PathBuf),
}

/// The options that make a sweep, and those that say how its files are read.
pub(super) struct SweepOptions {
    /// Each `--range` and `--table`, in the order in which they were typed. That order numbers the
    /// placeholders, and a derived parser would lose it.
    groups: Vec<SweepOption>,
    sheets: SheetOptions,
}

impl clap::Args for SweepOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
        let range = option("range", "FIRST-LAST[:STEP]", "One task per number").allow_hyphen_values(true);
        let table = option("table", "FILE.csv", "One task per row, with {column} placeholders");
        let comment =
            option("comment", "MARK", "Skip the rows of tables and lists that start with this, like '#'");
        let quotes = option(
            "quotes",
            "csv|line",
            "Whether a table's quoted cell may span lines, or a quote that its line does not close is text",
        );
        command
            .arg(range.action(ArgAction::Append).value_parser(value_parser!(Range)))
            .arg(table.action(ArgAction::Append).value_parser(value_parser!(PathBuf)))
            .arg(comment)
            .arg(quotes.value_parser(parse_quotes))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SweepOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions = |name| matches.indices_of(name).into_iter().flatten();
        let ranges = matches.get_many("range").into_iter().flatten().copied().map(SweepOption::Range);
        let tables = matches.get_many("table").into_iter().flatten().cloned().map(SweepOption::Table);
        let mut options: Vec<_> =
            positions("range").zip(ranges).chain(positions("table").zip(tables)).collect();
        options.sort_by_key(|(position, _)| *position);
        let sheets = SheetOptions {
            comment: matches.get_one("comment").cloned(),
            quotes: matches.get_one("quotes").copied(),
        };
        Ok(Self { groups: options.into_iter().map(|(_, option)| option).collect(), sheets })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn parse_quotes(text: &str) -> Result<Quotes, &'static str> {
    match &*text.trim().to_lowercase() {
        "csv" => Ok(Quotes::Csv),
        "line" => Ok(Quotes::Line),
        _ => Err("expected csv or line"),
    }
}

impl SweepOptions {
    /// The tables of these options, and the lists and the matched files of a job file's groups.
    pub(super) fn source_files(&self, from_file: &[FileGroup]) -> Vec<Text> {
        let mut paths = Vec::new();
        for option in &self.groups {
            if let SweepOption::Table(path) = option {
                paths.push(path.as_path().into());
            }
        }
        for group in from_file {
            match &group.values {
                FileValues::Known(_) => {}
                FileValues::Files(files) => paths.extend_from_slice(files),
                FileValues::List { path, .. } => paths.push(path.as_path().into()),
            }
        }
        paths
    }

    /// Reads all of a job's groups: those of these options, of the job file, and after the command.
    /// `templates` are the job's words that may have placeholders for a table's columns, and `sweep_words` is
    /// the second part that [`split_command`] gives. The values of long lists are given apart from their groups.
    pub(super) fn into_groups(
        self,
        templates: &[&Text],
        from_file: Vec<FileGroup>,
        sweep_words: &[Text],
    ) -> Result<(Vec<Group>, Vec<LongList>)> {
        let used_names = UsedNames::of(templates);
        let mut groups = Vec::new();
        for option in self.groups {
            groups.push(match option {
                SweepOption::Range(range) => Group::Range(range),
                SweepOption::Table(path) => {
                    let is_used = |column: &[u8]| used_names.contains(column);
                    Group::Table(read_sheet(&path, |bytes| read_table(bytes, &self.sheets, &is_used))?)
                }
            });
        }
        warnings::warn_of_hidden_columns(&groups, &used_names);
        let mut lists = ListReader { options: &self.sheets, last_gaps: Vec::new(), long_lists: Vec::new() };
        for FileGroup { values, is_paired } in from_file {
            let values = match values {
                FileValues::Known(values) | FileValues::Files(values) => values,
                FileValues::List { path, location } => lists
                    .read(&path, is_paired, groups.len())
                    .map_err(|error| refused(format!("{location}bad value for `lines`: {error}")))?,
            };
            groups.push(if is_paired { Group::Paired(values) } else { Group::Values(values) });
        }
        add_groups_after_command(sweep_words, &mut lists, &mut groups)?;
        Ok((groups, lists.long_lists))
    }
}

/// Whether the word starts a group. Four colons take files of values, and `+` pairs with the previous group.
fn is_group_marker(word: &Text) -> bool {
    matches!(&word[..], b":::" | b":::+" | b"::::" | b"::::+")
}

/// Splits the words after the options into the command and the groups that follow it.
pub(super) fn split_command(words: &[Text]) -> (&[Text], &[Text]) {
    words.split_at(words.iter().position(is_group_marker).unwrap_or(words.len()))
}

fn add_groups_after_command(words: &[Text], lists: &mut ListReader, groups: &mut Vec<Group>) -> Result<()> {
    for group_words in words.chunk_by(|_, next| !is_group_marker(next)) {
        let [marker, arguments @ ..] = group_words else { continue };
        let is_paired = marker.ends_with(b"+");
        let make_group = if is_paired { Group::Paired } else { Group::Values };
        let takes_files = marker.starts_with(b"::::");
        if !takes_files {
            groups.push(make_group(arguments.to_vec()));
            continue;
        }
        if arguments.is_empty() {
            refuse!("`{marker}` needs a file after it, or `-` for stdin");
        }
        for file in arguments {
            groups.push(make_group(lists.read(file.as_path(), is_paired, groups.len())?));
        }
    }
    Ok(())
}

/// Reads a job's lists, in order.
struct ListReader<'a> {
    options: &'a SheetOptions,
    /// Where the last list skipped lines, as [`gaps_in_list`] gives it.
    last_gaps: Vec<(usize, u64)>,
    long_lists: Vec<LongList>,
}

impl ListReader<'_> {
    /// Reads a file that has one value on each line, for the group with this index. A long list is kept here, and its
    /// group gets no values.
    fn read(&mut self, path: &Path, is_paired: bool, group: usize) -> Result<Vec<Text>> {
        let name = sheet_name(path);
        let mut gaps = Vec::new();
        let values = read_sheet(path, |bytes| {
            gaps = gaps_in_list(bytes, self.options);
            read_long_list(bytes, self.options)
        })?;
        if values.is_empty() {
            refuse!("{name} has no values, so there is nothing to run");
        }
        let differing = gaps.iter().zip(&self.last_gaps).find(|(own, other)| own.0 != other.0);
        if is_paired && let Some(((_, line), (_, other_line))) = differing {
            note!(
                "warning: {name} skips what is above its line {line}, but the list that it is paired with skips \
                 what is above its line {other_line}, so their values may be out of step; `--table` keeps \
                 rows together"
            );
        }
        self.last_gaps = gaps;
        if values.len() < LongList::LEAST_VALUES {
            return Ok(values.iter().map(Text::from).collect());
        }
        self.long_lists.push(LongList::new(group, values));
        Ok(Vec::new())
    }
}

/// Reads a list or a table with `parse`, and prints the warnings about it.
fn read_sheet<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<(T, Vec<Warning>), SheetError>,
) -> Result<T> {
    let name = sheet_name(path);
    let (content, warnings) =
        parse(&read_sweep_file(path)?).map_err(|error| refused(format!("{name}: {}", printable(error))))?;
    for warning in warnings {
        note!("warning: {name}: {}", printable(warning));
    }
    Ok(content)
}

fn sheet_name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { printable(path.display()) }
}

/// Reads a whole file, or stdin if the path is `-`.
fn read_sweep_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        io::stdin().take(MAX_SWEEP_FILE_BYTES + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(MAX_SWEEP_FILE_BYTES + 1).read_to_end(&mut bytes))
    };
    if let Err(error) = read {
        refuse!("cannot read {}: {error}", path.display());
    }
    if bytes.len() as u64 > MAX_SWEEP_FILE_BYTES {
        refuse!("{} is over {}, the limit for a sweep", path.display(), Size(MAX_SWEEP_FILE_BYTES));
    }
    Ok(bytes)
}
