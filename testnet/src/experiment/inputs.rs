//! The files that an experiment's tasks read, and the check of what the tasks print.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Setup;
use crate::sample;

/// The program that each task runs on its file.
pub(super) const TASK_PROGRAM: &str = "sha1sum";

pub(super) struct Inputs {
    pub(super) folder: PathBuf,
    /// The SHA-1 of each file, in hex.
    sha1s: Vec<String>,
}

pub(super) fn file_name(file: usize) -> String {
    format!("f{file}")
}

impl Inputs {
    /// Writes the files into a new folder.
    pub(super) fn write(folder: PathBuf, files: u64, file_bytes: u64) -> Result<Self> {
        fs::create_dir(&folder)?;
        let write = |file| sample::write_with_sha1(&folder.join(file_name(file as usize)), file_bytes, file);
        let sha1s = (0..files).map(write).collect::<Result<_>>()?;
        Ok(Self { folder, sha1s })
    }

    /// How long one task takes when it runs alone: the best of three tries.
    pub(super) fn task_time(&self) -> Result<Duration> {
        (0..3).try_fold(Duration::MAX, |best, _| {
            let started = Instant::now();
            let status = task(&self.folder, 0).output()?.status;
            ensure!(status.success(), "`{TASK_PROGRAM}` fails");
            Ok(best.min(started.elapsed()))
        })
    }

    /// Checks the lines that the tasks of a job have printed, in the order of the tasks.
    pub(super) fn verify(&self, lines: &[String], setup: &Setup) -> Result<()> {
        ensure!(lines.len() as u64 == setup.tasks, "{} tasks print {} lines", setup.tasks, lines.len());
        for ((line, file), number) in lines.iter().zip(setup.deal()).zip(1..) {
            let (name, sha1) = (file_name(file), &self.sha1s[file]);
            ensure!(
                *line == format!("{sha1}  {name}"),
                "task {number} prints `{line}`, but the SHA-1 of {name} is {sha1}"
            );
        }
        Ok(())
    }
}

/// The command of a task, which reads the copy of its file that is in `folder`.
pub(super) fn task(folder: &Path, file: usize) -> Command {
    let mut command = Command::new(TASK_PROGRAM);
    command.arg(file_name(file)).current_dir(folder);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_wrong_sha1_fails_the_run() {
        let inputs = Inputs { folder: PathBuf::new(), sha1s: vec!["aa".into(), "bb".into()] };
        let check = |output: &str| {
            let lines: Vec<String> = output.lines().map(String::from).collect();
            let setup = Setup { files: 2, tasks: 2, ..Setup::example() };
            inputs.verify(&lines, &setup).map_err(|error| error.to_string())
        };
        assert_eq!(check("aa  f0\nbb  f1"), Ok(()));
        assert_eq!(check("aa  f0").unwrap_err(), "2 tasks print 1 lines");
        assert!(check("aa  f0\naa  f1").unwrap_err().starts_with("task 2 prints"));
    }
}
