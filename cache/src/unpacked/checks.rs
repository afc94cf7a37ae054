//! Noticing that an unpacked tree is damaged.
//!
//! Looking at each file for each task would take longer than a short task. So the times of the files are
//! compared for each new job, and then again after a pause that is a hundred times as long as the comparison,
//! and at least a second. The bytes are read again if a time has changed, at the first use after a start, and
//! once a day.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use troc_model::JobId;

use super::survey::{Survey, WrittenFiles, change_marks, survey};
use crate::files::SEAL_LIFETIME;

const PAUSE_TO_CHECK_RATIO: u32 = 100;
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_JOBS_REMEMBERED: usize = 64;

/// What is known of a tree since it was last found intact.
pub(super) struct Seal {
    change_marks: u64,
    read_at: Instant,
    next_look_at: Instant,
    /// The latest jobs for which the tree was looked at.
    jobs: VecDeque<JobId>,
}

impl Seal {
    /// Seals a new tree, and gives its checksum too. This blocks.
    pub(super) fn of_new(root: &Path, written: &WrittenFiles) -> io::Result<(Self, u64)> {
        let started = Instant::now();
        let Survey { change_marks, checksum } = survey(root, written)?;
        let seal = Self {
            change_marks,
            read_at: started,
            next_look_at: Instant::now() + MIN_PAUSE,
            jobs: VecDeque::new(),
        };
        Ok((seal, checksum))
    }

    pub(super) fn is_valid_for(&self, job: JobId) -> bool {
        self.jobs.contains(&job) && Instant::now() < self.next_look_at
    }

    pub(super) fn add_job(&mut self, job: JobId) {
        if !self.jobs.contains(&job) {
            self.jobs.truncate(MAX_JOBS_REMEMBERED - 1);
            self.jobs.push_front(job);
        }
    }
}

fn next_look_after(look_started: Instant) -> Instant {
    Instant::now() + MIN_PAUSE.max(look_started.elapsed() * PAUSE_TO_CHECK_RATIO)
}

/// Checks a tree, and renews its seal or removes it. Says whether the tree is intact. This blocks.
pub(super) fn renew(seal: &mut Option<Seal>, root: &Path, checksum: u64) -> io::Result<bool> {
    let mut check = || {
        let started = Instant::now();
        if let Some(seal) = seal.as_mut().filter(|seal| seal.read_at.elapsed() < SEAL_LIFETIME)
            && change_marks(root)? == seal.change_marks
        {
            seal.next_look_at = next_look_after(started);
            return Ok(true);
        }
        *seal = None;
        let (new_seal, found) = Seal::of_new(root, &WrittenFiles::new())?;
        *seal = (found == checksum).then_some(new_seal);
        io::Result::Ok(seal.is_some())
    };
    match check() {
        Err(error) if is_damage(&error) => Ok(false),
        checked => checked,
    }
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::NotADirectory)
        || Errno::from_io_error(error) == Some(Errno::IO)
}
