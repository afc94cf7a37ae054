//! The conditions of one run: its grid, its job and its way of moving files.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use troc_model::units::Size;

use crate::lab::network::MAX_HOSTS;
use crate::lab::rate::Rate;
use crate::launcher::Setting;

/// A way of moving files and placing tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
pub(crate) enum Curve {
    /// Classic FTP: every node fetches from the origin
    Ftp,
    /// BitTorrent only
    Bittorrent,
    /// The default settings
    Defaults,
    /// The defaults, without affinity, grouping and admission
    NoAffinity,
    /// No troc: libtorrent moves the files, and tasks go where their files are
    Libtorrent,
}

impl Curve {
    pub(crate) const ALL: [Self; 5] =
        [Self::Ftp, Self::Bittorrent, Self::Defaults, Self::NoAffinity, Self::Libtorrent];

    pub(crate) fn key(self) -> &'static str {
        ["ftp", "bittorrent", "defaults", "no-affinity", "libtorrent"][self as usize]
    }

    pub(crate) fn label(self) -> &'static str {
        ["classic FTP", "BitTorrent only", "defaults", "no affinity", "libtorrent"][self as usize]
    }

    pub(crate) fn settings(self) -> Vec<Setting> {
        let only = ["transfer.share", "transfer.prefer"].map(|key| Setting::new(key, self.key()));
        match self {
            Self::Ftp => only.into_iter().chain([Setting::new("transfer.relay", false)]).collect(),
            Self::Bittorrent => only.into(),
            Self::Defaults | Self::Libtorrent => Vec::new(),
            Self::NoAffinity => vec![
                Setting::new("scheduler.affinity", false),
                Setting::new("scheduler.grouping", false),
                Setting::new("scheduler.admission", 0),
            ],
        }
    }
}

/// The settings by which `transfer.share = "heuristic"` offers a file by BitTorrent too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Thresholds {
    pub(crate) small: u64,
    pub(crate) large: u64,
    pub(crate) min_sharing: u64,
}

impl Thresholds {
    /// Those of the reference set-up, with the sizes divided by `scale`.
    pub(crate) fn reference(scale: u64) -> Self {
        Self { small: (20 << 20) / scale, large: (50 << 20) / scale, min_sharing: 10 }
    }

    pub(crate) fn offer_bittorrent(self, size: u64, sharing: u64) -> bool {
        size > self.large || (size >= self.small && sharing >= self.min_sharing)
    }

    pub(crate) fn settings(self) -> [Setting; 3] {
        [
            Setting::new("transfer.small", Size(self.small).exact()),
            Setting::new("transfer.large", Size(self.large).exact()),
            Setting::new("transfer.min_sharing", self.min_sharing),
        ]
    }
}

/// One point of an experiment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// How many distinct files the tasks use.
    pub(crate) files: u64,
    pub(crate) file_bytes: u64,
    pub(crate) cache_files: u64,
    pub(crate) tasks: u64,
    /// How often the job is submitted, one after another, to the same grid.
    pub(crate) jobs: u64,
    pub(crate) sites: u64,
    pub(crate) site_nodes: u64,
    /// The rate of every link, or with a topology that of the origin's uplink.
    pub(crate) rate: Rate,
    /// What the reference thresholds are divided by.
    pub(crate) scale: u64,
}

impl Setup {
    /// The file names of all tasks must fit on a command line.
    pub(crate) const MAX_TASKS: u64 = 50_000;

    pub(crate) fn check(&self) -> Result<()> {
        ensure!((1..=Self::MAX_TASKS).contains(&self.tasks), "a job has 1 to {} tasks", Self::MAX_TASKS);
        ensure!((1..=self.tasks).contains(&self.files), "a job has at least 1 file, and no more than tasks");
        // Smaller ones need not all differ.
        ensure!((16..=1 << 40).contains(&self.file_bytes), "a file has 16 bytes to 1 TiB");
        ensure!(self.jobs > 0 && self.scale > 0 && self.rate.0 > 0, "jobs, scale and rate must be above 0");
        let workers = self.sites.saturating_mul(self.site_nodes);
        let most = MAX_HOSTS - 1;
        ensure!(
            (1..=most.into()).contains(&workers),
            "the sites have 1 to {most} nodes in all, not {workers}"
        );
        Ok(())
    }

    pub(crate) fn workers(&self) -> u64 {
        self.sites * self.site_nodes
    }

    /// The fewest tasks that use any one file.
    pub(crate) fn sharing(&self) -> u64 {
        self.tasks / self.files
    }

    pub(crate) fn distinct_bytes(&self) -> u64 {
        self.files * self.file_bytes
    }

    /// The settings of every node for one curve, apart from those of its cache.
    pub(crate) fn settings(&self, curve: Curve) -> Vec<Setting> {
        curve.settings().into_iter().chain(Thresholds::reference(self.scale).settings()).collect()
    }

    /// A limit in bytes that no cache reaches, because an experiment limits caches only by their number of files.
    pub(crate) fn cache_bytes(&self) -> Size {
        Size((2 * self.distinct_bytes()).max(1 << 30))
    }

    /// Each task's file. Dealing them round-robin puts the uses of one as far apart as can be.
    pub(crate) fn deal(&self) -> impl Iterator<Item = usize> {
        (0..self.files as usize).cycle().take(self.tasks as usize)
    }

    #[cfg(test)]
    pub(crate) fn example() -> Self {
        Self {
            files: 25,
            file_bytes: 1_000_000,
            cache_files: 5,
            tasks: 100,
            jobs: 1,
            sites: 3,
            site_nodes: 8,
            rate: Rate::mbit(8),
            scale: 64,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn files_are_dealt_evenly_and_far_apart(files in 1..40u64, more in 0..100u64) {
            let setup = Setup { files, tasks: files + more, ..Setup::example() };
            let deal: Vec<usize> = setup.deal().collect();
            prop_assert_eq!(deal.len() as u64, setup.tasks);
            for file in 0..files as usize {
                let uses: Vec<usize> = (0..deal.len()).filter(|&task| deal[task] == file).collect();
                prop_assert!((setup.sharing()..=setup.sharing() + 1).contains(&(uses.len() as u64)));
                prop_assert!(uses.windows(2).all(|pair| pair[1] - pair[0] == files as usize));
            }
        }
    }
}
