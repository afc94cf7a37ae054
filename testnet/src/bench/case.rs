//! The benchmarks: their work, and their targets.

use std::fmt;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use troc_model::INLINE_BYTES;
use troc_model::units::Size;

use super::borrowed::{PAUSES, SENSOR_PERIOD, STEP, STEPS};
use super::memory::TASKS_AWAITED;
use super::one_task::{CALLS, IDLE_TIME};
use super::open_job::CLIENTS;
use super::pipelines::FILES_PER_NODE;
use super::report::{Bound, Metric, TROC};
use super::simulated::{MOBILITY_SEEDS, TASKS_PER_NODE};
use super::spread::WITH_KILLS;
use super::task_rate::{FROM_ANOTHER_NODE, NO_SANDBOX, SLOTS};
use super::{heads, large_grid, software, tree};
use crate::experiment::Setup;
use crate::lab::network::{MAX_HOSTS, fit_in_lab};
use crate::lab::rate::Rate;
use crate::topology::{Machine, Topology};

/// How many times slower the slow node's link is.
pub(super) const SLOWDOWN: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Name {
    /// 64 MiB to 8 nodes at 100 Mbit/s
    #[value(name = "fan-out-8")]
    FanOut8,
    /// 16 MiB to 24 nodes at 25 Mbit/s
    #[value(name = "fan-out-24")]
    FanOut24,
    /// The same, with a relaying node killed halfway
    KilledRelay,
    /// The same, with one node on a link 5 times slower
    SlowNode,
    /// 64 MiB of FASTQ to 8 nodes at 100 Mbit/s
    Fastq,
    /// 16 MiB to 24 nodes on equal links, against the limit, and again with a quarter of them killed
    Even,
    /// The same, by BitTorrent only
    Bittorrent,
    /// The same for 32 MiB to 12 nodes whose uplinks differ
    Uneven,
    /// The same for 32 MiB to 12 nodes with slow uplinks
    Homes,
    /// The same for 16 MiB to 12 nodes that are 80 ms apart
    Far,
    /// The same for 32 MiB to 11 nodes in three sites with slow links between them
    Sites,
    /// `data get` of 2 GiB from one holder, unshaped
    GetFile,
    /// The same for a folder of 10,000 files of 4 KiB
    GetFolder,
    /// 48 tasks over 12 files of 16 MiB, on 8 nodes at 100 Mbit/s
    Affinity,
    /// Submit, status and cancel of a job of 1,000,000 tasks
    MillionTasks,
    /// 5,000 tasks of `true` on 2 slots, with and without the sandbox
    TaskRate,
    /// One task of `true` on a warm node, and then the idle node
    OneTask,
    /// 5,000 tasks of `true`, and a single one, with a cached venv, image or input folder of 30,000 files
    SoftwareRate,
    /// The --environment to 8 cold nodes at 100 Mbit/s, and again once the --wheel is installed in it
    SoftwareFanOut,
    /// Submitting 40,000 small inputs
    ManyInputs,
    /// 50,000 tasks that 8 clients add one at a time to an open job, beside a sweep
    OpenJob,
    /// A pipeline of 1,000 tasks of `true`, each of which waits for the one before
    Chain,
    /// Three stages on 8 nodes at 100 Mbit/s, with intermediates 10 times the input
    ThreeStages,
    /// The memory that a sweep over a list of 10,000,000 lines takes
    LongList,
    /// The memory that a pipeline of two steps and 1,000,000 tasks takes
    LargePipeline,
    /// The node's processor time for 2,000 calls of `troc submit`, beside that for 200
    ManyJobs,
    /// 5,000 empty calls of troc.Executor, and the round trip of one
    PythonCalls,
    /// A grid search of scikit-learn over an array of 200 MB, on 8 nodes at 100 Mbit/s
    PythonSearch,
    /// How soon a task stops once its machine's user is back
    Pause,
    /// What a task that checkpoints loses when its node is drained
    Drain,
    /// How soon a tree of 32 nodes is stable once its master, and then a third of them, are killed
    TreeKills,
    /// The same once it is split in two, and once that is mended
    TreeSplit,
    /// Joining, listing and using a site of 250 nodes
    LargeGrid,
    /// 8,000 tasks of 20 ms at a site that is 80 ms away, with a head and without
    FarSite,
    /// Simulated: ten tasks of 10 s for each of 10,000 nodes
    #[value(name = "simulated-heads-10k")]
    SimulatedHeads10k,
    /// Simulated: the same on 100,000 nodes
    #[value(name = "simulated-heads-100k")]
    SimulatedHeads100k,
    /// Simulated: 200,000 tasks on one node of 1,024 slots, and on one of 16
    SimulatedSlots,
    /// Simulated: 1 GiB to 2,000 nodes in 10 sites
    SimulatedSwarm,
    /// Simulated: the trees of 100 to 10,000 nodes that all start alone
    SimulatedTree,
    /// Simulated: 1,000,000 tasks of 10 s on 1,000 nodes
    SimulatedScale,
    /// Simulated: 100 sites, of which half are free riders
    SimulatedFavours,
    /// Simulated: 24 tasks of an hour on 30 nodes that stay, and on 30 that come and go
    SimulatedMobility,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Twist {
    None,
    KilledRelay,
    SlowNode,
    Fastq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FanOut {
    pub(super) size: Size,
    pub(super) nodes: u8,
    pub(super) rate: Rate,
    pub(super) twist: Twist,
}

/// One file from the first node of a topology to all the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spread {
    pub(super) size: Size,
    pub(super) topology: Topology,
    pub(super) is_bittorrent_only: bool,
    pub(super) declares_sites: bool,
    /// Whether troc runs a second time, with a quarter of the receivers killed halfway.
    pub(super) has_kills: bool,
}

impl Spread {
    fn of(size: Size, topology: Topology) -> Self {
        Self { size, topology, is_bittorrent_only: false, declares_sites: false, has_kills: true }
    }
}

/// An origin and 2,000 receivers in 10 sites, at the rates of the topology `sites`.
fn ten_sites() -> Topology {
    let three = built_in("sites");
    let site_of = |node: usize| (node.saturating_sub(1) / 200).checked_sub(1);
    let nodes = (0..=2000).map(|node| Machine { site: site_of(node), ..three.nodes[0] }).collect();
    Topology { name: "ten sites".into(), nodes, sites: vec![three.sites[0]; 9] }
}

fn built_in(name: &str) -> Topology {
    Topology::find(name).expect("it is built in")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Workload {
    FanOut(FanOut),
    Spread(Spread),
    GetFile { size: Size },
    GetFolder { files: u32, size: Size },
    Affinity(Setup),
    LargeJob { tasks: u64 },
    TaskRate { tasks: u64 },
    OneTask,
    SoftwareRate { tasks: u64, files: u32 },
    SoftwareFanOut { nodes: u8, rate: Rate },
    ManyInputs { files: u32 },
    OpenJob { tasks: u64 },
    Chain { tasks: u64 },
    ThreeStages { size: Size, nodes: u8, rate: Rate },
    LongList { tasks: u64 },
    LargePipeline { tasks: u64 },
    ManyJobs { jobs: u64 },
    PythonCalls { calls: u64 },
    PythonSearch { size: Size, nodes: u8, rate: Rate },
    Pause,
    Drain,
    TreeKills,
    TreeSplit,
    LargeGrid { nodes: u16 },
    FarSite { tasks: u64 },
    Simulated(Simulation),
}

impl Workload {
    /// Whether this is still the work that the targets are for. They hold with kills and declared sites or without.
    pub(super) fn is_unchanged_from(&self, usual: Self) -> bool {
        match (self, usual) {
            (Self::Spread(own), Self::Spread(usual)) => {
                (own.size, &own.topology) == (usual.size, &usual.topology)
            }
            (_, usual) => *self == usual,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Simulation {
    Swarm(Spread),
    Scale { tasks: u64 },
    Heads { nodes: u64 },
    Slots { tasks: u64 },
    Favours,
    Tree,
    Mobility,
}

impl Name {
    pub(super) fn workload(self) -> Workload {
        let fan_out = |mib, nodes, mbit, twist| {
            Workload::FanOut(FanOut { size: Size::mib(mib), nodes, rate: Rate::mbit(mbit), twist })
        };
        let spread = |mib, name| Spread::of(Size::mib(mib), built_in(name));
        match self {
            Self::FanOut8 => fan_out(64, 8, 100, Twist::None),
            Self::FanOut24 => fan_out(16, 24, 25, Twist::None),
            Self::KilledRelay => fan_out(16, 24, 25, Twist::KilledRelay),
            Self::SlowNode => fan_out(16, 24, 25, Twist::SlowNode),
            Self::Fastq => fan_out(64, 8, 100, Twist::Fastq),
            Self::Even => Workload::Spread(spread(16, "even")),
            Self::Bittorrent => Workload::Spread(Spread { is_bittorrent_only: true, ..spread(16, "even") }),
            Self::Uneven => Workload::Spread(spread(32, "uneven")),
            Self::Homes => Workload::Spread(spread(32, "homes")),
            Self::Far => Workload::Spread(spread(16, "far")),
            Self::Sites => Workload::Spread(spread(32, "sites")),
            Self::SimulatedSwarm => {
                Workload::Simulated(Simulation::Swarm(Spread::of(Size::mib(1024), ten_sites())))
            }
            Self::GetFile => Workload::GetFile { size: Size::mib(2048) },
            Self::GetFolder => Workload::GetFolder { files: 10_000, size: Size(4 << 10) },
            Self::Affinity => Workload::Affinity(Setup {
                files: 12,
                file_bytes: Size::mib(16).0,
                cache_files: 100_000,
                tasks: 48,
                jobs: 1,
                sites: 1,
                site_nodes: 8,
                rate: Rate::mbit(100),
                scale: 1,
            }),
            Self::MillionTasks => Workload::LargeJob { tasks: 1_000_000 },
            Self::TaskRate => Workload::TaskRate { tasks: 5000 },
            Self::OneTask => Workload::OneTask,
            Self::SoftwareRate => Workload::SoftwareRate { tasks: 5000, files: 30_000 },
            Self::SoftwareFanOut => Workload::SoftwareFanOut { nodes: 8, rate: Rate::mbit(100) },
            Self::ManyInputs => Workload::ManyInputs { files: 40_000 },
            Self::OpenJob => Workload::OpenJob { tasks: 50_000 },
            Self::Chain => Workload::Chain { tasks: 1000 },
            Self::ThreeStages => {
                Workload::ThreeStages { size: Size::mib(1), nodes: 8, rate: Rate::mbit(100) }
            }
            Self::LongList => Workload::LongList { tasks: 10_000_000 },
            Self::LargePipeline => Workload::LargePipeline { tasks: 1_000_000 },
            Self::ManyJobs => Workload::ManyJobs { jobs: 2000 },
            Self::PythonCalls => Workload::PythonCalls { calls: 5000 },
            Self::PythonSearch => {
                Workload::PythonSearch { size: Size(200_000_000), nodes: 8, rate: Rate::mbit(100) }
            }
            Self::Pause => Workload::Pause,
            Self::Drain => Workload::Drain,
            Self::TreeKills => Workload::TreeKills,
            Self::TreeSplit => Workload::TreeSplit,
            Self::LargeGrid => Workload::LargeGrid { nodes: 250 },
            Self::FarSite => Workload::FarSite { tasks: 8000 },
            Self::SimulatedHeads10k => Workload::Simulated(Simulation::Heads { nodes: 10_000 }),
            Self::SimulatedHeads100k => Workload::Simulated(Simulation::Heads { nodes: 100_000 }),
            Self::SimulatedSlots => Workload::Simulated(Simulation::Slots { tasks: 200_000 }),
            Self::SimulatedTree => Workload::Simulated(Simulation::Tree),
            Self::SimulatedMobility => Workload::Simulated(Simulation::Mobility),
            Self::SimulatedScale => Workload::Simulated(Simulation::Scale { tasks: 1_000_000 }),
            Self::SimulatedFavours => Workload::Simulated(Simulation::Favours),
        }
    }

    /// The columns that a metric's target is for.
    pub(super) fn judged(self, metric: Metric) -> &'static [&'static str] {
        match (self, metric) {
            (Self::TaskRate, Metric::TimesHyperqueue) => &[TROC, FROM_ANOTHER_NODE],
            (Self::TaskRate, Metric::PercentOfXargs) => &[NO_SANDBOX],
            (Self::SoftwareRate, _) => &[software::WITH_ENVIRONMENT, software::WITH_IMAGE],
            (Self::SimulatedTree, _) => &[TROC, tree::IN_SITES],
            (_, Metric::TimesWithoutKills) => &[WITH_KILLS],
            _ => &[TROC],
        }
    }

    /// What troc is to reach on the unchanged workload.
    pub(super) fn target(self, metric: Metric) -> Option<Bound> {
        Some(match (self, metric) {
            (Self::FanOut8 | Self::FanOut24, Metric::Copies) => Bound::AtMost(1.4),
            (Self::FanOut8 | Self::FanOut24, Metric::OriginCopies) => Bound::AtMost(1.3),
            (Self::KilledRelay | Self::SlowNode, Metric::Copies) => Bound::AtMost(2.0),
            (Self::Fastq, Metric::Copies) => Bound::AtMost(0.7),
            (Self::Even, Metric::TimesLimit) => Bound::MedianAndWorstAtMost(1.3, 1.6),
            (Self::Bittorrent, Metric::TimesLimit) => Bound::AtMost(1.6),
            (Self::Uneven, Metric::TimesLimit) => Bound::AtMost(1.4),
            (Self::Homes, Metric::TimesLimit) => Bound::AtMost(1.25),
            (Self::Far, Metric::TimesLimit) => Bound::AtMost(2.2),
            (Self::Sites | Self::SimulatedSwarm, Metric::TimesLimit) => Bound::AtMost(1.5),
            (Self::Sites, Metric::SiteCopies) => Bound::AtMost(1.2),
            (_, Metric::TimesWithoutKills) => Bound::AtMost(1.3),
            (Self::GetFile, Metric::PercentOfFtpRate) => Bound::AtLeast(70.0),
            (Self::GetFile | Self::GetFolder, Metric::NodeMemoryMib) => Bound::AtMost(150.0),
            (Self::GetFolder, Metric::TimesTar) => Bound::AtMost(5.0),
            (Self::Affinity, Metric::TimesLimit) => Bound::AtMost(1.25),
            (Self::Affinity, Metric::OriginCopies) => Bound::AtMost(1.15),
            (Self::MillionTasks, Metric::NodeMemoryMib) => Bound::AtMost(150.0),
            (_, Metric::SubmitSeconds | Metric::StatusSeconds | Metric::CancelSeconds) => Bound::AtMost(1.0),
            (Self::TaskRate, Metric::TimesHyperqueue) => Bound::AtLeast(1.2),
            (Self::TaskRate, Metric::PercentOfXargs) => Bound::AtLeast(60.0),
            (Self::OneTask, Metric::TimesXargs) => Bound::AtMost(10.0),
            (Self::OneTask, Metric::IdleMemoryMib) => Bound::AtMost(40.0),
            (Self::OneTask, Metric::IdlePercentOfCore) => Bound::AtMost(1.0),
            (Self::SimulatedScale | Self::SimulatedHeads100k, Metric::PercentBusy) => Bound::AtLeast(95.0),
            (Self::SimulatedHeads10k, Metric::PercentBusy) => Bound::AtLeast(97.0),
            (Self::SimulatedHeads10k, Metric::MostMessagesInASecond) => Bound::AtMost(2500.0),
            (Self::FarSite, Metric::PercentBusy) => Bound::AtLeast(90.0),
            (_, Metric::PercentOfDirectMessages) => Bound::AtMost(20.0),
            (_, Metric::TimesFewSlots) => Bound::AtMost(2.0),
            (_, Metric::WavesSeconds) => Bound::AtMost(25.0),
            (_, Metric::IdleCores) => Bound::AtMost(0.75),
            (_, Metric::PeersSeconds) => Bound::AtMost(3.0),
            (_, Metric::PercentListed) => Bound::AtLeast(100.0),
            (_, Metric::IdleDescriptors | Metric::BusyDescriptors) => Bound::AtMost(60.0),
            (_, Metric::PercentOfPlainRate) => Bound::AtLeast(80.0),
            (_, Metric::OneTaskSeconds | Metric::UncompressedCopies) => Bound::AtMost(1.0),
            (_, Metric::UpdateMibBeyondPackage) => Bound::AtMost(2.0),
            (_, Metric::FirstSubmitSeconds) => Bound::AtMost(10.0),
            (_, Metric::PercentOfSweepRate) => Bound::AtLeast(70.0),
            (_, Metric::MillisecondsPerLink) => Bound::AtMost(10.0),
            (_, Metric::TimesFasterThanThreeRuns) => Bound::AtLeast(4.0),
            (_, Metric::TimesFasterThanTaskvine) => Bound::AtLeast(1.0),
            (Self::LongList | Self::LargePipeline, Metric::NodeMemoryMib | Metric::CommandMemoryMib) => {
                Bound::AtMost(300.0)
            }
            (_, Metric::TimesProcessPool) => Bound::AtLeast(0.5),
            (_, Metric::TimesParsl | Metric::TimesDask) => Bound::AtLeast(3.0),
            (_, Metric::TimesFasterThanDask) => Bound::AtLeast(1.0),
            (Self::PythonSearch, Metric::OriginCopies) => Bound::AtMost(1.3),
            (Self::ManyJobs, Metric::TimesTenth) => Bound::AtMost(1.25),
            (_, Metric::TimesTenth) => Bound::AtMost(2.0),
            (_, Metric::PercentToFreeRiders | Metric::PercentToNewIdentities) => Bound::AtMost(15.0),
            (_, Metric::EarlyPercentToFreeRiders | Metric::EarlyPercentToNewIdentities) => {
                Bound::AtMost(15.0)
            }
            (_, Metric::PercentForNewcomer | Metric::EarlyPercentForNewcomer) => Bound::AtLeast(90.0),
            (_, Metric::SlowestPauseSeconds) => Bound::AtMost(1.0),
            (_, Metric::PercentLost) => Bound::AtMost(5.0),
            (_, Metric::PercentSoonerMobile) => Bound::AtLeast(30.0),
            (_, Metric::PercentSoonerStable) => Bound::AtLeast(0.0),
            (_, Metric::SecondsWithoutMaster | Metric::SecondsWithoutThird | Metric::SecondsMended) => {
                Bound::AtMost(15.0)
            }
            (_, Metric::OtherTasksLost) => Bound::AtMost(0.0),
            (_, Metric::TimesHundredNodes) => Bound::AtMost(2.0),
            _ => return None,
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FanOut(FanOut { size, nodes, rate, twist }) => {
                write!(f, "{size} to {nodes} nodes at {rate}")?;
                match twist {
                    Twist::None => Ok(()),
                    Twist::KilledRelay => write!(f, ", one killed halfway, timed for the others"),
                    Twist::SlowNode => write!(f, ", one {SLOWDOWN} times slower, timed for the others"),
                    Twist::Fastq => write!(f, ", of FASTQ"),
                }
            }
            Self::Spread(ref work) | Self::Simulated(Simulation::Swarm(ref work)) => {
                write!(
                    f,
                    "{} to {} nodes on the links of {}",
                    work.size,
                    work.topology.receivers().len(),
                    work.topology
                )?;
                f.write_str(if work.declares_sites { ", with its sites declared" } else { "" })?;
                f.write_str(if work.is_bittorrent_only { ", troc by BitTorrent only" } else { "" })
            }
            Self::GetFile { size } => write!(f, "{size} from one holder, unshaped"),
            Self::GetFolder { files, size } => write!(f, "{files} files of {size} from one holder, unshaped"),
            Self::Affinity(Setup { tasks, files, file_bytes, site_nodes, rate, .. }) => {
                let size = Size(file_bytes);
                write!(f, "{tasks} tasks over {files} files of {size}, on {site_nodes} nodes at {rate}")
            }
            Self::LargeJob { tasks } => write!(f, "{tasks} tasks, running on the 2 slots of their owner"),
            Self::TaskRate { tasks } => write!(f, "{tasks} tasks of `true` on {SLOTS} slots"),
            Self::OneTask => {
                write!(f, "The median of {CALLS} jobs of one `true`, and then {IDLE_TIME:?} idle")
            }
            Self::SoftwareRate { tasks, files } => {
                write!(
                    f,
                    "{tasks} tasks of `true` on another node's {SLOTS} slots, with {files} cached files"
                )
            }
            Self::SoftwareFanOut { nodes, rate } => {
                write!(f, "An environment to {nodes} cold nodes at {rate}")
            }
            Self::ManyInputs { files } => write!(f, "{files} inputs of {}", Size(software::FILE_BYTES)),
            Self::OpenJob { tasks } => write!(
                f,
                "{tasks} tasks of `true` on {SLOTS} slots, added one at a time by {CLIENTS} clients"
            ),
            Self::Chain { tasks } => write!(f, "A chain of {tasks} tasks of `true`"),
            Self::ThreeStages { size, nodes, rate } => write!(
                f,
                "Three stages over {FILES_PER_NODE} files of {size} for each of {nodes} nodes at {rate}"
            ),
            Self::LongList { tasks } => {
                write!(f, "`troc run` over a list of {tasks} lines, until up to {TASKS_AWAITED} have ended")
            }
            Self::LargePipeline { tasks } => {
                write!(f, "`troc run` of {tasks} tasks in two steps, until up to {TASKS_AWAITED} have ended")
            }
            Self::ManyJobs { jobs } => {
                write!(f, "{jobs} calls of `troc submit`, whose jobs wait for {SLOTS} slots")
            }
            Self::PythonCalls { calls } => write!(f, "{calls} empty calls from Python, on {SLOTS} slots"),
            Self::PythonSearch { size, nodes, rate } => {
                write!(f, "A grid search over an array of {size}, on {nodes} nodes at {rate}")
            }
            Self::Pause => {
                write!(f, "{PAUSES} changes of a file that a sensor reads every {SENSOR_PERIOD:?}")
            }
            Self::Drain => write!(f, "A task of {STEPS} steps of {STEP:?}, whose node is drained halfway"),
            Self::TreeKills => {
                write!(f, "{} nodes with a fan-out of {}, and a task on each", tree::NODES, tree::FANOUT)
            }
            Self::TreeSplit => write!(
                f,
                "{} nodes with a fan-out of {}, in two halves for {:?}",
                tree::NODES,
                tree::FANOUT,
                tree::SPLIT_TIME
            ),
            Self::LargeGrid { nodes } => write!(
                f,
                "{nodes} nodes of one slot, which join one by one and then run {} waves of tasks of {} s",
                large_grid::WAVES,
                large_grid::TASK_SECONDS
            ),
            Self::FarSite { tasks } => write!(
                f,
                "{tasks} tasks of {:?} on {} nodes of {} slots, at a site that is {:?} from the owner",
                heads::FAR_TASK_TIME,
                heads::FAR_NODES,
                heads::FAR_SLOTS,
                heads::ROUND_TRIP
            ),
            Self::Simulated(Simulation::Heads { nodes }) => {
                write!(
                    f,
                    "{} tasks of 10 s for each of {nodes} simulated nodes",
                    heads::TASKS_PER_SIMULATED_NODE
                )
            }
            Self::Simulated(Simulation::Slots { tasks }) => {
                write!(f, "{tasks} tasks of about 1 s on a simulated node of {} slots", heads::MANY_SLOTS)
            }
            Self::Simulated(Simulation::Tree) => write!(
                f,
                "Up to {} simulated nodes that all start alone, and are then idle",
                tree::SIMULATED_NODES
            ),
            Self::Simulated(Simulation::Mobility) => {
                write!(f, "24 tasks of an hour on 30 simulated nodes, the mean of {MOBILITY_SEEDS} seeds")
            }
            Self::Simulated(Simulation::Scale { tasks }) => {
                write!(f, "{tasks} tasks of 10 s on {} simulated nodes", tasks / TASKS_PER_NODE)
            }
            Self::Simulated(Simulation::Favours) => f.write_str(
                "50 traders, 50 free riders and 10 newcomers, from 40 to 60 simulated minutes after those join. \
                 The early figures are from 20 to 40 minutes after, and the busy slots from both windows",
            ),
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Changes {
    /// Another size for each file
    #[arg(long)]
    size: Option<Size>,
    /// Another number of receivers, for the benchmarks of one file to many nodes, affinity, three-stages and
    /// python-search, or of nodes for large-grid
    #[arg(long, value_parser = value_parser!(u8).range(2..MAX_HOSTS.into()))]
    nodes: Option<u8>,
    /// Another speed of all links, for the same
    #[arg(long)]
    rate: Option<Rate>,
    /// Other links, for the benchmarks that have a topology: even, uneven, homes, far, sites, or a TOML file
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "rate")]
    topology: Option<Topology>,
    /// Make each site of the topology a troc site [default: all nodes are of one]
    #[arg(long)]
    declare_sites: bool,
    /// Leave out the run in which a quarter of the nodes are killed
    #[arg(long)]
    no_kills: bool,
    /// Another number of files, for get-folder, software-rate and many-inputs
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    files: Option<u32>,
    /// Another number of tasks, for the benchmarks that name one, of jobs for many-jobs, and of calls for python-calls
    #[arg(long, value_parser = value_parser!(u64).range(1..=10_000 * TASKS_PER_NODE))]
    tasks: Option<u64>,
}

impl Changes {
    pub(super) fn apply(&self, workload: Workload) -> Result<Workload> {
        let resized = |size| {
            let size = self.size.unwrap_or(size);
            ensure!(
                size.0 > INLINE_BYTES,
                "--size must be over {INLINE_BYTES} bytes, or the file is not fetched"
            );
            Ok(size)
        };
        let many = |tasks| {
            let (tasks, least) = (self.tasks.unwrap_or(tasks), 10 * TASKS_PER_NODE);
            ensure!(
                tasks >= least,
                "--tasks must be at least {least} for million-tasks, long-list, large-pipeline and simulated-scale"
            );
            Ok(tasks)
        };
        let respread = |work: Spread| {
            let mut topology = self.topology.clone().unwrap_or(work.topology);
            topology =
                topology.resized(self.nodes.map_or(topology.nodes.len(), |nodes| usize::from(nodes) + 1));
            if let Some(rate) = self.rate {
                topology = Topology {
                    name: format!("all at {rate}"),
                    ..Topology::flat(vec![Some(rate); topology.nodes.len()])
                };
            }
            ensure!(
                topology.receivers().len() >= 2,
                "{topology} needs at least 3 nodes: the origin, and 2 receivers"
            );
            ensure!(
                topology.limit(work.size.0).is_some(),
                "{topology} has no limit to measure against; give its links rates"
            );
            Ok(Spread {
                size: resized(work.size)?,
                topology,
                declares_sites: self.declare_sites,
                has_kills: !self.no_kills,
                ..work
            })
        };
        let has_topology =
            matches!(workload, Workload::Spread(_) | Workload::Simulated(Simulation::Swarm(_)));
        ensure!(
            has_topology || self.topology.is_none(),
            "--topology is for even, bittorrent, uneven, homes, far, sites and simulated-swarm; name one of those"
        );
        Ok(match workload {
            Workload::Spread(work) => {
                let work = respread(work)?;
                fit_in_lab(&work.topology)?;
                Workload::Spread(work)
            }
            Workload::Simulated(Simulation::Swarm(work)) => Workload::Simulated(Simulation::Swarm(Spread {
                declares_sites: false,
                has_kills: true,
                ..respread(work)?
            })),
            Workload::FanOut(FanOut { size, nodes, rate, twist }) => {
                let (nodes, rate) = (self.nodes.unwrap_or(nodes), self.rate.unwrap_or(rate));
                Workload::FanOut(FanOut { size: resized(size)?, nodes, rate, twist })
            }
            Workload::GetFile { size } => Workload::GetFile { size: resized(size)? },
            Workload::GetFolder { files, size } => {
                Workload::GetFolder { files: self.files.unwrap_or(files), size: self.size.unwrap_or(size) }
            }
            Workload::Affinity(setup) => Workload::Affinity(Setup {
                file_bytes: resized(Size(setup.file_bytes))?.0,
                site_nodes: self.nodes.map_or(setup.site_nodes, u64::from),
                rate: self.rate.unwrap_or(setup.rate),
                ..setup
            }),
            Workload::LargeJob { tasks } => Workload::LargeJob { tasks: many(tasks)? },
            Workload::TaskRate { tasks } => Workload::TaskRate { tasks: self.tasks.unwrap_or(tasks) },
            Workload::SoftwareRate { tasks, files } => Workload::SoftwareRate {
                tasks: self.tasks.unwrap_or(tasks),
                files: self.files.unwrap_or(files),
            },
            Workload::SoftwareFanOut { nodes, rate } => Workload::SoftwareFanOut {
                nodes: self.nodes.unwrap_or(nodes),
                rate: self.rate.unwrap_or(rate),
            },
            Workload::OpenJob { tasks } => Workload::OpenJob { tasks: self.tasks.unwrap_or(tasks) },
            Workload::Chain { tasks } => Workload::Chain { tasks: self.tasks.unwrap_or(tasks) },
            Workload::LongList { tasks } => Workload::LongList { tasks: many(tasks)? },
            Workload::LargePipeline { tasks } => Workload::LargePipeline { tasks: many(tasks)? },
            Workload::ManyJobs { jobs } => Workload::ManyJobs { jobs: self.tasks.unwrap_or(jobs).max(10) },
            Workload::ThreeStages { size, nodes, rate } => Workload::ThreeStages {
                size: resized(size)?,
                nodes: self.nodes.unwrap_or(nodes),
                rate: self.rate.unwrap_or(rate),
            },
            Workload::PythonCalls { calls } => Workload::PythonCalls { calls: self.tasks.unwrap_or(calls) },
            Workload::PythonSearch { size, nodes, rate } => Workload::PythonSearch {
                size: resized(size)?,
                nodes: self.nodes.unwrap_or(nodes),
                rate: self.rate.unwrap_or(rate),
            },
            Workload::LargeGrid { nodes } => {
                Workload::LargeGrid { nodes: self.nodes.map_or(nodes, u16::from) }
            }
            Workload::FarSite { tasks } => Workload::FarSite { tasks: self.tasks.unwrap_or(tasks) },
            Workload::Simulated(Simulation::Heads { nodes }) => Workload::Simulated(Simulation::Heads {
                nodes: self.tasks.map_or(nodes, |tasks| tasks.div_ceil(heads::TASKS_PER_SIMULATED_NODE)),
            }),
            Workload::Simulated(Simulation::Slots { tasks }) => {
                Workload::Simulated(Simulation::Slots { tasks: self.tasks.unwrap_or(tasks) })
            }
            Workload::ManyInputs { files } => Workload::ManyInputs { files: self.files.unwrap_or(files) },
            Workload::Simulated(Simulation::Scale { tasks }) => {
                Workload::Simulated(Simulation::Scale { tasks: many(tasks)? })
            }
            _ => workload,
        })
    }
}
