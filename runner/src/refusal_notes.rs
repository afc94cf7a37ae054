//! Explains to a task's user that the sandbox has refused something.
//!
//! The note goes at the end of the task's stderr, which is no part of a run's fingerprint, and which every
//! version of troc shows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use troc_model::internal::Outcome;

/// Only this much of the end of stderr is searched for a program's complaint.
const TAIL_BYTES: u64 = 4096;
const REMEDY: &str = "To run it, set sandbox.mode to \"none\" on the node, which then takes no guests";

/// Adds a note to the stderr of a confined task that has failed, if the sandbox seems to be why. This blocks.
pub(crate) fn append(stderr: &Path, outcome: &Outcome) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(stderr)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    let Some(cause) = likely_cause(outcome, &String::from_utf8_lossy(&tail).to_lowercase()) else {
        return Ok(());
    };
    let line_end = if tail.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
    file.write_all(format!("{line_end}troc: {cause}. {REMEDY}\n").as_bytes())
}

/// A call that the sandbox refuses leaves no trace but the program's own complaint, so this goes by its words.
fn likely_cause(outcome: &Outcome, lowercase_stderr: &str) -> Option<&'static str> {
    let has_line = |subjects: &[&str], errors: &[&str]| {
        let mentions = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
        lowercase_stderr.lines().any(|line| mentions(line, subjects) && mentions(line, errors))
    };
    let refused = ["not permitted", "no permission", "not implemented"];
    let namespace_words = ["namespace", "userns", "unshare", "clone", "bwrap", "nsenter"];
    if outcome.signal() == Some(libc::SIGSYS) || lowercase_stderr.contains("bad system call") {
        Some("the sandbox ends a 32-bit program with signal 31, as it can filter only 64-bit system calls")
    } else if has_line(&namespace_words, &refused) {
        Some("the sandbox lets no task make or enter a namespace, as container tools and browsers do")
    } else if has_line(&["io_uring", "perf_event", "bpf", "keyctl", "userfaultfd"], &refused) {
        Some("the sandbox gives tasks no io_uring, perf events, BPF, keyrings or userfaultfd")
    } else {
        None
    }
}
