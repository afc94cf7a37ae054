//! The limits that a container, a service manager or a cluster has put on this process through its cgroups.
//!
//! Both versions of cgroups are read. A limit on any ancestor of the process's cgroup holds too.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use troc_model::units::Size;

use crate::mounts::{self, Mount};

/// Under a limit on memory, the node keeps one part in this many for itself, up to `MAX_MEMORY_KEPT`.
/// Otherwise its tasks could fill the limit, and have the kernel kill the node.
pub(crate) const MEMORY_PARTS: u64 = 4;
pub(crate) const MAX_MEMORY_KEPT: Size = Size::mib(256);

/// The cgroups of this process.
pub(crate) struct Cgroups {
    /// The text of `/proc/self/cgroup`.
    memberships: String,
    /// The text of `/proc/self/mountinfo`.
    mounts: String,
}

/// A limit on the processor time of a cgroup.
pub(crate) struct CpuQuota {
    pub(crate) cores: f64,
    /// The cgroup that counts the time which the limit applies to.
    account: Option<PathBuf>,
}

impl Cgroups {
    pub(crate) fn of_this_process() -> Self {
        let memberships = fs::read("/proc/self/cgroup").unwrap_or_default();
        Self { memberships: String::from_utf8_lossy(&memberships).into_owned(), mounts: mounts::table() }
    }

    /// The memory that tasks may use, on a machine that has so many bytes.
    pub(crate) fn memory_for_tasks(&self, machine_bytes: u64) -> u64 {
        match self.folders("memory").iter().filter_map(|folder| memory_limit(folder)).min() {
            Some(limit) if limit < machine_bytes => limit - (limit / MEMORY_PARTS).min(MAX_MEMORY_KEPT.0),
            _ => machine_bytes,
        }
    }

    /// The memory that is left under every limit, on a machine that has so many bytes available.
    pub(crate) fn free_memory(&self, machine_bytes: u64) -> u64 {
        let left = |folder: &PathBuf| Some(memory_limit(folder)?.saturating_sub(memory_in_use(folder)?));
        self.folders("memory").iter().filter_map(left).fold(machine_bytes, u64::min)
    }

    /// The tightest limit on processor time, if there is any.
    pub(crate) fn cpu_quota(&self) -> Option<CpuQuota> {
        // Version 1 counts the time in a controller of its own, whose cgroups usually mirror those of `cpu`.
        let limits = self.folders("cpu");
        let accounts = Some(self.folders("cpuacct")).filter(|accounts| accounts.len() == limits.len());
        let quotas = limits.iter().enumerate().filter_map(|(level, folder)| {
            let account = accounts.as_ref().map(|accounts| accounts[level].clone());
            Some(CpuQuota { cores: quota_in_cores(folder)?, account })
        });
        quotas.min_by(|a, b| a.cores.total_cmp(&b.cores))
    }

    /// The folder of the process's cgroup for a controller, and then those of its ancestors that are visible.
    fn folders(&self, controller: &str) -> Vec<PathBuf> {
        // Each line reads `ID:CONTROLLERS:PATH`. That of version 2 names no controllers.
        let path_for = |wanted: &str| {
            self.memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == wanted).then_some(Path::new(path))
            })
        };
        let (path, is_version_1) = match (path_for(controller), path_for("")) {
            (Some(path), _) => (path, true),
            (None, Some(path)) => (path, false),
            (None, None) => return Vec::new(),
        };
        let has_controller = |mount: &Mount| match mount.kind {
            "cgroup" => is_version_1 && mount.options.split(',').any(|name| name == controller),
            "cgroup2" => !is_version_1,
            _ => false,
        };
        // A later mount may cover an earlier one.
        for mount in self.mounts.lines().rev().filter_map(Mount::parse).filter(has_controller) {
            // In a container, the mount may show only a part of the hierarchy.
            if let Ok(relative) = path.strip_prefix(unescape(mount.root)) {
                return relative.ancestors().map(|ancestor| unescape(mount.point).join(ancestor)).collect();
            }
        }
        Vec::new()
    }
}

impl CpuQuota {
    /// The processor time that all processes under the limit have used.
    pub(crate) fn time_used(&self) -> Option<Duration> {
        let account = self.account.as_deref()?;
        let in_version_1 = number_in(account, "cpuacct.usage").map(Duration::from_nanos);
        in_version_1.or_else(|| statistic_in(account, "cpu.stat", "usage_usec").map(Duration::from_micros))
    }
}

/// The table of mounts writes spaces and backslashes in octal.
fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\134", "\\").into()
}

/// A cgroup has only the files of its own version. Past `memory.high`, its processes are slowed to a crawl.
fn memory_limit(folder: &Path) -> Option<u64> {
    let own = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|file| number_in(folder, file));
    // Version 1 also gives the limits of ancestors that a container cannot see.
    let inherited = statistic_in(folder, "memory.stat", "hierarchical_memory_limit");
    own.into_iter().flatten().chain(inherited).min()
}

