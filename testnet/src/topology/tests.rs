use super::*;

const MIB: u64 = 1 << 20;

fn built_in(name: &str) -> Topology {
    Topology::find(name).unwrap()
}

#[test]
fn the_limit_is_set_by_the_origin_a_downlink_a_site_or_all_uplinks_together() {
    for (name, mbit) in
        [("even", 25.0), ("uneven", 50.0), ("homes", 290.0 / 12.0), ("far", 25.0), ("sites", 25.0)]
    {
        let rate = 8.0 * MIB as f64 / built_in(name).limit(MIB).unwrap().as_secs_f64() / 0.96e6;
        assert!((rate - mbit).abs() < 0.001, "{name}: {rate}");
    }
    let one_slow_downlink = Topology::parse("", "nodes = [{ count = 3 }, { down = '8mbit' }]").unwrap();
    assert_eq!(one_slow_downlink.limit(960_000), Some(Duration::from_secs(1)));
    assert_eq!(Topology::flat([None; 3]).limit(MIB), None);
}

#[test]
fn delays_add_up_along_a_path_and_a_site_has_none_within() {
    let round_trip = |name, from, to| 2 * built_in(name).delay(from, to).as_millis();
    assert_eq!([round_trip("far", 0, 5), round_trip("far", 5, 5)], [80, 0]);
    assert_eq!(
        [(0, 3), (0, 4), (4, 7), (4, 8)].map(|(from, to)| round_trip("sites", from, to)),
        [0, 40, 0, 80]
    );
}

#[test]
fn another_number_of_nodes_keeps_the_origin_and_the_share_of_each_kind() {
    let uplinks = |count| {
        Vec::from_iter(
            built_in("uneven").resized(count).nodes.iter().map(|node| node.link.up.unwrap().0 / 1_000_000),
        )
    };
    assert_eq!(uplinks(4), [50, 10, 50, 100]);
    assert_eq!(uplinks(1), [50]);
    assert_eq!(built_in("sites").resized(12), built_in("sites"));
}

#[test]
fn a_file_as_an_editor_saves_it_gives_the_same_topology() {
    let saved = "\u{feff}# a lab\r\n\r\n[[nodes]]\r\nrate = '50 Mbit/s'\r\n\r\n[[nodes]]\r\ncount = 12\r\nrate = '100MBit'\r\nup = '0.02gbit'\r\n";
    assert_eq!(Topology::parse("homes", saved).unwrap(), built_in("Homes"));
}

#[test]
fn a_mistake_is_named() {
    for (text, cause) in [
        ("", "it has no node"),
        ("nodes = [{ speed = '1mbit' }]", "unknown field `speed`"),
        ("nodes = [{ rate = '25MB' }]", "like 25mbit"),
        ("nodes = [{}, { count = 0 }]", "table 2 of `nodes`: `count` must be at least 1"),
        ("nodes = [{ count = 9000 }, { count = 9000 }]", "at most 10000 nodes"),
        ("nodes = [{ delay = '20s' }]", "at most 500ms"),
        ("nodes = [{ site = 'east' }]", "there is no site `east`"),
        ("nodes = [{}]\nsites.east = {}", "site `east` has no node"),
        ("nodes = [{ site = 'east' }]\nsites.east = { count = 4 }", "belong in a table of nodes"),
    ] {
        let error = format!("{:#}", Topology::parse("file", text).unwrap_err());
        assert!(error.contains(cause), "{text}: {error}");
    }
    assert!("unevn".parse::<Topology>().unwrap_err().contains("even, uneven, homes, far, sites"));
}
