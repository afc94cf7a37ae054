//! From a command line to a job's description.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use troc_model::units::{Size, Span};
use troc_model::{Group, JobSpec, ListedTask, MAX_SWEEP_FILE_BYTES, Range, Text, parse_list, parse_table};

use super::job_file::{JobFile, Work};
use super::{Context, grid, precheck};
use crate::failure::{refuse, refused};

#[derive(clap::Args)]
pub(super) struct JobArgs {
    /// Read the job from a file, whose keys are these options; those typed here override them
    #[arg(long, value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,
    #[arg(skip)]
    pub(super) described: Option<JobFile>,
    /// A file, folder or ftp(s)/http(s) address to ship, read-only
    #[arg(short, long, value_name = "PATH|URL")]
    input: Vec<OsString>,
    /// A file, folder or glob to bring back
    #[arg(short, long, value_name = "PATH")]
    output: Vec<OsString>,
    /// A path that the nodes have already; only those that expose it are used
    #[arg(long = "use", value_name = "PATH")]
    uses: Vec<PathBuf>,
    #[command(flatten)]
    leading: LeadingGroups,
    /// Run the command as an `sh` script; values still arrive as text
    #[arg(long)]
    shell: bool,
    /// Leave all braces as typed
    #[arg(long)]
    no_placeholders: bool,
    /// Give tasks a variable, by default with its value here
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// How often to rerun a task after its own failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// How many slots a task takes
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// How much memory a task needs, and is held to
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// How much disk a task needs, and is held to
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// How long a task may run
    #[arg(long, value_name = "DURATION")]
    time: Option<Span>,
    /// Tasks need the network, and run only where an administrator allows that
    #[arg(long)]
    network: bool,
    /// Among this site's jobs, a higher one is served first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run at most so many tasks at once
    #[arg(long, value_name = "N")]
    max_running: Option<u64>,
    /// Cancel the job after so many tasks have failed
    #[arg(long, value_name = "N")]
    halt_after: Option<u64>,
    /// Accept a result once so many different sites have got the same stdout and outputs
    #[arg(long, value_name = "N")]
    verify: Option<u32>,
    /// Use only nodes where this holds, like 'node.arch = x86_64'; it is soft if it ends in 'weight N'
    #[arg(long, value_name = "RULE")]
    require: Vec<String>,
    /// Use no node where this holds, like 'context.battery < 40 ~ 10 weight 2'
    #[arg(long, value_name = "RULE")]
    avoid: Vec<String>,
    /// A property of the job, which rules see as job.KEY
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// The file or folder in which a task keeps its state, and which goes with it to the next node
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<OsString>,
    /// Also save the checkpoint this often, for nodes that leave without warning
    #[arg(long, value_name = "DURATION")]
    checkpoint_every: Option<Span>,
    /// Take only as many nodes, the best first, as it needs to end within this time
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Keep tasks on this site and this grid [default: every private grid that the node is in]
    #[arg(long, value_name = "NAME", conflicts_with = "site_only")]
    grid: Option<String>,
    /// Keep tasks on this site's nodes
    #[arg(long)]
    site_only: bool,
    /// A name by which other commands can refer to the job
    #[arg(long)]
    name: Option<String>,
    /// Hand the job to this always-on node of the site, by its name or id
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) owner: Option<String>,
    /// Print each task's command and each file's transfer plan, and submit nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// The program and its arguments, then any sweeps
    #[arg(required_unless_present = "file", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

enum Leading {
    Range(Range),
    Table(PathBuf),
}

/// Each `--range` and `--table`, in the order typed.
struct LeadingGroups(Vec<Leading>);

