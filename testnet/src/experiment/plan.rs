//! The three experiments, and the points that their flags ask for.

use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use troc_model::units::Size;

use super::Setup;
use crate::lab::rate::Rate;
use crate::topology::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Name {
    /// Vary the shared data ratio: distinct files ÷ file uses
    Sdr,
    /// Vary the size of the files
    Size,
    /// Vary the size of the caches, and submit one job several times
    Cache,
}

/// The name, which is also that of the flag that the experiment varies.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["sdr", "size", "cache"][*self as usize])
    }
}

impl Name {
    pub(super) fn axis(self) -> &'static str {
        ["shared data ratio", "file size", "cache size"][self as usize]
    }

    /// What was published in 2007 for the reference set-up.
    pub(super) fn published(self) -> &'static str {
        match self {
            Self::Sdr => "BitTorrent 4× faster at 1% and 2× at 25%; FTP competitive at 75%",
            Self::Size => "FTP ahead at 1 MiB; about level at 64 MiB; BitTorrent far ahead at 256 MiB",
            Self::Cache => "a cache halves the mean job time; FTP ahead of BitTorrent",
        }
    }

    /// The value of the varied parameter at this point.
    pub(super) fn label(self, setup: &Setup) -> String {
        match self {
            Self::Sdr => format!("{}%", (setup.files as f64 * 1e4 / setup.tasks as f64).round() / 100.0),
            Self::Size => Size(setup.file_bytes).to_string(),
            Self::Cache if setup.cache_files == 1 => "1 file".into(),
            Self::Cache => format!("{} files", setup.cache_files),
        }
    }

    /// `setup`, with the varied parameter taken from `other`.
    pub(super) fn align(self, setup: Setup, other: &Setup) -> Setup {
        match self {
            Self::Sdr => Setup { files: other.files, ..setup },
            Self::Size => Setup { file_bytes: other.file_bytes, ..setup },
            Self::Cache => Setup { cache_files: other.cache_files, ..setup },
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Parameters {
    /// Use the reference set-up: --scale 1 --rate 100mbit
    #[arg(long)]
    full: bool,
    /// What the default file sizes and the transfer thresholds are divided by [default: 64]
    #[arg(long, value_parser = value_parser!(u64).range(1..=65_536))]
    scale: Option<u64>,
    /// Each link's speed in each direction [default: 25mbit]
    #[arg(long)]
    rate: Option<Rate>,
    /// The links, in place of equal ones: even, uneven, homes, far, sites, or a TOML file
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "rate")]
    pub(super) topology: Option<Topology>,
    /// Shared data ratios, in percent [default: 1,25,75 for sdr; 25 for size; 100 for cache]
    #[arg(long, value_delimiter = ',', value_parser = percent)]
    sdr: Vec<f64>,
    /// File sizes, taken as they are [default: 1MiB,64MiB,256MiB for size, else 256MiB; divided by the scale]
    #[arg(long, value_delimiter = ',')]
    size: Vec<Size>,
    /// How many files a node's cache keeps [default: 0,1,5 for cache, else 5]
    #[arg(long, value_delimiter = ',')]
    cache: Vec<u64>,
    /// Tasks in a job [default: 25 for cache, else 100]
    #[arg(long)]
    tasks: Option<u64>,
    /// How often the job is submitted to one grid [default: 4 for cache, else 1]
    #[arg(long)]
    jobs: Option<u64>,
    /// Sites, beside that of the submitting node [default: 3, or 1 with --topology]
    #[arg(long)]
    sites: Option<u64>,
    /// One-slot nodes in each site [default: 8, or as many as the --topology has for each]
    #[arg(long)]
    site_nodes: Option<u64>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let value = text.trim().trim_end_matches('%').parse().ok();
    value.filter(|&value| value > 0.0 && value <= 100.0).ok_or("give a percentage above 0, up to 100")
}

