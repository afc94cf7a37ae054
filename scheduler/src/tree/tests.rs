//! Trees alone, in virtual time, from any state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use troc_model::{NodeId, SiteId};

use super::message::{Claim, Joiner, Position};
use super::*;
use crate::indices::Vitals;
use crate::internal::{Message, Settings, TICK};
use crate::message::Body;

const SITE: SiteId = SiteId([0; 32]);

enum Step {
    Tick,
    Deliver(Peer, Box<ToTree>),
    Search,
}

struct Host {
    tree: Tree,
    cx: Context,
    /// Its free slot, or the guest that holds it.
    guest: Option<SiteId>,
}

struct Site {
    rng: Rng,
    now: Duration,
    hosts: BTreeMap<NodeId, Host>,
    steps: BTreeMap<(Duration, u64), (NodeId, Step)>,
    planned: u64,
    /// What Kademlia has: the latest to announce themselves, dead or alive.
    records: VecDeque<NodeId>,
    /// These and the others do not hear each other.
    apart: BTreeSet<NodeId>,
    /// The nodes that have offered themselves to an owner.
    offers: Vec<NodeId>,
}

impl Site {
    fn new(seed: u64, nodes: usize, fanout: u32) -> Self {
        let (now, hosts, steps, records, apart, offers) = Default::default();
        let mut site =
            Self { rng: Rng::with_seed(seed), now, hosts, steps, planned: 0, records, apart, offers };
        (0..nodes).for_each(|_| site.add(fanout));
        site
    }

    fn add(&mut self, fanout: u32) {
        let node = NodeId(std::array::from_fn(|_| self.rng.u8(..)));
        let settings = Settings { tree: TreeSettings { fanout }, ..Settings::default() };
        let cx = Context::new(
            Peer { node, site: SITE, is_stranger: false, build: troc_model::internal::Build::CURRENT },
            1,
            settings,
        );
        self.hosts.insert(node, Host { tree: Tree::default(), cx, guest: None });
        let phase = self.rng.u64(..1000);
        self.plan(phase, node, Step::Tick);
    }

    fn plan(&mut self, delay_ms: u64, node: NodeId, step: Step) {
        self.planned += 1;
        assert!(self.steps.len() < 100_000, "messages multiply");
        self.steps.insert((self.now + Duration::from_millis(delay_ms), self.planned), (node, step));
    }

    fn nodes(&mut self) -> Vec<NodeId> {
        let mut nodes = Vec::from_iter(self.hosts.keys().copied());
        self.rng.shuffle(&mut nodes);
        nodes
    }

    fn act(&mut self, node: NodeId, change: impl FnOnce(&mut Tree, &mut Context)) {
        let Some(Host { tree, cx, .. }) = self.hosts.get_mut(&node) else { return };
        cx.now = self.now;
        change(tree, cx);
        let own = cx.own;
        let to_self =
            std::mem::take(&mut cx.to_self).into_iter().map(|message| Action::SendMessage(node, message));
        for action in Vec::from_iter(to_self.chain(cx.actions.drain(..))) {
            match action {
                Action::SendMessage(to, Message { body: Body::Tree(message), .. })
                    if self.connects(node, to) =>
                {
                    self.plan(if to == node { 0 } else { 5 }, to, Step::Deliver(own, message.into()));
                }
                Action::SendMessage(_, Message { body: Body::Offer { .. }, .. }) => self.offers.push(node),
                Action::SearchMembers(_) => self.plan(30, node, Step::Search),
                Action::AnnounceMaster(true) => {
                    self.records.retain(|other| *other != node);
                    self.records.push_front(node);
                    self.records.truncate(64);
                }
                _ => {}
            }
        }
    }

