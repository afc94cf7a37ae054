//! Dealing slots to owners, and giving them to runs.

use troc_model::NodeId;
use troc_model::internal::Needs;

use super::Supplier;
use super::client::Client;
use super::run::{Run, Step};
use super::shares::Claim;
use crate::context::Context;
use crate::internal::{Action, Preemption, RunControl, RunId, Service};
use crate::ledger::Ledger;
use crate::message::{Grant, ToOwner};

/// What a guest must give up. A pause frees only its slots.
#[derive(PartialEq)]
enum Lack {
    Slots,
    Room,
}

impl Supplier {
    /// Brings leases and runs up to date with a change, and tells the owners that it concerns.
    pub(super) fn settle(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        self.deal(ledger, cx);
        while self.seat(ledger, cx) {
            self.deal(ledger, cx);
        }
        let mut surplus = Vec::new();
        for (&node, client) in &mut self.clients {
            // A queue that does not move would keep its inputs pinned, and its tasks from other nodes.
            if !client.grant.may_queue {
                let mut queue: Vec<_> = client.queued().collect();
                queue.sort_by_key(|(id, run)| (!run.is_paused(), id.assigned()));
                let mut load = client.seated().cpus;
                for (id, run) in queue {
                    load += run.needs.cpus;
                    surplus.extend((load > client.allowance() && !run.is_paused()).then_some((node, id)));
                }
            }
            for (&id, run) in client.runs.iter_mut().filter(|(_, run)| run.seated.is_some()) {
                match run.step {
                    Step::Ready => cx.act(Action::StartRun(node, id)),
                    Step::Paused { .. } => cx.act(Action::ControlRun(node, id, RunControl::Resume)),
                    _ => continue,
                }
                run.step = Step::Running(cx.now - run.elapsed(cx.now));
                cx.tell_owner(node, ToOwner::Reached { run: id, phase: run.phase(cx.now) });
            }
            if client.load() >= client.grant.slots.max(1) || client.want.slots <= client.load() {
                client.unused_since = None;
            } else if client.grant.slots > client.load() {
                client.unused_since.get_or_insert(cx.now);
            }
        }
        surplus.into_iter().for_each(|(node, run)| self.give_back(node, run, ledger, cx));
        let vitals = self.vitals();
        for (&node, client) in self.clients.iter_mut().filter(|(_, client)| client.told != Some(client.grant))
        {
            cx.tell_owner(node, client.lease(self.capacity, vitals, cx.now));
        }
    }

    /// Free slots go to anyone. What guests hold or are leased is then offered to the owners of this site.
    fn deal(&mut self, ledger: &Ledger, cx: &Context) {
        let is_welcome = |client: &Client| client.site == cx.own.site || cx.settings.welcomes(client.site);
        let (is_drained, is_ruled) = (self.service != Service::Open, self.conditions.is_ruled());
        let is_open = self.capacity.disk > 0 && !is_drained;
        let claim = |(&node, client): (&NodeId, &Client)| Claim {
            node,
            site: client.site,
            has: client.seated().cpus,
            usable: if is_open && is_welcome(client) {
                let most = cx.settings.stranger_slots.filter(|_| client.is_stranger).unwrap_or(u32::MAX);
                client.usable(cx.now).min(self.capacity.cpus).min(most)
            } else {
                0
            },
            grain: client.grain(),
            priority: client.want.priority,
            jobs: client.jobs.max(1),
            hoards: client.hoards(cx.now),
            turn: client.turn,
        };
        let mut claims: Vec<Claim> = self.clients.iter().map(claim).collect();
        let mut left = self.hand_out(&mut claims, (self.capacity - self.in_use()).cpus, false, ledger, cx);
        let guests: u32 =
            claims.iter().filter(|claim| claim.site != cx.own.site).map(|claim| claim.has).sum();
        let leased: Vec<u32> = claims.iter().map(|claim| claim.has).collect();
        if cx.settings.preemption == Preemption::Limited {
            left += guests + self.stopping().cpus;
            self.hand_out(&mut claims, left, true, ledger, cx);
        }
        let is_short = |claim: &Claim, slots: u32| claim.usable > slots && !claim.hoards;
        let short = claims.iter().zip(&leased).filter(|&(claim, &slots)| is_short(claim, slots)).count();
        for ((client, claim), slots) in self.clients.values_mut().zip(claims).zip(leased) {
            client.is_short = is_short(&claim, slots);
            let may_queue = slots > 0 && claim.usable > 0 && short == usize::from(client.is_short);
            client.grant = Grant {
                slots,
                reclaimable: claim.has - slots,
                may_queue,
                refused: !is_welcome(client),
                is_drained,
                is_ruled,
            };
        }
    }

