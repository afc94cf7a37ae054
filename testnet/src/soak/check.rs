//! Comparing what troc returns for a task with what the same command gave when it was run directly.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use serde::Deserialize;

use super::jobs::OUTPUT;

/// A line of `troc results --json`.
#[derive(Deserialize)]
pub(super) struct TaskLine {
    pub(super) task: usize,
    pub(super) state: String,
    pub(super) exit_code: Option<i32>,
    pub(super) error: Option<String>,
    pub(super) node: String,
    pub(super) attempt: u32,
}

/// A task's stdout, stderr and output files, by name. A log that is empty has no entry.
#[derive(Clone, Default)]
pub(super) struct Files(BTreeMap<String, Vec<u8>>);

impl Files {
    /// Reads one task's files from a folder with the layout of `--results`.
    pub(super) fn read(results: &Path, task: usize) -> Result<Self> {
        let (mut files, folder) = (Self::default(), results.join(task.to_string()));
        files.add("stdout", &folder.with_extension("out"))?;
        files.add("stderr", &folder.with_extension("err"))?;
        files.0.retain(|_, bytes| !bytes.is_empty());
        files.add(OUTPUT, &folder.join(OUTPUT))?;
        Ok(files)
    }

    fn add(&mut self, name: &str, path: &Path) -> Result<()> {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                self.add(&format!("{name}/{}", entry.file_name().display()), &entry.path())?;
            }
        } else if path.exists() {
            self.0.insert(name.into(), fs::read(path)?);
        }
        Ok(())
    }
}

/// What troc must return for a task.
pub(super) struct Expected {
    status: ExitStatus,
    files: Files,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Right,
    /// Troc returned no wrong byte, but it lacks this part of the result.
    Incomplete(String),
    /// The task failed with this reason, which the direct run did not have.
    Failed(String),
    Wrong(String),
}

impl Expected {
    pub(super) fn new(status: ExitStatus, mut files: Files) -> Self {
        // A task that fails returns its logs, and no outputs.
        if !status.success() {
            files.0.retain(|name, _| !name.starts_with(OUTPUT));
        }
        Self { status, files }
    }

    pub(super) fn judge(&self, line: Option<&TaskLine>, files: &Files) -> Verdict {
        if let Some(line) = line
            && !self.has_status_of(line)
        {
            return match &line.error {
                Some(error) => Verdict::Failed(format!("{error}; the direct run gave {}", self.status)),
                None => Verdict::Wrong(format!("it {}; the direct run gave {}", line.state, self.status)),
            };
        }
        for (name, bytes) in &files.0 {
            let direct = self.files.0.get(name);
            if direct != Some(bytes) {
                let direct = direct.map_or("none".into(), |direct| excerpt(direct, bytes));
                let returned = excerpt(bytes, self.files.0.get(name).map_or(&[], Vec::as_slice));
                return Verdict::Wrong(format!("its {name} has {returned}; the direct run gave {direct}"));
            }
        }
        match (line, self.files.0.keys().find(|&name| !files.0.contains_key(name))) {
            (None, _) => Verdict::Incomplete("status".into()),
            (Some(_), Some(name)) => Verdict::Incomplete(name.clone()),
            (Some(_), None) => Verdict::Right,
        }
    }

    fn has_status_of(&self, line: &TaskLine) -> bool {
        let state = if self.status.success() { "succeeded" } else { "failed" };
        let names_signal =
            |signal| line.error.as_ref().is_some_and(|error| error.contains(&format!("signal {signal}")));
        line.state == state
            && line.exit_code == self.status.code()
            && self.status.signal().is_none_or(names_signal)
    }
}

/// Shows the size of `bytes`, and how they go on from where they differ from `other`.
fn excerpt(bytes: &[u8], other: &[u8]) -> String {
    const SHOWN_BYTES: usize = 40;
    let same = bytes.iter().zip(other).take_while(|(ours, theirs)| ours == theirs).count();
    let shown = &bytes[same..bytes.len().min(same + SHOWN_BYTES)];
    format!("{} bytes, with \"{}\" at offset {same}", bytes.len(), shown.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(entries: &[(&str, &str)]) -> Files {
        Files(entries.iter().map(|&(name, text)| (name.into(), text.into())).collect())
    }

    fn line(exit_code: Option<i32>, error: Option<&str>) -> TaskLine {
        let state = if error.is_none() { "succeeded" } else { "failed" }.into();
        TaskLine { task: 1, state, exit_code, error: error.map(Into::into), node: "n1".into(), attempt: 1 }
    }

    #[test]
    fn a_changed_added_or_missing_file_is_noticed() {
        let direct = files(&[("stdout", "12\n"), ("out/a", "abcd")]);
        let expected = Expected::new(ExitStatus::from_raw(0), direct.clone());
        let judge = |returned: &[(&str, &str)]| expected.judge(Some(&line(Some(0), None)), &files(returned));
        assert_eq!(judge(&[("stdout", "12\n"), ("out/a", "abcd")]), Verdict::Right);
        let message = "its out/a has 4 bytes, with \"Xd\" at offset 2; \
                       the direct run gave 4 bytes, with \"cd\" at offset 2";
        assert_eq!(judge(&[("stdout", "12\n"), ("out/a", "abXd")]), Verdict::Wrong(message.into()));
        assert!(matches!(judge(&[("stdout", "12"), ("out/a", "abcd")]), Verdict::Wrong(_)));
        assert!(matches!(judge(&[("stdout", "12\n"), ("out/a", "abcd"), ("out/b", "")]), Verdict::Wrong(_)));
        assert_eq!(judge(&[("out/a", "abcd")]), Verdict::Incomplete("stdout".into()));
        assert_eq!(expected.judge(None, &direct), Verdict::Incomplete("status".into()));
        assert!(matches!(expected.judge(None, &files(&[("out/a", "ab")])), Verdict::Wrong(_)));
    }

    #[test]
    fn a_task_must_end_as_its_direct_run_did() {
        let judge = |raw_status, line| {
            Expected::new(ExitStatus::from_raw(raw_status), Files::default())
                .judge(Some(&line), &Files::default())
        };
        assert_eq!(judge(3 << 8, line(Some(3), Some("exit code 3"))), Verdict::Right);
        assert_eq!(judge(15, line(None, Some("killed by signal 15"))), Verdict::Right);
        assert!(matches!(judge(3 << 8, line(Some(0), None)), Verdict::Wrong(_)));
        assert!(matches!(judge(0, line(None, Some("killed by signal 9"))), Verdict::Failed(_)));
        assert!(matches!(judge(15, line(None, Some("killed by signal 9"))), Verdict::Failed(_)));
    }
}
