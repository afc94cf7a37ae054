//! What a node takes at quiet points, and whether that grows.

use serde::Serialize;
use troc_model::units::Size;

use crate::statistics::Spread;

/// With fewer quiet points than this, a node is still warming up, and growth is not judged.
pub(super) const MIN_SAMPLES: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Sample {
    /// What the node's own process has resident.
    pub(super) memory_bytes: u64,
    pub(super) descriptors: u64,
    pub(super) threads: u64,
    /// The number of processes: the node's own, and its keepers.
    pub(super) processes: u64,
    /// What its disk holds besides cached copies.
    pub(super) disk_bytes: u64,
}

pub(super) struct Resource {
    pub(super) name: &'static str,
    amount: fn(&Sample) -> u64,
    is_bytes: bool,
    /// How much more a late figure may be than an early one. Pools, the allocator and the journal vary this much.
    allowance: u64,
}

pub(super) const RESOURCES: [Resource; 5] = [
    Resource { name: "memory", amount: |sample| sample.memory_bytes, is_bytes: true, allowance: 24 << 20 },
    Resource { name: "descriptors", amount: |sample| sample.descriptors, is_bytes: false, allowance: 16 },
    Resource { name: "threads", amount: |sample| sample.threads, is_bytes: false, allowance: 12 },
    Resource { name: "processes", amount: |sample| sample.processes, is_bytes: false, allowance: 12 },
    Resource { name: "disk", amount: |sample| sample.disk_bytes, is_bytes: true, allowance: 8 << 20 },
];

impl Resource {
    /// Shows the early and the late amount, like `31 to 33`.
    pub(super) fn change(&self, usage: &NodeUsage) -> String {
        let show = |sample| match (self.amount)(sample) {
            bytes if self.is_bytes => Size(bytes).to_string(),
            count => count.to_string(),
        };
        format!("{} to {}", show(&usage.early), show(&usage.late))
    }
}

#[derive(Serialize)]
pub(super) struct NodeUsage {
    pub(super) node: String,
    pub(super) is_never_restarted: bool,
    /// The medians of the first third of the samples.
    early: Sample,
    /// The medians of the last third.
    late: Sample,
    pub(super) samples: Vec<Sample>,
}

impl NodeUsage {
    pub(super) fn new(node: &str, is_never_restarted: bool, samples: Vec<Sample>) -> Self {
        let third = samples.len().div_ceil(3);
        let (early, late) = (medians(&samples[..third]), medians(&samples[samples.len() - third..]));
        Self { node: node.into(), is_never_restarted, early, late, samples }
    }

    /// Describes each resource that has grown by more than its allowance.
    pub(super) fn excesses(&self) -> Vec<String> {
        let has_grown = |resource: &&Resource| {
            let [early, late] = [&self.early, &self.late].map(resource.amount);
            self.samples.len() >= MIN_SAMPLES && late > early + resource.allowance
        };
        let describe = |resource: &Resource| {
            format!("{} of {}, from {}", resource.name, self.node, resource.change(self))
        };
        RESOURCES.iter().filter(has_grown).map(describe).collect()
    }
}

fn medians(samples: &[Sample]) -> Sample {
    let median = |amount: fn(&Sample) -> u64| {
        Spread::of(samples.iter().map(|sample| amount(sample) as f64))
            .map_or(0, |spread| spread.median as u64)
    };
    Sample {
        memory_bytes: median(|sample| sample.memory_bytes),
        descriptors: median(|sample| sample.descriptors),
        threads: median(|sample| sample.threads),
        processes: median(|sample| sample.processes),
        disk_bytes: median(|sample| sample.disk_bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excesses(descriptors: &[u64]) -> Vec<String> {
        let samples = descriptors.iter().map(|&descriptors| Sample { descriptors, ..Sample::default() });
        NodeUsage::new("n0", true, samples.collect()).excesses()
    }

    #[test]
    fn a_steady_leak_is_growth_and_a_peak_or_a_short_warm_up_is_not() {
        assert_eq!(excesses(&[30, 33, 36, 39, 42, 45, 48, 51, 54]), ["descriptors of n0, from 33 to 51"]);
        assert!(excesses(&[30, 33, 31, 35, 30, 32, 31, 90, 34]).is_empty());
        assert!(excesses(&[10, 30, 50]).is_empty());
        assert!(excesses(&[]).is_empty());
    }
}
