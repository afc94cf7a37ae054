//! Tells a checkpoint's file that is half written from one that its task keeps open, as it would a log.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

/// A file that is open at every copy for this long is taken to be kept open.
const LONGEST_SAVE: Duration = Duration::from_secs(60);
/// The same for a file that was closed in the last good copy, and so is more likely being rewritten.
const LONGEST_REWRITE: Duration = Duration::from_secs(600);

/// Follows the files of one run's checkpoint from one copy to the next.
#[derive(Default)]
pub(crate) struct WriteWatch {
    /// The files that were closed in the last good copy.
    closed_files: HashSet<PathBuf>,
    /// The files that were open in the last copy, each with the time since which every copy has found it open.
    open_since: HashMap<PathBuf, Instant>,
    /// The files that were open in the last good copy, or `None` before there is one.
    kept_open: Option<HashSet<PathBuf>>,
    /// The files that the task was writing when it was asked to end.
    interrupted: Vec<Version>,
}

/// A file, with its time of modification and its size.
pub(crate) type Version = (PathBuf, SystemTime, u64);

impl WriteWatch {
    /// Fails if the copy that found these files may be half written.
    pub(crate) fn judge(
        &mut self,
        open_files: Vec<PathBuf>,
        closed_files: HashSet<PathBuf>,
        now: Instant,
    ) -> io::Result<()> {
        let with_time = |file| {
            let since = self.open_since.get(&file).copied().unwrap_or(now);
            (file, since)
        };
        self.open_since = open_files.into_iter().map(with_time).collect();
        for (file, &since) in &self.open_since {
            let longest = if self.closed_files.contains(file) { LONGEST_REWRITE } else { LONGEST_SAVE };
            if now - since < longest {
                let name = file.file_name().unwrap_or_default().display();
                return Err(io::Error::other(format!("the task is still writing `{name}`")));
            }
        }
        self.closed_files = closed_files;
        self.kept_open = Some(self.open_since.keys().cloned().collect());
        Ok(())
    }

    /// Whether there is a good copy, which a half-written state must not replace.
    pub(crate) fn has_good_copy(&self) -> bool {
        self.kept_open.is_some()
    }

    /// Notes the files that are open just before the task is asked to end.
    pub(crate) fn on_ending(&mut self, mut open_files: Vec<Version>) {
        open_files.retain(|(file, ..)| self.kept_open.as_ref().is_some_and(|kept| !kept.contains(file)));
        self.interrupted = open_files;
    }

    /// Fails if the task has left a file just as it was when the signal interrupted its writing.
    pub(crate) fn check_not_interrupted(&self, found: &Version) -> io::Result<()> {
        if self.interrupted.contains(found) {
            return Err(io::Error::other(format!("the task did not finish writing `{}`", found.0.display())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_stays_open_is_copied_after_a_while_but_not_one_that_is_being_written() {
        let start = Instant::now();
        let mut writes = WriteWatch::default();
        let mut is_copied = |seconds, open: &[&str], closed: &[&str]| {
            let open_files = open.iter().map(PathBuf::from).collect();
            let closed_files = closed.iter().map(PathBuf::from).collect();
            writes.judge(open_files, closed_files, start + Duration::from_secs(seconds)).is_ok()
        };
        assert!(!is_copied(0, &["log"], &["state"]));
        assert!(is_copied(60, &["log"], &["state"]));
        assert!(!is_copied(120, &["log", "state"], &[]));
        assert!(is_copied(180, &["log"], &["state"]));
        assert!(!is_copied(240, &["log", "new-state"], &["state"]));
        assert!(!is_copied(300, &["log", "state"], &[]));
        assert!(!is_copied(360, &["log", "state"], &[]));
        assert!(is_copied(900, &["log", "state"], &[]));
    }
}