    fn connects(&self, one: NodeId, other: NodeId) -> bool {
        self.apart.contains(&one) == self.apart.contains(&other) && self.hosts.contains_key(&other)
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self.steps.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((at, _), (node, step)) = entry.remove_entry();
            let Some(guest) = self.hosts.get(&node).map(|host| host.guest) else { continue };
            self.now = at;
            match step {
                Step::Tick => {
                    self.plan(1000, node, Step::Tick);
                    let (free, held) = (guest.is_none().into(), guest.map(|site| (site, 1)).into_iter());
                    self.act(node, |tree, cx| {
                        tree.on_tick(Summary::of_node((1, free), held, Some((node, Vitals::default()))), cx)
                    });
                }
                Step::Deliver(from, message) => self.act(node, |tree, cx| {
                    tree.on_heard(from.node);
                    tree.on_message(from, *message, &Ledger::default(), cx);
                }),
                Step::Search => {
                    for other in self.rng.choose_multiple(self.records.clone(), 8) {
                        if self.connects(node, other) {
                            self.act(node, |tree, cx| tree.on_found(Peer { node: other, ..cx.own }, cx));
                        }
                    }
                    self.act(node, |tree, _| tree.on_searched());
                }
            }
        }
        self.now = end;
    }

    fn roles(&self) -> Vec<Role> {
        self.hosts.values().flat_map(|host| host.tree.roles(&host.cx)).collect()
    }

    fn edges(&self) -> BTreeMap<RoleId, Option<RoleId>> {
        self.roles().into_iter().map(|role| (role.id, role.parent)).collect()
    }

    fn is_stable(&self) -> bool {
        let (apart, others): (Vec<_>, Vec<_>) =
            self.roles().into_iter().partition(|role| self.apart.contains(&role.id.node));
        let workers = apart.iter().chain(&others).filter(|role| role.id.is_worker()).count();
        workers == self.hosts.len() && unstable_nodes(&apart).is_empty() && unstable_nodes(&others).is_empty()
    }

    /// Gives after how many ticks the tree was stable for good.
    #[track_caller]
    fn settle(&mut self, most: u32, what: &str) -> u32 {
        let (mut edges, mut since) = (self.edges(), 0);
        for tick in 1.. {
            self.run_for(TICK);
            if std::mem::replace(&mut edges, self.edges()) != edges || !self.is_stable() {
                since = tick;
                assert!(tick <= most, "{what}: not stable after {most} ticks");
            } else if tick > since + 12 {
                break;
            }
        }
        since
    }

    fn depth(&self) -> usize {
        let edges = self.edges();
        edges
            .keys()
            .map(|&role| std::iter::successors(edges[&role], |role| edges[role]).count())
            .max()
            .unwrap()
    }

    fn master(&self) -> RoleId {
        self.roles().into_iter().find(|role| role.parent.is_none()).unwrap().id
    }

    fn seek(&mut self, site: SiteId, slots: u32) -> Vec<NodeId> {
        let (owner, round) = (
            Peer {
                node: NodeId([1; 32]),
                site,
                is_stranger: false,
                build: troc_model::internal::Build::CURRENT,
            },
            self.planned,
        );
        let first = self.nodes()[0];
        self.offers.clear();
        self.plan(0, first, Step::Deliver(owner, ToTree::Seek(Seek { round, slots, nodes: 0 }).into()));
        self.run_for(TICK);
        let mut offers = std::mem::take(&mut self.offers);
        offers.sort();
        offers
    }
}

/// Makes up roles, lists and messages. Most name roles that exist.
struct Scrambler {
    rng: Rng,
    roles: Vec<RoleId>,
}

impl Scrambler {
    fn role(&mut self) -> RoleId {
        let role = self.roles[self.rng.usize(..self.roles.len())];
        match self.rng.u8(..20) {
            0 => RoleId { number: self.rng.u32(..5), ..role },
            1 => RoleId { node: NodeId([self.rng.u8(..); 32]), ..role },
            _ => role,
        }
    }

    fn number(&mut self) -> u32 {
        [0, 1, self.rng.u32(..100), u32::MAX][self.rng.usize(..4)]
    }

    fn summary(&mut self) -> Summary {
        let [nodes, height, suppliers, slots, free] = [(); 5].map(|()| self.number());
        let spare = self.rng.bool().then(|| (self.role().node, Vitals::default()));
        Summary {
            nodes,
            height: height as u8,
            suppliers,
            slots,
            free,
            guests: Vec::new(),
            spare,
            is_healing: self.rng.bool(),
        }
    }

