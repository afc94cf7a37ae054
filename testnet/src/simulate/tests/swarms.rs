//! Swarms on shapes of network. The bounds are on virtual time, so they do not depend on the machine.

use crate::simulate::{Scenario, Summary, simulate};
use crate::topology::Topology;

const SIZE: u64 = 16 << 20;

/// Gives the file to every node, and says how many times the limit that has taken.
fn spread(topology: &Topology, seed: u64) -> (f64, Summary) {
    let receivers = topology.receivers().len();
    let text = format!(
        "check_invariants = false
        nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'a', count = {receivers}, slots = 1 }}]
        jobs = [{{ site = 'a', start = '10s', tasks = {receivers}, time = '1h', common_size = {SIZE} }}]"
    );
    let scenario = Scenario::parse(&text).unwrap().on(topology).until_downloads(receivers as u64);
    let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}"));
    assert_eq!(summary.downloads, receivers as u64, "{summary}");
    (summary.seconds_until_last_download() / topology.limit(SIZE).unwrap().as_secs_f64(), summary)
}

fn copies_into_sites(summary: &Summary) -> f64 {
    *summary.site_bytes.iter().max().unwrap() as f64 / SIZE as f64
}

#[test]
fn a_swarm_is_near_the_limit_on_every_built_in_topology() {
    // These bounds guard today's figures for this file, on which a swarm's start weighs more than on a large one.
    for (name, most) in [("even", 1.5), ("uneven", 1.8), ("homes", 1.25), ("far", 2.2), ("sites", 1.5)] {
        let (times_the_limit, _) = spread(&Topology::find(name).unwrap(), 1);
        assert!((1.0..most).contains(&times_the_limit), "{name}: {times_the_limit}");
    }
}

#[test]
fn a_file_enters_a_site_about_once_also_if_the_site_has_more_nodes_than_any_has_neighbours() {
    let (times_the_limit, summary) = spread(&Topology::find("sites").unwrap().resized(120), 1);
    assert!(
        times_the_limit < 2.0 && copies_into_sites(&summary) < 1.6,
        "{times_the_limit}, {:?}",
        summary.site_bytes
    );
}

#[test]
fn a_slow_link_without_delay_is_found_from_its_rate() {
    let text = "nodes = [{ count = 4, rate = '200mbit' }, { count = 4, rate = '200mbit', site = 'b' }]
        sites.b = { rate = '10mbit' }";
    let (times_the_limit, summary) = spread(&Topology::parse("no delay", text).unwrap(), 1);
    assert!(
        times_the_limit < 1.5 && copies_into_sites(&summary) < 1.4,
        "{times_the_limit}, {:?}",
        summary.site_bytes
    );
}

#[test]
fn a_far_origin_feeds_each_node_of_a_site_whose_own_uplinks_are_slow() {
    let text = "nodes = [{ rate = '200mbit' }, { count = 4, up = '2mbit', down = '20mbit', site = 'b' }]
        sites.b = { delay = '20ms' }";
    let (times_the_limit, _) = spread(&Topology::parse("thin uplinks", text).unwrap(), 1);
    assert!(times_the_limit < 2.0, "{times_the_limit}");
}

#[test]
fn on_random_links_every_node_gets_the_file_within_twice_the_limit() {
    for seed in 1..=8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.usize(3..10);
        let mut rate = |rates: &[u32]| rates[rng.usize(..rates.len())];
        let node =
            |_| format!("{{ up = '{}mbit', down = '{}mbit' }}", rate(&[2, 10, 30, 100]), rate(&[30, 100]));
        let text = format!("nodes = [{}]", Vec::from_iter((0..count).map(node)).join(", "));
        let (times_the_limit, _) = spread(&Topology::parse("random", &text).unwrap(), seed);
        assert!(times_the_limit < 2.0, "{text}: {times_the_limit}");
    }
}
