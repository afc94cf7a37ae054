//! Finding suppliers. In each round the owner tells one master of each site how many slots it could use, and
//! the workers that hear of that offer themselves. While that is not enough, each round goes further.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::{GridId, MAX_SLOTS, NodeId, SiteId};

use super::Owner;
use super::backlog::{Backlog, Reach};
use crate::context::Context;
use crate::internal::{Action, Peer, Search, TICK};
use crate::message::Coverage;
use crate::tree::{Seek, ToTree};

/// However few tasks wait, about so many nodes of this site are asked, and as many of all others. Among them
/// may be some that have the inputs, or that are better.
const LEAST_NODES: u32 = 64;
const GROWTH: u32 = 4;
const ROUND_TIME: Duration = Duration::from_secs(2);
/// When a round has found all that it can, the next waits so long for each known supplier.
const PAUSE_PER_NODE: Duration = Duration::from_millis(50);
const SEARCH_INTERVAL: Duration = Duration::from_secs(3);
/// A site whose tree is broken for longer is taken to have no more nodes.
const DOUBT_TIME: Duration = Duration::from_secs(15);
/// How many nodes of a site are tried in one round, if none answers.
const MAX_TRIES: u8 = 4;
const MAX_SITES: usize = 4096;
/// An owner without jobs remembers so many suppliers, as the next job may use the same inputs.
const KEPT_SUPPLIERS: usize = 256;

#[derive(Default)]
pub(super) struct Canvass {
    /// For each other site, its master or a node that will pass a demand on to that, and the grids shared with it.
    masters: BTreeMap<SiteId, (Peer, Vec<GridId>)>,
    round: Option<Round>,
    /// How many rounds in a row have been too small.
    shortfalls: u32,
    next_round: Duration,
    next_search: Duration,
    is_searching: bool,
    doubts_since: Option<Duration>,
}

struct Round {
    number: u64,
    end: Duration,
    /// The order of the last job that it is for.
    jobs: u64,
    slots: u32,
    sites: BTreeMap<SiteId, Asked>,
    /// The nodes of other sites that have offered themselves, and whose grids are not known yet.
    unidentified: BTreeSet<NodeId>,
}

#[derive(Default)]
struct Asked {
    /// Whether any job may go there. Other sites are asked only so that `explain` can say why not.
    is_wanted: bool,
    tries: u8,
    answer: Option<(u32, Coverage)>,
    offers: u32,
}

impl Asked {
    fn coverage(&self) -> Option<Coverage> {
        self.answer.filter(|(nodes, _)| self.offers >= *nodes).map(|(_, coverage)| coverage)
    }
}

impl Backlog {
    fn wanted_slots(&self) -> u64 {
        let room = self.spec().max_running.unwrap_or(u64::MAX).saturating_sub(self.active);
        let waiting = self.pending.len() + (self.particular.len() + self.stragglers.len()) as u64;
        waiting.min(room) * u64::from(self.needs().cpus)
    }
}

impl Owner {
    fn wanted_slots(&self) -> u32 {
        self.turns.iter().map(|turn| self.jobs[&turn.job].wanted_slots()).sum::<u64>().min(u32::MAX.into())
            as u32
    }

    /// `is_news` that a job has been opened.
    pub(super) fn canvass(&mut self, is_news: bool, cx: &mut Context) {
        let (slots, canvass) = (self.wanted_slots(), &mut self.canvass);
        // The jobs that a round is for may have ended, and then its offers were passed over.
        canvass
            .round
            .take_if(|round| is_news && self.jobs.values().all(|backlog| backlog.order > round.jobs));
        if canvass.round.is_some() || !is_news && (slots == 0 || cx.now < canvass.next_round) {
            return;
        }
        let serial = cx.next_serial();
        let (number, (sites, unidentified)) =
            (serial.incarnation.rotate_left(32) ^ serial.count, Default::default());
        canvass.round =
            Some(Round { number, end: cx.now + ROUND_TIME, jobs: self.opened, slots, sites, unidentified });
        if (is_news || cx.now >= canvass.next_search) && !std::mem::replace(&mut canvass.is_searching, true) {
            canvass.next_search = cx.now + SEARCH_INTERVAL;
            cx.act(Action::SearchMembers(Search::OtherSites));
        }
        for (master, grids) in
            Vec::from_iter(canvass.masters.values().cloned()).into_iter().chain([(cx.own, Vec::new())])
        {
            self.seek(master, &grids, cx);
        }
    }

    fn seek(&mut self, peer: Peer, grids: &[GridId], cx: &mut Context) {
        let Canvass { round: Some(round), masters, shortfalls, .. } = &mut self.canvass else { return };
        let asked = round.sites.entry(peer.site).or_default();
        if asked.answer.is_some() || asked.tries == MAX_TRIES {
            return;
        }
        asked.tries += 1;
        asked.is_wanted |=
            self.jobs.values().any(|backlog| backlog.exclusion(peer, Some(grids), cx).is_none());
        let sites = if peer.site == cx.own.site { 1 } else { masters.len().max(1) as u32 };
        let share = |all: u32| match asked.is_wanted {
            true => all.div_ceil(sites).saturating_mul(GROWTH.saturating_pow(*shortfalls)),
            false => all.min(LEAST_NODES).div_ceil(sites),
        };
        cx.tell_tree(
            peer.node,
            ToTree::Seek(Seek { round: round.number, slots: share(round.slots), nodes: share(LEAST_NODES) }),
        );
    }