    fn position(&mut self) -> Position {
        let root = Claim { rank: self.number() as u8, index: self.rng.u16(..), role: self.role() };
        Position { root, depth: self.number() as u8 }
    }

    fn children(&mut self) -> Vec<(RoleId, Summary)> {
        (0..self.rng.usize(..12)).map(|_| (self.role(), self.summary())).collect()
    }

    fn message(&mut self, from: u32, to: u32) -> ToTree {
        let (position, flag, hops) = (self.position(), self.rng.bool(), self.rng.u8(..));
        match self.rng.u8(..11) {
            0 => ToTree::Report { from, to, summary: self.summary(), round_trip: None },
            1 => ToTree::Position { from, to, position, is_reply: flag },
            2 => ToTree::Gone { from, to },
            3 => ToTree::Leave { from, to, heirs: self.children() },
            4 => ToTree::Dismiss { from, to },
            5 => ToTree::Move { to, instead_of: self.role(), parent: self.role(), position },
            6 => ToTree::Create {
                from,
                parent: flag.then(|| (self.role(), position)),
                children: self.children(),
            },
            7 => ToTree::Rival { to, claim: position.root, hops },
            8 => ToTree::Welcome { from, to, position, merges: flag },
            9 => ToTree::Seek(Seek { round: self.rng.u64(..), slots: self.number(), nodes: self.number() }),
            _ => {
                let joiner =
                    Joiner { claim: position.root, summary: self.summary(), children: self.number() };
                ToTree::Join { to, joiner, is_descending: flag, hops }
            }
        }
    }

    /// The parent of the role at a place, for each kind of wrong tree.
    fn parent(&mut self, kind: u64, place: usize, agents: &[RoleId]) -> Option<RoleId> {
        let (is_worker, next) = (self.roles[place].is_worker(), |role| {
            agents.iter().position(|other| *other == role).unwrap() + 1
        });
        match kind {
            // A chain, a cycle, and all under one agent.
            0 if !is_worker => agents.get(next(self.roles[place])).copied(),
            1 if !is_worker => Some(agents[next(self.roles[place]) % agents.len()]),
            2 => Some(agents[0]).filter(|&first| first != self.roles[place]),
            0 | 1 => self.rng.choice(agents).copied(),
            _ if !is_worker && self.rng.u8(..4) == 0 => None,
            _ => Some(self.role()),
        }
    }
}

fn scramble(site: &mut Site, kind: u64) {
    let (nodes, mut roles) = (site.nodes(), Vec::new());
    for (place, &node) in nodes.iter().enumerate() {
        roles.extend((0..=site.rng.u32(u32::from(place == 0)..3)).map(|number| RoleId { node, number }));
    }
    let agents: Vec<RoleId> = roles.iter().copied().filter(|role| !role.is_worker()).collect();
    let mut any = Scrambler { rng: site.rng.fork(), roles: roles.clone() };
    for (place, role) in roles.iter().enumerate() {
        let up = any.parent(kind, place, &agents).map(|parent| Uplink::new(parent, any.position(), site.now));
        let child = |(role, summary): (RoleId, Summary)| {
            (role, Child { expected: None, ..Child::expected(summary, 1, site.now) })
        };
        let children = any.children().into_iter().filter(|_| !role.is_worker()).map(child).collect();
        let seat = Seat { up, children, rank: any.number() as u8, ..Seat::default() };
        site.hosts.get_mut(&role.node).unwrap().tree.seats.insert(role.number, seat);
    }
    for _ in 0..3 * roles.len() {
        let (from, to, delay) = (any.role(), any.role(), any.rng.u64(..3000));
        let message = any.message(from.number, to.number);
        site.plan(
            delay,
            to.node,
            Step::Deliver(
                Peer {
                    node: from.node,
                    site: SITE,
                    is_stranger: false,
                    build: troc_model::internal::Build::CURRENT,
                },
                message.into(),
            ),
        );
    }
}

