//! The least time in which any system could run a job.

use std::time::Duration;

use super::Setup;

/// The origin sends each file once, and then the tasks that use the last one run. When the job is
/// repeated, as many files as all caches hold together need not be sent again.
///
/// `job` counts from 1. All nodes of a lab share the machine's `cores`.
pub(super) fn limit(setup: &Setup, job: u64, task_time: Duration, cores: u64) -> Duration {
    let cached = if job == 1 { 0 } else { setup.cache_files.saturating_mul(setup.workers()) };
    let to_send = setup.files.saturating_sub(cached);
    let last_tasks = if to_send == 0 { setup.tasks } else { setup.sharing() };
    let rounds = last_tasks.div_ceil(setup.workers().min(cores));
    setup.rate.time_for(to_send * setup.file_bytes) + task_time * rounds as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_origins_sending_plus_the_last_tasks() {
        // A file takes a second to send, and a task a tenth.
        for (files, cache_files, job, cores, millis) in [
            (25, 5, 1, 64, 25_100),
            (25, 5, 1, 2, 25_200),
            (1, 5, 1, 64, 1_500),
            (25, 0, 2, 64, 25_100),
            (25, 1, 2, 64, 1_100),
            (25, 5, 2, 64, 500),
        ] {
            let setup = Setup { files, cache_files, ..Setup::example() };
            assert_eq!(
                limit(&setup, job, Duration::from_millis(100), cores).as_millis(),
                millis,
                "{setup:?}"
            );
        }
    }
}