/// Cached files do not count, because the kernel gives their memory back on demand.
fn memory_in_use(folder: &Path) -> Option<u64> {
    let (used, cache_statistics) = match number_in(folder, "memory.current") {
        Some(used) => (used, ["active_file", "inactive_file"]),
        None => (number_in(folder, "memory.usage_in_bytes")?, ["total_active_file", "total_inactive_file"]),
    };
    let cached = cache_statistics.iter().filter_map(|name| statistic_in(folder, "memory.stat", name)).sum();
    Some(used.saturating_sub(cached))
}

/// Without a limit, version 2 has the quota `max`, and version 1 has -1.
fn quota_in_cores(folder: &Path) -> Option<f64> {
    let (quota, period) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(text) => {
            let (quota, period) = text.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number_in(folder, "cpu.cfs_quota_us")?, number_in(folder, "cpu.cfs_period_us")?),
    };
    Some(quota as f64 / period as f64)
}

fn number_in(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

/// Reads from a file whose lines each have a name and a number.
fn statistic_in(folder: &Path, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// These tests use ordinary folders in place of the kernel's cgroups.
#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: u64 = 1 << 40;

    /// In `mounts`, `BASE` stands for the folder that has the files.
    fn imitate(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> (Cgroups, tempfile::TempDir) {
        let base = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = base.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let mounts = mounts.replace("BASE", base.path().to_str().unwrap());
        (Cgroups { memberships: memberships.into(), mounts }, base)
    }

    #[test]
    fn the_tightest_limits_of_all_ancestors_hold_in_version_2() {
        let files = [
            ("job/memory.max", "4000"),
            ("job/memory.current", "3900"),
            ("job/memory.stat", "anon 3000\ninactive_file 600\nactive_file 300"),
            ("job/cpu.max", "150000 100000"),
            ("job/cpu.stat", "usage_usec 7000000"),
            ("job/step/memory.max", "max"),
            ("job/step/memory.high", "2000"),
            ("job/step/memory.current", "100"),
            ("job/step/cpu.max", "400000 100000"),
            ("job/step/task/cpu.max", "max 100000"),
        ];
        let (cgroups, _base) =
            imitate("0::/job/step/task\n", "1 2 0:3 / BASE rw - cgroup2 cgroup2 rw", &files);
        assert_eq!(cgroups.memory_for_tasks(MACHINE), 1500);
        assert_eq!((cgroups.free_memory(MACHINE), cgroups.free_memory(7)), (1000, 7));
        let quota = cgroups.cpu_quota().unwrap();
        assert_eq!((quota.cores, quota.time_used()), (1.5, Some(Duration::from_secs(7))));
    }

    #[test]
    fn a_container_finds_its_part_of_a_version_1_hierarchy() {
        let memberships = "5:cpuset:/\n4:memory:/box\\x2d1/in\n3:cpu,cpuacct:/box\\x2d1/in\n0::/\n";
        let mounts = "1 2 0:3 /box\\134x2d1 BASE/memory rw shared:7 - cgroup cgroup rw,memory\n\
                      1 2 0:4 /box\\134x2d1 BASE/c\\040pu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      1 2 0:5 / BASE/cpuset rw - cgroup cgroup rw,cpuset\n\
                      1 2 0:6 / BASE/unified rw - cgroup2 cgroup2 rw";
        let files = [
            ("memory/in/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/memory.stat", "hierarchical_memory_limit 8589934592\ntotal_inactive_file 1073741824"),
            ("memory/memory.usage_in_bytes", "3221225472"),
            ("c pu/in/cpu.cfs_quota_us", "-1"),
            ("c pu/in/cpu.cfs_period_us", "100000"),
            ("c pu/cpu.cfs_quota_us", "50000"),
            ("c pu/cpu.cfs_period_us", "100000"),
            ("c pu/cpuacct.usage", "2000000000"),
        ];
        let (cgroups, _base) = imitate(memberships, mounts, &files);
        assert_eq!(cgroups.memory_for_tasks(MACHINE), (8 << 30) - MAX_MEMORY_KEPT.0);
        assert_eq!(cgroups.free_memory(MACHINE), 6 << 30);
        let quota = cgroups.cpu_quota().unwrap();
        assert_eq!((quota.cores, quota.time_used()), (0.5, Some(Duration::from_secs(2))));
    }

    #[test]
    fn without_a_limit_below_the_machines_the_whole_machine_counts() {
        let mount = "1 2 0:3 / BASE rw - cgroup2 cgroup2 rw";
        for (memberships, mounts, limit) in
            [("0::/", mount, "max"), ("0::/", mount, "2000"), ("0::/", "", "1"), ("", mount, "1")]
        {
            let (cgroups, _base) = imitate(memberships, mounts, &[("memory.max", limit)]);
            assert_eq!((cgroups.memory_for_tasks(1000), cgroups.free_memory(500)), (1000, 500));
            assert!(cgroups.cpu_quota().is_none());
        }
    }
}
