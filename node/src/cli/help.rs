//! Help for the command line: the examples in each `--help`, shell completions, and man pages.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Succeeded};

const EXIT_STATUSES: &str = "\
Exit status: 0 success; 1 a task or an operation failed; 2 wrong usage or input;
3 the node cannot be reached or started; 130 interrupted.";

const SWEEPS: &str = "\
Sweeps, after the command:
  ::: a b c     one task per value; several groups give their cross product
  :::+ x y z    paired with the group before
  :::: FILE     one task per non-empty line; `-` is stdin

Placeholders, in the command, in -i, -w and -o:
  {} the value    {1} {2} of one group    {column} of --table
  {.} without its extension    {/} its file name    {//} its folder
  {/.} its name without extension    {#} the task's number    {cpus} its slots";

/// The options of a whole job, which `troc add` refuses.
const NOT_FOR_BATCHES: [&str; 9] =
    ["name", "priority", "max-running", "halt-after", "deadline", "grid", "after", "owner", "open"];

const EXAMPLES_PER_COMMAND: usize = 3;

/// A command's help shows the first of these examples that use the command.
const EXAMPLES: &[&str] = &[
    "run -i {} -o {}.gz -- gzip -k {} ::: logs/*.log",
    "run --table cases.csv --results out --software active -i sim.py -- python sim.py {seed}",
    "run --file job.toml --skip-existing",
    "submit --name night --range 1-1000 -i sim -- ./sim --seed {}",
    "jobs",
    "jobs rm night",
    "add search --key round-2 -i model.py -- python model.py {} ::: 0.1 0.2",
    "close search",
    "status last",
    "tasks last --failed",
    "wait night && echo done",
    "results night --results out",
    "logs last 3",
    "logs night --follow",
    "cancel last",
    "cancel night 17 20-29",
    "retry night",
    "retry night 17 --memory 8GiB",
    "update night --time 1h..8h --max-running 50",
    "hold night",
    "release night",
    "debug last 17",
    "debug last 17 -- ls -l",
    "explain last 3",
    "grid create lab",
    "grid invite --expires 2h > token",
    "grid invite --uses 1",
    "grid invite --new-site --address grid.example.org",
    "grid invitations --all",
    "grid revoke @token",
    "grid remove old-server",
    "grid join @token",
    "grid leave lab",
    "grid list",
    "grid ban lost-laptop",
    "grid unban lost-laptop",
    "node --detach --join @token --slots 8",
    "node --detach --profile laptop",
    "node status",
    "node status --node lab-07",
    "node drain",
    "node drain --finish --node lab-07",
    "node resume",
    "node stop",
    "node new-identity",
    "peers --json",
    "peers --all",
    "guests",
    "guests stop 17",
    "tree",
    "ledger",
    "usage --since 30d --by user",
    "usage --since last-month --until this-month --by job --csv",
    "du",
    "du night",
    "transfers --since 7d",
    "pool status",
    "data put genome.fa > digest",
    "data get $DIGEST -o genome.fa",
    "data find $DIGEST",
    "data push $DIGEST",
    "data rm $DIGEST",
    "data export $DIGEST --torrent genome.torrent",
    "cache ls",
    "cache verify",
    "cache prune",
    "cache clear",
    "config set transfer.max_upload_rate 10MiB",
    "config show",
    "config set --site quotas.each_user.slots 32",
    "config unset --site transfer.prefer",
    "config check room.toml",
    "doctor",
    "dashboard",
    "dashboard --admin",
    "completions bash > ~/.local/share/bash-completion/completions/troc",
    "man ~/.local/share/man/man1",
];

const FIRST_STEPS: &str = "\
Examples:
  troc run -i {} -o {}.gz -- gzip -k {} ::: logs/*.log    # here, or on the grid
  troc run --software active -i fit.py -- python fit.py   # with your venv or conda environment
  troc grid create lab && troc node --detach              # on the first machine
  troc grid invite                                        # prints a token
  troc node --detach --join TOKEN                         # on every other one";

/// The parser of the command line, with all of its help.
pub(super) fn command() -> Command {
    let command = Cli::command().after_help(format!("{FIRST_STEPS}\n\n{EXIT_STATUSES}"));
    let hide = |option: Arg| {
        if option.get_long().is_some_and(|name| NOT_FOR_BATCHES.contains(&name)) {
            option.hide(true)
        } else {
            option
        }
    };
    command
        .mut_subcommands(|command| if command.get_name() == "add" { command.mut_args(hide) } else { command })
        .mut_subcommands(|command| with_examples(command, ""))
}

/// Adds examples to a command and its subcommands. `parents` has the commands above it,
/// each followed by a space.
fn with_examples(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path));
    let lines: String = own.take(EXAMPLES_PER_COMMAND).map(|example| format!("\n  troc {example}")).collect();
    let sweeps =
        if matches!(&*path, "run " | "submit " | "add ") { format!("{SWEEPS}\n\n") } else { String::new() };
    command
        .after_help(format!("{sweeps}Examples:{lines}"))
        .mut_subcommands(|command| with_examples(command, &path))
}

pub(super) fn completions(shell: Shell) -> Result<Succeeded> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "troc", &mut script);
    io::stdout().write_all(&script)?;
    Ok(true)
}

pub(super) fn man(folder: &Path) -> Result<Succeeded> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_has_examples(command: &Command, path: &str) {
        let help = command.get_after_help().unwrap().to_string();
        assert!(help.contains(&format!("\n  {path}")), "`{path} --help` has no example");
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            assert_has_examples(inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example() {
        assert_has_examples(&command(), "troc");
    }

    #[test]
    fn every_example_is_a_valid_command_line() {
        for example in EXAMPLES {
            let words = shlex::split(&format!("troc {example}").replace("$DIGEST", &"0".repeat(64))).unwrap();
            let words = words.iter().take_while(|word| !matches!(word.as_str(), ">" | "&&"));
            command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
