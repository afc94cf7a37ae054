use std::net::Ipv4Addr;

use super::members::{ListedMember, add_of_other_sites};
use super::*;

fn id(number: u8) -> NodeId {
    NodeId([number; 32])
}

fn node(number: u8, name: &str) -> ListedNode {
    ListedNode {
        id: id(number),
        name: name.into(),
        slots: 1,
        address: (Ipv4Addr::LOCALHOST, 1).into(),
        build: Build::CURRENT,
        rental: None,
        declines_to_relay: false,
        status: None,
    }
}

fn listed_by(site_name: &str, number: u8) -> ListedMember {
    let node = node(number, "node");
    let member = Member {
        id: node.id,
        name: node.name.clone(),
        site: SiteId([0; 32]),
        site_name: site_name.into(),
        grids: Vec::new(),
        is_stranger: false,
        rental: None,
        slots: node.slots,
        address: node.address,
    };
    ListedMember { member, node }
}

/// The bytes with which a site answers that has these nodes.
fn answer_with(nodes: Vec<ListedNode>) -> Vec<u8> {
    serde_json::to_vec(&Ok::<_, String>(Roster { roles: Vec::new(), nodes })).unwrap()
}

#[tokio::test]
async fn a_roster_is_refused_if_any_name_is_unfit_to_show() {
    let answer = |name: &str| answer_with(vec![node(1, "plain"), node(2, name)]);
    for is_from_stranger in [false, true] {
        let longest = "é".repeat(32);
        let roster = read_answer(&mut answer(&longest).as_slice(), is_from_stranger).await.unwrap();
        assert_eq!(roster.nodes[1].name, longest);
        for name in ["two\nlines", "\u{1b}[2J", &"n".repeat(65)] {
            let error = read_answer(&mut answer(name).as_slice(), is_from_stranger).await.err();
            assert_eq!(error.unwrap().to_string(), "a node's name is not fit to show", "{name:?}");
        }
    }
}

#[tokio::test]
async fn a_strangers_roster_is_read_only_up_to_a_lower_limit() {
    let limit = MAX_ANSWER_BYTES_OF_STRANGER as usize;
    let fitting = limit / answer_with(vec![node(1, "node")]).len();
    let answer = |nodes: usize| answer_with((0..nodes).map(|_| node(1, "node")).collect());
    assert_eq!(read_answer(&mut answer(fitting).as_slice(), true).await.unwrap().nodes.len(), fitting);

    let too_large = answer(2 * fitting);
    let mut unread = too_large.as_slice();
    assert!(read_answer(&mut unread, true).await.is_err());
    assert_eq!(too_large.len() - unread.len(), limit);
    assert_eq!(read_answer(&mut too_large.as_slice(), false).await.unwrap().nodes.len(), 2 * fitting);
}

#[test]
fn another_sites_roster_cannot_claim_this_node_or_one_that_is_listed() {
    let mut listed = vec![listed_by("own", 1)];
    let claims = [("far", 0), ("far", 1), ("far", 2), ("far", 2), ("farther", 2), ("farther", 3)];
    add_of_other_sites(&mut listed, claims.map(|(site, number)| listed_by(site, number)).into(), id(0));
    let sites =
        Vec::from_iter(listed.iter().map(|listed| (listed.member.id, listed.member.site_name.as_str())));
    assert_eq!(sites, [(id(1), "own"), (id(2), "far"), (id(3), "farther")]);
}

#[test]
fn a_node_is_asked_itself_only_if_the_roster_lacks_its_answer() {
    let with_paused = |number, paused| {
        let status = WorkerStatus {
            running: 0,
            paused,
            has_owned_tasks: false,
            unavailable: None,
            performance: None,
            mobility: 0.0,
        };
        ListedNode { status: Some(status), ..node(number, "node") }
    };
    let rented = ListedNode { rental: Some((id(0), 1)), ..with_paused(4, 7) };
    let nodes = vec![with_paused(0, 9), with_paused(1, 5), with_paused(2, 0), node(3, "no status"), rented];
    let roster = Roster { roles: Vec::new(), nodes };

    let question = Question {
        path: "/paused",
        answer_from_status: |status| (status.paused > 0).then_some(status.paused),
        includes_rented_nodes: true,
    };
    assert_eq!(question.look_up(&roster, id(0)), (vec![(id(1), 5), (id(4), 7)], vec![id(2), id(3)]));
    let without_rented = Question { includes_rented_nodes: false, ..question };
    assert_eq!(without_rented.look_up(&roster, id(0)), (vec![(id(1), 5)], vec![id(2), id(3)]));
}