impl Parameters {
    /// The experiment's points, in ascending order.
    pub(super) fn setups(&self, name: Name) -> Result<Vec<Setup>> {
        for (flag, values) in
            [(Name::Sdr, self.sdr.len()), (Name::Size, self.size.len()), (Name::Cache, self.cache.len())]
        {
            ensure!(
                flag == name || values <= 1,
                "this experiment varies --{name}, so --{flag} takes one value"
            );
        }
        let (sdrs, mebibytes, caches, tasks, jobs): (&[f64], &[u64], &[u64], _, _) = match name {
            Name::Sdr => (&[1.0, 25.0, 75.0], &[256], &[5], 100, 1),
            Name::Size => (&[25.0], &[1, 64, 256], &[5], 100, 1),
            Name::Cache => (&[100.0], &[256], &[0, 1, 5], 25, 4),
        };
        let scale = self.scale.unwrap_or(if self.full { 1 } else { 64 });
        let rate = match &self.topology {
            Some(topology) => topology.nodes[0].link.up.with_context(|| {
                format!("the first node of {topology} has no rate up, from which a job's limit follows; give it one")
            })?,
            None => self.rate.unwrap_or(Rate::mbit(if self.full { 100 } else { 25 })),
        };
        let sizes: Vec<Size> = mebibytes.iter().map(|count| Size((count << 20) / scale)).collect();
        let (tasks, jobs) = (self.tasks.unwrap_or(tasks), self.jobs.unwrap_or(jobs));
        let receivers = self.topology.as_ref().map(|topology| topology.receivers().len() as u64);
        let sites = self.sites.unwrap_or(if receivers.is_some() { 1 } else { 3 });
        let site_nodes = self.site_nodes.or(receivers.map(|count| count.div_ceil(sites.max(1)))).unwrap_or(8);

        let mut setups = Vec::new();
        for sdr in given_or(&self.sdr, sdrs) {
            let files = ((tasks as f64 * sdr / 100.0).round() as u64).max(1);
            for &Size(file_bytes) in given_or(&self.size, &sizes) {
                for &cache_files in given_or(&self.cache, caches) {
                    setups.push(Setup {
                        files,
                        file_bytes,
                        cache_files,
                        tasks,
                        jobs,
                        sites,
                        site_nodes,
                        rate,
                        scale,
                    });
                }
            }
        }
        setups.iter().try_for_each(Setup::check)?;
        setups.sort();
        setups.dedup();
        Ok(setups)
    }
}

fn given_or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        name: Name,
        #[command(flatten)]
        parameters: Parameters,
    }

    /// Each point's files, KiB a file, cached files, tasks, jobs and Mbit/s.
    fn points(line: &str) -> Result<Vec<[u64; 6]>> {
        let line = Line::try_parse_from(["experiment"].into_iter().chain(line.split(' ')))?;
        let brief =
            |s: Setup| [s.files, s.file_bytes >> 10, s.cache_files, s.tasks, s.jobs, s.rate.0 / 1_000_000];
        Ok(line.parameters.setups(line.name)?.into_iter().map(brief).collect())
    }

    #[test]
    fn the_defaults_are_the_reference_set_up_scaled_down() {
        assert_eq!(points("sdr").unwrap(), [1, 25, 75].map(|files| [files, 4096, 5, 100, 1, 25]));
        assert_eq!(points("size").unwrap(), [16, 1024, 4096].map(|kib| [25, kib, 5, 100, 1, 25]));
        assert_eq!(
            points("cache --full").unwrap(),
            [0, 1, 5].map(|cache| [25, 256 << 10, cache, 25, 4, 100])
        );
    }

    #[test]
    fn flags_win_and_points_that_coincide_are_measured_once() {
        let line = "sdr --full --rate 10mbit --tasks 8 --sdr 50%,1,2 --size 1MiB";
        assert_eq!(points(line).unwrap(), [1, 4].map(|files| [files, 1024, 5, 8, 1, 10]));
    }

    #[test]
    fn impossible_parameters_are_refused_by_name() {
        for (line, message) in [
            ("sdr --size 1MiB,2MiB", "varies --sdr, so --size takes one value"),
            ("sdr --sdr 0", "percentage"),
            ("size --tasks 0", "1 to 50000 tasks"),
            ("size --size 0", "16 bytes"),
            ("cache --sites 100", "not 800"),
        ] {
            let error = points(line).unwrap_err().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }
}