#[test]
fn any_state_becomes_a_stable_tree_that_stays_unchanged() {
    for seed in 0..std::env::var("TROC_TREE_SEEDS").map_or(150, |seeds| seeds.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let mut site = Site::new(seed, rng.usize(1..40), rng.u32(3..9));
        scramble(&mut site, seed % 5);
        site.settle(60, &format!("seed {seed}"));
        assert_eq!(site.seek(SITE, 1000), Vec::from_iter(site.hosts.keys().copied()), "seed {seed}");
    }
}

#[test]
fn the_depth_stays_logarithmic_while_nodes_come_and_go() {
    let mut site = Site::new(1, 150, 4);
    site.settle(20, "at first");
    for round in 0..12 {
        let master = site.master().node;
        for node in site.nodes().into_iter().take(50).chain([master]) {
            site.hosts.remove(&node);
        }
        site.settle(15, &format!("after loss {round}"));
        (site.hosts.len()..150).for_each(|_| site.add(4));
        site.settle(15, &format!("after growth {round}"));
        assert!(site.depth() <= 3 * 150_usize.ilog2() as usize / 2, "round {round}: {}", site.depth());
    }
}

#[test]
fn a_split_site_has_a_tree_on_each_side_and_then_one_again() {
    for seed in 0..20 {
        let mut site = Site::new(seed, 32, 4);
        site.settle(15, "at first");
        site.apart = site.nodes().into_iter().take(1 + seed as usize % 16).collect();
        site.settle(15, &format!("seed {seed}, split"));
        site.run_for(TICK * 100);
        site.apart.clear();
        site.settle(15, &format!("seed {seed}, mended"));
    }
}

#[test]
fn a_node_that_leaves_softly_orphans_nobody() {
    let mut site = Site::new(3, 40, 4);
    site.settle(15, "at first");
    for round in 0..8 {
        let agent = site.roles().into_iter().find(|role| !role.id.is_worker() && role.parent.is_some());
        let node = if round % 2 == 0 { site.master().node } else { agent.unwrap().id.node };
        site.act(node, Tree::on_stopping);
        site.hosts.remove(&node);
        site.run_for(TICK / 10);
        let edges = site.edges();
        assert!(edges.values().flatten().all(|parent| edges.contains_key(parent)), "round {round}");
        assert_eq!(edges.values().filter(|parent| parent.is_none()).count(), 1);
        site.settle(4, "afterwards");
    }
}

#[test]
fn demand_goes_to_free_slots_then_to_those_that_it_outranks_and_no_further() {
    let (mut site, [guest, other]) = (Site::new(4, 60, 4), [7, 8].map(|byte| SiteId([byte; 32])));
    let nodes = site.nodes();
    for (place, node) in nodes.iter().enumerate().skip(5) {
        site.hosts.get_mut(node).unwrap().guest = Some(if place < 12 { other } else { guest });
    }
    site.settle(15, "at first");
    let first = |count: usize| Vec::from_iter(BTreeSet::from_iter(nodes[..count].iter().copied()));
    assert_eq!(site.seek(guest, 5), first(5));
    assert_eq!(site.seek(guest, 12), first(12));
    let own = site.seek(SITE, 30);
    assert!(own.len() == 30 && first(5).iter().all(|node| own.contains(node)));
}

#[test]
fn no_role_is_taken_from_another_site() {
    let mut site = Site::new(5, 20, 3);
    site.settle(15, "at first");
    let (edges, roles) = (site.edges(), site.edges().into_keys().collect());
    let mut any = Scrambler { rng: Rng::with_seed(5), roles };
    for _ in 0..2000 {
        let (from, to) = (any.role(), any.role());
        let message = any.message(from.number, to.number);
        site.plan(
            0,
            to.node,
            Step::Deliver(
                Peer {
                    node: from.node,
                    site: SiteId([9; 32]),
                    is_stranger: false,
                    build: troc_model::internal::Build::CURRENT,
                },
                message.into(),
            ),
        );
    }
    assert_eq!((site.settle(0, "besieged"), site.edges()), (0, edges));
}