    pub(crate) fn on_found(&mut self, peer: Peer, grids: Vec<GridId>, cx: &mut Context) {
        let Canvass { round, masters, .. } = &mut self.canvass;
        if !round.as_mut().is_some_and(|round| round.unidentified.remove(&peer.node))
            && masters.len() < MAX_SITES
        {
            masters.entry(peer.site).or_insert((peer, Vec::new())).1 = grids.clone();
            self.seek(peer, &grids, cx);
        }
        self.welcome(peer, grids, cx);
        self.conclude_round(cx);
    }

    pub(crate) fn on_searched(&mut self, cx: &mut Context) {
        self.canvass.is_searching = false;
        self.conclude_round(cx);
    }

    pub(crate) fn on_offer(&mut self, from: Peer, number: u64, slots: u32, cx: &mut Context) {
        if self.jobs.is_empty() {
            return;
        }
        self.roster.meet(from, slots.min(MAX_SLOTS)).peer = from;
        let is_of_site = from.site == cx.own.site;
        if let Some(round) = self.canvass.round.as_mut().filter(|round| round.number == number) {
            round.sites.entry(from.site).and_modify(|asked| asked.offers = asked.offers.saturating_add(1));
            round.unidentified.extend((!is_of_site).then_some(from.node));
        }
        if is_of_site {
            self.welcome(from, Vec::new(), cx)
        } else {
            cx.act(Action::IdentifyMember(from.node))
        }
        self.conclude_round(cx);
    }

    pub(crate) fn on_sought(&mut self, from: Peer, number: u64, answer: (u32, Coverage), cx: &mut Context) {
        let Some(round) = self.canvass.round.as_mut().filter(|round| round.number == number) else { return };
        round.sites.entry(from.site).and_modify(|asked| asked.answer = Some(answer));
        self.canvass.masters.entry(from.site).and_modify(|(master, _)| *master = from);
        self.conclude_round(cx);
    }

    /// Puts a supplier to use, once its grids are known.
    fn welcome(&mut self, peer: Peer, grids: Vec<GridId>, cx: &mut Context) {
        let link = self.roster.links.get_mut(&peer.node).filter(|_| !self.jobs.is_empty());
        if link.is_some_and(|link| link.grids.replace(grids).is_none()) {
            self.recruit(cx);
            self.fill(peer.node, cx);
            self.consult(peer.node, None, cx);
            for job in self.jobs.keys().copied().collect::<Vec<_>>() {
                self.probe(job, peer.node, cx);
            }
        }
    }

    /// Ends the round if all has been heard, or its time is up.
    pub(super) fn conclude_round(&mut self, cx: &mut Context) {
        let (canvass, jobs) = (&mut self.canvass, &mut self.jobs);
        let is_complete = |round: &Round| {
            round.unidentified.is_empty()
                && round.sites.values().all(|asked| !asked.is_wanted || asked.coverage().is_some())
                && (!canvass.is_searching || jobs.values().all(|backlog| backlog.spec().site_only))
        };
        let was_complete = canvass.round.as_ref().is_some_and(is_complete);
        let Some(round) = canvass.round.take_if(|round| was_complete || cx.now >= round.end) else { return };
        if !was_complete {
            canvass
                .masters
                .retain(|site, _| round.sites.get(site).is_none_or(|asked| asked.answer.is_some()));
        }
        let covers = |coverage| {
            round
                .sites
                .values()
                .any(|asked| asked.is_wanted && asked.answer.is_some_and(|(_, it)| it == coverage))
        };
        let is_in_doubt = !was_complete || covers(Coverage::Unsure);
        canvass.doubts_since = is_in_doubt.then(|| canvass.doubts_since.unwrap_or(cx.now));
        let is_all =
            !covers(Coverage::Part) && canvass.doubts_since.is_none_or(|since| cx.now >= since + DOUBT_TIME);
        // Slots that stand idle show that it is not slots that are lacking.
        let grows = covers(Coverage::Part) && self.roster.idle.is_empty();
        canvass.shortfalls += u32::from(grows);
        canvass.next_round = cx.now
            + if grows { TICK / 2 } else { (PAUSE_PER_NODE * self.roster.links.len() as u32).max(TICK / 2) };
        for backlog in jobs.values_mut().filter(|backlog| backlog.order <= round.jobs) {
            backlog.reach = backlog.reach.max(if is_all { Reach::All } else { Reach::Some });
        }
        self.lift_holds(cx);
        self.fail_hopeless(cx);
        if self.jobs.values().any(|backlog| backlog.reach == Reach::None) {
            self.canvass(true, cx);
        }
    }

    /// For an owner without jobs.
    pub(super) fn rest(&mut self, cx: &mut Context) {
        (self.canvass.shortfalls, self.canvass.doubts_since) = (0, None);
        if self.roster.links.len() > KEPT_SUPPLIERS {
            let free =
                self.roster.links.values().filter(|link| !link.is_engaged() && link.peer.node != cx.own.node);
            let mut free: Vec<_> = free.map(|link| (std::cmp::Reverse(link.used), link.peer.node)).collect();
            free.sort();
            free.into_iter().skip(KEPT_SUPPLIERS - 1).for_each(|(_, node)| _ = self.roster.remove(node));
        }
    }
}
