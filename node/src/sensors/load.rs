//! How many cores are busy with what is not troc's.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, System};

/// An older sample says little of now.
const SAMPLE_LIFE: Duration = Duration::from_secs(5);
/// The median of so many hides a short spike, and a process that was missed as it ended.
const INTERVALS: usize = 3;
/// Of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Load {
    system: System,
    /// When, and the processor time of the node's family by then.
    sample: (Instant, u64),
    recent: VecDeque<f64>,
}

impl Load {
    /// It takes two samples. The first reading does not wait for that, and gives the system's average.
    pub(super) fn read(state: &mut Option<Self>) -> Result<f64> {
        let Some(load) = state else {
            let load = state.insert(Self {
                system: System::new()?,
                sample: (Instant::now(), 0),
                recent: VecDeque::new(),
            });
            load.sample();
            let own = family_ticks("self") as f64 / TICKS_PER_SECOND / 60.0;
            return Ok((System::load_average()?.one - own).max(0.0));
        };
        if load.sample.0.elapsed() > SAMPLE_LIFE {
            load.recent.clear();
            load.sample();
        }
        std::thread::sleep(MINIMUM_CPU_UPDATE_INTERVAL.saturating_sub(load.sample.0.elapsed()));
        let (then, before) = load.sample();
        let own = load.sample.1.saturating_sub(before) as f64
            / TICKS_PER_SECOND
            / (load.sample.0 - then).as_secs_f64();
        let all = f64::from(load.system.global_cpu_usage()) / 100.0 * load.system.cpus().len() as f64;
        load.recent.truncate(INTERVALS - 1);
        load.recent.push_front((all - own).max(0.0));
        let mut sorted = Vec::from(load.recent.clone());
        sorted.sort_by(f64::total_cmp);
        Ok(sorted[(sorted.len() - 1) / 2])
    }

    /// Gives the sample before.
    fn sample(&mut self) -> (Instant, u64) {
        self.system.refresh_cpu_usage();
        std::mem::replace(&mut self.sample, (Instant::now(), family_ticks("self")))
    }
}

/// The processor time of a process and all its descendants. Libraries leave out those that have ended,
/// which most tasks have by the next sample.
fn family_ticks(head: &str) -> u64 {
    let (mut waiting, mut ticks) = (vec![head.to_string()], 0);
    while let Some(process) = waiting.pop() {
        // The name is any bytes, and the fields after it are counted from 3.
        let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{process}/stat")).unwrap_or_default())
            .into_owned();
        let times = stat.rsplit_once(") ").map_or("", |(_, fields)| fields).split(' ').skip(11).take(4);
        ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            waiting.extend(children.split_whitespace().map(String::from));
        }
    }
    ticks
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_family_is_charged_for_grandchildren_that_have_ended() {
        let script = "( (ulimit -t 1; while :; do :; done); echo; read _); true";
        let mut shell = Command::new("sh");
        let mut shell = shell
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        shell.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let ticks = family_ticks(&shell.id().to_string());
        shell.wait().unwrap();
        assert!(ticks >= 90, "{ticks}");
    }
}