    /// Gives the slots that are left over.
    fn hand_out(
        &self,
        claims: &mut [Claim],
        mut free: u32,
        own_only: bool,
        ledger: &Ledger,
        cx: &Context,
    ) -> u32 {
        let mut open: Vec<bool> = claims.iter().map(|claim| !own_only || claim.site == cx.own.site).collect();
        while free > 0
            && let Some(place) = self.shares.next(claims, |place| open[place], ledger, cx)
        {
            let claim = &mut claims[place];
            match claim.grain.min(claim.usable - claim.has) {
                step if step <= free => (claim.has, free) = (claim.has + step, free - step),
                // Slots are saved up for a wide task, or narrow ones would starve it.
                _ if claim.has == 0 && !claim.hoards => break,
                _ => open[place] = false,
            }
        }
        free
    }

    /// Seats queued runs within their leases. It says whether that has preempted a guest.
    fn seat(&mut self, ledger: &mut Ledger, cx: &mut Context) -> bool {
        let waiting = self.clients.iter().filter(|(_, client)| client.queued().next().is_some());
        let mut waiting: Vec<_> = waiting.map(|(&node, client)| (client.site != cx.own.site, node)).collect();
        waiting.sort();
        for (is_guest, node) in waiting {
            while let Some((id, needs)) = self.next_to_seat(node) {
                if !(self.in_use() + needs).fits(self.capacity) {
                    match self.victim(needs, cx).filter(|_| !is_guest) {
                        Some((guest, run, Lack::Slots)) => self.displace(guest, run, ledger, cx),
                        Some((guest, run, Lack::Room)) => self.hand_back(guest, run, ledger, cx),
                        None => break,
                    }
                    return true;
                }
                self.clients.entry(node).and_modify(|client| {
                    _ = client.runs.entry(id).and_modify(|run| run.seated = Some(cx.now))
                });
            }
        }
        false
    }

    /// With what it would take that it does not have yet.
    fn next_to_seat(&mut self, node: NodeId) -> Option<(RunId, Needs)> {
        let client = self.clients.get_mut(&node)?;
        let (id, needs, step) =
            client.next_in_queue().map(|(id, run)| (id, run.needs - run.taken(), run.step))?;
        if client.seated().cpus + needs.cpus <= client.allowance() {
            return Some((id, needs));
        }
        // A run that can start takes the seat of one whose inputs are still on their way.
        let mut seated = client.runs.values_mut().filter(|run| run.seated.is_some());
        seated
            .find(|run| step != Step::Staging && run.step == Step::Staging && needs.fits(run.needs))?
            .seated = None;
        Some((id, needs))
    }

    /// The guest's run with the least work to lose, if stopping guests is what it takes to make room.
    fn victim(&self, needs: Needs, cx: &Context) -> Option<(NodeId, RunId, Lack)> {
        let runs = self.clients.iter().flat_map(|(&node, client)| {
            client.runs.iter().map(move |(&id, run)| (node, id, run, client.site != cx.own.site))
        });
        let staying = runs.filter(|(_, _, run, _)| !run.is_leaving());
        let taken = |of_guests: bool| -> Needs {
            staying.clone().filter(|run| run.3 == of_guests).map(|(_, _, run, _)| run.taken()).sum()
        };
        let (own, all) = (needs + taken(false), needs + taken(false) + taken(true));
        if cx.settings.preemption == Preemption::None || all.fits(self.capacity) || !own.fits(self.capacity) {
            return None;
        }
        let lack = if (Needs { cpus: 0, ..all }).fits(self.capacity) { Lack::Slots } else { Lack::Room };
        let is_in_the_way = |run: &Run| run.seated.is_some() || lack == Lack::Room && run.is_paused();
        let guests = staying.filter(|(_, _, run, is_guest)| *is_guest && is_in_the_way(run));
        let (node, id, ..) = guests.min_by_key(|(_, _, run, _)| run.work(cx.now))?;
        Some((node, id, lack))
    }
}
