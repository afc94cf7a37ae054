//! The options that say what a task gets. A job is submitted, retried and updated with the same ones.

use troc_model::internal::{Growing, Limits};
use troc_model::units::{Size, Span};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct LimitArgs {
    /// How many slots a task takes; also sets {cpus}, OMP_NUM_THREADS and the like
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// How much memory a task needs, and is held to; 1GiB..8GiB doubles it for a task that runs out
    #[arg(long, value_name = "SIZE[..SIZE]")]
    memory: Option<Growing<Size>>,
    /// How much disk a task needs, and is held to; a range doubles as for --memory
    #[arg(long, value_name = "SIZE[..SIZE]")]
    disk: Option<Growing<Size>>,
    /// How long a task may run; a range doubles as for --memory
    #[arg(long, value_name = "DURATION[..DURATION]")]
    time: Option<Growing<Span>>,
}

impl From<LimitArgs> for Limits {
    fn from(LimitArgs { cpus, memory, disk, time }: LimitArgs) -> Self {
        Self { cpus, memory, disk, time }
    }
}
