//! Puts the end of a task in words.

use std::fmt::Display;
use std::io;

use troc_model::units::{Size, Span};
use troc_model::{Outcome, Text};

use crate::orders::{End, Excess, Limits};

pub(crate) fn explain(end: End, program: &Text, limits: &Limits) -> Outcome {
    const REMEDY: &str = "ship it with `-i`, or list its folder in this node's sandbox.expose";
    let reason = match end {
        End::Exited(code) => return Outcome::Exited(code),
        End::Signaled(signal) => return Outcome::Signaled(signal),
        End::Over(excess) => return Outcome::Failed(over(excess, limits)),
        End::Unheard(cause) => return Outcome::Failed(format!("cannot store what it printed: {cause}")),
        End::NotStarted(reason) => reason,
        End::NotExecuted(libc::ENOENT) if program.contains(&b'/') => {
            format!("it, or the interpreter that it names, does not exist for the task; {REMEDY}")
        }
        End::NotExecuted(libc::ENOENT) => format!("no such program is in the task's PATH; {REMEDY}"),
        End::NotExecuted(libc::EACCES) => "it is not an executable file".into(),
        End::NotExecuted(errno) => io::Error::from_raw_os_error(errno).to_string(),
    };
    unable(program, reason)
}

pub(crate) fn unable(program: &Text, reason: impl Display) -> Outcome {
    Outcome::Unable(format!("cannot run `{program}`: {reason}"))
}

fn over(excess: Excess, limits: &Limits) -> String {
    let size = |bytes: Option<u64>| Size(bytes.unwrap_or_default());
    match excess {
        Excess::Memory => format!("it used more than its {} of memory; raise --memory", size(limits.memory)),
        Excess::Disk => format!("it used more than its {} of disk; raise --disk", size(limits.disk)),
        Excess::Time => {
            format!("it ran for longer than its {}; raise --time", Span(limits.time.unwrap_or_default()))
        }
        Excess::Processes => format!(
            "it had more than {} processes and threads; raise the node's sandbox.max_processes",
            limits.processes
        ),
        Excess::Output => format!(
            "it printed more than {}, and its output is cut there; write to a file and name it with `-o`, \
             or raise the node's sandbox.max_output",
            Size(limits.output)
        ),
    }
}
