//! Measures how many cores are busy with other work than that of the node and its tasks.
//!
//! Only the cores that the node may use count, so a node in a container or an allocation does not mind the
//! work of its neighbours.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity};
use sysinfo::{Cpu, MINIMUM_CPU_UPDATE_INTERVAL, System};

use crate::cgroup_limits::{Cgroups, CpuQuota};

/// A sample that is older than this says little about the present load, and is taken again.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(5);
/// The load is the median of this many measurements. That hides a short spike, and the error from a process
/// that was missed as it ended.
const MEDIAN_WINDOW: usize = 3;
/// `/proc` counts processor time in ticks of this rate.
const TICKS_PER_SECOND: f64 = 100.0;
const LOAD_AVERAGE_SECONDS: f64 = 60.0;
/// In `/proc/PID/stat`, this many fields lie between the process's name and its processor times.
const FIELDS_BEFORE_TIMES: usize = 11;
/// The times are those in user mode and in kernel mode, of the process and of its reaped children.
const TIME_FIELDS: usize = 4;

pub(super) struct LoadMeter {
    system: System,
    quota: Option<CpuQuota>,
    last_sample: Sample,
    /// The latest measurements, newest first.
    recent_loads: VecDeque<f64>,
}

#[derive(Clone, Copy)]
struct Sample {
    taken_at: Instant,
    /// The processor time that the node and its descendants had used.
    own_ticks: u64,
    /// The processor time that all processes under the quota had used.
    quota_time: Option<Duration>,
}

impl Sample {
    /// Takes a sample of the node's processes, and makes `system` take one of the whole machine.
    fn take(system: &mut System, quota: Option<&CpuQuota>) -> Self {
        system.refresh_cpu_usage();
        Self {
            taken_at: Instant::now(),
            own_ticks: process_tree_ticks("self"),
            quota_time: quota.and_then(CpuQuota::time_used),
        }
    }
}

impl LoadMeter {
    /// Takes the first sample.
    pub(super) fn start() -> Result<Self> {
        let mut system = System::new()?;
        let quota = Cgroups::of_this_process().cpu_quota();
        let last_sample = Sample::take(&mut system, quota.as_ref());
        Ok(Self { system, quota, last_sample, recent_loads: VecDeque::new() })
    }

    /// Measures the load since the last sample, and returns the median of the latest measurements. This
    /// blocks if the last sample is very recent, or too old.
    pub(super) fn measure(&mut self) -> f64 {
        if self.last_sample.taken_at.elapsed() > MAX_SAMPLE_AGE {
            self.recent_loads.clear();
            self.last_sample = Sample::take(&mut self.system, self.quota.as_ref());
        }
        let earlier = self.last_sample;
        std::thread::sleep(MINIMUM_CPU_UPDATE_INTERVAL.saturating_sub(earlier.taken_at.elapsed()));
        let later = Sample::take(&mut self.system, self.quota.as_ref());
        self.last_sample = later;
        let load = self.load_between(earlier, later);
        self.recent_loads.truncate(MEDIAN_WINDOW - 1);
        self.recent_loads.push_front(load);
        let mut sorted = Vec::from(self.recent_loads.clone());
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() - 1) / 2]
    }

    /// Estimates the load without waiting, from the machine's average over the last minute. All the processor
    /// time that the node has used is taken to lie in that minute. A node that has only a part of the machine
    /// measures instead.
    pub(super) fn estimate(&mut self) -> Result<f64> {
        if self.quota.is_some() || self.usable_cores().len() < self.system.cpus().len() {
            return Ok(self.measure());
        }
        let own_cores = process_tree_ticks("self") as f64 / TICKS_PER_SECOND / LOAD_AVERAGE_SECONDS;
        Ok((System::load_average()?.one - own_cores).max(0.0))
    }

    fn load_between(&self, earlier: Sample, later: Sample) -> f64 {
        let seconds = (later.taken_at - earlier.taken_at).as_secs_f64();
        let own_cores = later.own_ticks.saturating_sub(earlier.own_ticks) as f64 / TICKS_PER_SECOND / seconds;
        let usable = self.usable_cores();
        let busy_cores: f64 = usable.iter().map(|core| f64::from(core.usage()) / 100.0).sum();
        let load = (busy_cores - own_cores).max(0.0);
        let Some(quota) = &self.quota else { return load };
        let quota_time =
            later.quota_time.unwrap_or_default().saturating_sub(earlier.quota_time.unwrap_or_default());
        let others_under_quota = (quota_time.as_secs_f64() / seconds - own_cores).max(0.0);
        load_under_quota(quota.cores, others_under_quota, usable.len() as f64, load)
    }

    /// The cores on which the node may run. A cpuset narrows them, as `taskset` does.
    fn usable_cores(&self) -> Vec<&Cpu> {
        let cores = self.system.cpus();
        // Some containers show only their own cores, under other numbers.
        let allowed = sched_getaffinity(None).ok().filter(|allowed| (allowed.count() as usize) < cores.len());
        let Some(allowed) = allowed else { return cores.iter().collect() };
        let is_allowed = |core: &&Cpu| {
            let number = core.name().strip_prefix("cpu").and_then(|number| number.parse().ok());
            number.is_some_and(|number: usize| number < CpuSet::MAX_CPU && allowed.is_set(number))
        };
        cores.iter().filter(is_allowed).collect()
    }
}

/// Returns how many cores of a quota the node cannot have. Other processes under the same quota use it up.
/// Those outside it matter only when they leave fewer cores free than the quota grants.
fn load_under_quota(
    quota: f64,
    others_under_quota: f64,
    usable_cores: f64,
    others_on_usable_cores: f64,
) -> f64 {
    let free_cores = usable_cores - others_on_usable_cores;
    others_under_quota.max(quota.min(usable_cores) - free_cores)
}

/// Returns the processor time of a process and all its descendants. `root` is the process's name in `/proc`.
///
/// Libraries leave out the descendants that have ended, and most tasks have ended by the next sample.
fn process_tree_ticks(root: &str) -> u64 {
    let mut pending = vec![root.to_string()];
    let mut ticks = 0;
    while let Some(process) = pending.pop() {
        let stat = fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
        // The process's name is in parentheses and can be any bytes, so the fields are counted from its end.
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit_once(") ").map_or("", |(_, fields)| fields);
        let times = fields.split(' ').skip(FIELDS_BEFORE_TIMES).take(TIME_FIELDS);
        ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pending.extend(children.split_whitespace().map(String::from));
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
    fn under_a_quota_the_neighbours_count_only_once_they_leave_too_few_cores() {
        let load = |on_usable_cores, under_quota| load_under_quota(2.0, under_quota, 16.0, on_usable_cores);
        assert_eq!(
            [load(12.0, 0.0), load(12.0, 0.5), load(15.0, 0.5), load(16.0, 0.0)],
            [0.0, 0.5, 1.0, 2.0]
        );
    }

    #[test]
    fn a_process_tree_is_charged_for_grandchildren_that_have_ended() {
        // The grandchild spins until the kernel has charged it 100 ticks, which are fields 14 and 15 of its `stat`.
        let spin =
            "until read -r stat </proc/self/stat; set -- $stat; [ $((${14} + ${15})) -ge 100 ]; do :; done";
        let script = &format!("( ({spin}); echo; read _); true");
        let mut shell = Command::new("sh");
        let mut shell = shell
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        shell.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let ticks = process_tree_ticks(&shell.id().to_string());
        shell.wait().unwrap();
        assert!(ticks >= 100, "{ticks}");
    }
}
