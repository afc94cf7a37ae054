//! Reading a sweep from the command line: `--range`, `--table`, and the `:::` groups after the command.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use troc_model::units::Size;
use troc_model::{Group, MAX_SWEEP_FILE_BYTES, Range, Text, parse_list, parse_table};

use super::warnings;
use crate::failure::{refuse, refused};

enum SweepOption {
    Range(Range),
    Table(PathBuf),
}

/// Each `--range` and `--table`, in the order in which they were typed. That order numbers the placeholders,
/// and a derived parser would lose it.
pub(super) struct SweepOptions(Vec<SweepOption>);

impl clap::Args for SweepOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name, value, help| {
            Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append)
        };
        let range = option("range", "FIRST-LAST[:STEP]", "One task per number").allow_hyphen_values(true);
        let table = option("table", "FILE.csv", "One task per row, with {column} placeholders");
        command.arg(range.value_parser(value_parser!(Range))).arg(table.value_parser(value_parser!(PathBuf)))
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
        Ok(Self(options.into_iter().map(|(_, option)| option).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl SweepOptions {
    /// Reads the tables. `templates` are the job's words that may have placeholders for a table's columns.
    pub(super) fn into_groups(self, templates: &[&Text]) -> Result<Vec<Group>> {
        let is_used = |column: &[u8]| templates.iter().any(|template| has_placeholder(template, column));
        let mut groups = Vec::new();
        for option in self.0 {
            match option {
                SweepOption::Range(range) => groups.push(Group::Range(range)),
                SweepOption::Table(path) => {
                    let table = parse_table(&read_sweep_file(&path)?, is_used)
                        .map_err(|error| refused(format!("{}: {error}", path.display())))?;
                    warnings::warn_of_empty_cells(&path, &table, is_used);
                    groups.push(Group::Table(table));
                }
            }
        }
        Ok(groups)
    }
}

/// Whether the template has `{column}`, or a form of it such as `{column.}` or `{column/}`.
fn has_placeholder(template: &[u8], column: &[u8]) -> bool {
    let after_braces = template.split(|&byte| byte == b'{').skip(1);
    after_braces.filter_map(|text| text.split_at_checked(column.len())).any(|(name, rest)| {
        name.eq_ignore_ascii_case(column) && matches!(rest.first(), Some(b'}' | b'.' | b'/'))
    })
}

/// Whether the word starts a group. Four colons take files of values, and `+` pairs with the previous group.
fn is_group_marker(word: &Text) -> bool {
    matches!(&word[..], b":::" | b":::+" | b"::::" | b"::::+")
}

/// Splits the words after the options into the command and the groups that follow it.
pub(super) fn split_command(words: &[Text]) -> (&[Text], &[Text]) {
    words.split_at(words.iter().position(is_group_marker).unwrap_or(words.len()))
}

/// Reads the groups from the second part that [`split_command`] gives.
pub(super) fn groups_after_command(words: &[Text]) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for group_words in words.chunk_by(|_, next| !is_group_marker(next)) {
        let [marker, arguments @ ..] = group_words else { continue };
        let make_group = if marker.ends_with(b"+") { Group::Paired } else { Group::Values };
        let takes_files = marker.starts_with(b"::::");
        if !takes_files {
            groups.push(make_group(arguments.to_vec()));
            continue;
        }
        if arguments.is_empty() {
            refuse!("`{marker}` needs a file after it, or `-` for stdin");
        }
        for file in arguments {
            groups.push(make_group(read_values(file)?));
        }
    }
    Ok(groups)
}

/// Reads a file that has one value on each line.
pub(super) fn read_values(file: &Text) -> Result<Vec<Text>> {
    let values = parse_list(&read_sweep_file(file.as_path())?);
    warnings::warn_of_padded_values(file, &values);
    Ok(values)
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