impl clap::Args for LeadingGroups {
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

impl clap::FromArgMatches for LeadingGroups {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let ranges = matches.get_many("range").into_iter().flatten().copied().map(Leading::Range);
        let tables = matches.get_many("table").into_iter().flatten().cloned().map(Leading::Table);
        let mut groups: Vec<_> = places("range").zip(ranges).chain(places("table").zip(tables)).collect();
        groups.sort_by_key(|(place, _)| *place);
        Ok(Self(groups.into_iter().map(|(_, group)| group).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|groups| *self = groups)
    }
}

impl JobArgs {
    /// Reads the files that the sweep names.
    pub(super) fn into_spec(self, context: &Context) -> Result<JobSpec> {
        let texts = |words: Vec<OsString>| words.into_iter().map(Text::from).collect::<Vec<_>>();
        let (words, inputs, outputs) = (texts(self.command), texts(self.input), texts(self.output));
        let is_marker = |word: &Text| matches!(&word[..], b":::" | b":::+" | b"::::" | b"::::+");
        let (command, sweeps) = words.split_at(words.iter().position(is_marker).unwrap_or(words.len()));
        let Work { command: described, is_script, groups, tasks } =
            self.described.map(|file| file.work).unwrap_or_default();
        let has_own = !described.is_empty() || !tasks.is_empty();
        if has_own && !command.is_empty() {
            refuse!("the job file says what to run, so give no command here");
        }
        let command = [command, &described].concat();

        let mentioned = |column: &[u8]| {
            let braces = command
                .iter()
                .chain(&inputs)
                .chain(&outputs)
                .flat_map(|text| text.split(|&b| b == b'{').skip(1));
            let mut rests = braces.filter_map(|text| text.split_at_checked(column.len()));
            rests.any(|(name, rest)| {
                name.eq_ignore_ascii_case(column) && matches!(rest.first(), Some(b'}' | b'.' | b'/'))
            })
        };
        let mut sweep = Vec::new();
        for group in self.leading.0 {
            sweep.push(match group {
                Leading::Range(range) => Group::Range(range),
                Leading::Table(path) => {
                    let table = parse_table(&read(&path)?, mentioned)
                        .map_err(|error| refused(format!("{}: {error}", path.display())))?;
                    precheck::warn_of_empty_cells(&path, &table, mentioned);
                    Group::Table(table)
                }
            });
        }
        sweep.extend(groups);
        for words in sweeps.chunk_by(|_, next| !is_marker(next)) {
            let (marker, values) = (&words[0], &words[1..]);
            let group = if marker.ends_with(b"+") { Group::Paired } else { Group::Values };
            if !marker.starts_with(b"::::") {
                sweep.push(group(values.to_vec()));
                continue;
            }
            if values.is_empty() {
                refuse!("`{marker}` needs a file after it, or `-` for stdin");
            }
            for file in values {
                sweep.push(group(lines(file)?));
            }
        }
        let absolute = |path: &PathBuf| match std::path::absolute(path) {
            Ok(absolute) => Ok(Text::from(absolute.as_path())),
            Err(error) => refuse!("--use {}: {error}", path.display()),
        };
        Ok(JobSpec {
            uses: self.uses.iter().map(absolute).collect::<Result<_>>()?,
            network: self.network,
            time: self.time,
            name: self.name,
            command,
            shell: self.shell || is_script,
            no_placeholders: self.no_placeholders,
            sweep,
            tasks: tasks
                .into_iter()
                .map(|task| ListedTask { shell: task.shell || self.shell, ..task })
                .collect(),
            skip: Vec::new(),
            inputs,
            outputs,
            env: texts(self.env).into_iter().map(variable).collect::<Result<_>>()?,
            retries: self.retries,
            site_only: self.site_only,
            grid: self.grid.map(|name| grid::id(context, &name)).transpose()?,
            cpus: self.cpus,
            memory: self.memory,
            disk: self.disk,
            priority: self.priority,
            max_running: self.max_running,
            halt_after: self.halt_after,
            verify: self.verify,
            require: self.require,
            avoid: self.avoid,
            labels: self.label.into_iter().collect(),
            checkpoint: self.checkpoint.map(Text::from),
            checkpoint_every: self.checkpoint_every,
            deadline: self.deadline,
        })
    }
}

pub(super) fn lines(file: &Text) -> Result<Vec<Text>> {
    let values = parse_list(&read(file.as_path())?);
    precheck::warn_of_padded_values(file, &values);
    Ok(values)
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, like project=genome")?;
    Ok((key.trim().to_lowercase(), value.trim().into()))
}

pub(super) fn variable(text: Text) -> Result<(Text, Text)> {
    if let Some(at) = text.iter().position(|&byte| byte == b'=') {
        return Ok((text[..at].into(), text[at + 1..].into()));
    }
    match std::env::var_os(text.as_os_str()) {
        Some(value) => Ok((text, value.into())),
        None => {
            refuse!("--env {text}: that variable is not set here; give it a value with --env {text}=VALUE")
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), MAX_SWEEP_FILE_BYTES);
    let read = match path == Path::new("-") {
        true => io::stdin().take(limit + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)),
    };
    match read {
        Err(error) => refuse!("cannot read {}: {error}", path.display()),
        Ok(length) if length as u64 > limit => {
            refuse!("{} is over {}, the limit for a sweep", path.display(), Size(limit))
        }
        Ok(_) => Ok(bytes),
    }
}
