//! Holding jobs and runs to the rules.

use std::sync::Arc;
use std::time::Duration;

use troc_model::internal::Request;
use troc_model::rules::{Rule, Value};
use troc_model::{JobId, NodeId};

use super::Supplier;
use super::client::Client;
use crate::context::Context;
use crate::internal::{Assessment, Decision, Peer, Service, Unscored};
use crate::ledger::Ledger;
use crate::message::{NodeStatus, ToOwner};
use crate::rules::{Candidate, Usage};

/// How many of an owner's jobs are remembered, beside those that have runs here.
const MAX_PETITIONS: usize = 256;
const MAX_STRANGERS_PETITIONS: usize = 8;
/// How long a job is remembered after its owner has last mentioned it.
const PETITION_TIME: Duration = Duration::from_secs(30);
/// How much faster the priority of this site's own jobs rises.
const OWN_SITE_AGEING: f64 = 2.0;

/// A job that its owner wants to run here.
pub(super) struct Petition {
    request: Arc<Request>,
    rules: Vec<Rule>,
    mentioned: Duration,
    /// How long soft rules have kept it waiting, by this node's own clock.
    waited: Duration,
    /// What its owner was last told.
    told: Option<Decision>,
}

impl Petition {
    fn candidate(&self, owner: Peer) -> Candidate<'_> {
        Candidate { owner, request: &self.request, rules: &self.rules }
    }
}

impl Client {
    fn peer(&self, node: NodeId) -> Peer {
        Peer {
            node,
            site: self.site,
            is_stranger: self.is_stranger,
            build: troc_model::internal::Build::FIRST,
        }
    }

    fn has_runs_of(&self, job: JobId) -> bool {
        self.runs.keys().any(|run| run.job == job)
    }
}

impl Supplier {
    /// Notes what an owner says of a job, and whether that makes sense.
    pub(super) fn note(&mut self, node: NodeId, job: JobId, request: Arc<Request>, cx: &mut Context) -> bool {
        let Some(client) = self.clients.get_mut(&node).filter(|client| !client.grant.refused) else {
            return false;
        };
        if let Some(known) = client.petitions.get_mut(&job).filter(|known| known.request == request) {
            known.mentioned = cx.now;
            return true;
        }
        let Ok(rules) = request.rules() else { return false };
        if client.petitions.len() >= if client.is_stranger { MAX_STRANGERS_PETITIONS } else { MAX_PETITIONS }
        {
            let idle = client.petitions.iter().filter(|(job, _)| !client.has_runs_of(**job));
            let stalest = idle.min_by_key(|(_, petition)| petition.mentioned).map(|(job, _)| *job);
            stalest.inspect(|job| _ = client.petitions.remove(job));
        }
        let has_rules = !rules.is_empty();
        let petition = Petition { request, rules, mentioned: cx.now, waited: Duration::ZERO, told: None };
        client.petitions.insert(job, petition);
        if has_rules {
            self.watch(cx);
        }
        true
    }

    pub(super) fn watch(&mut self, cx: &mut Context) {
        let petitions = self.clients.values().flat_map(|client| client.petitions.values());
        let mut of_jobs = petitions.flat_map(|petition| &petition.rules).peekable();
        self.jobs_have_rules = of_jobs.peek().is_some();
        self.conditions.watch(of_jobs, cx);
    }

    pub(super) fn age_petitions(&mut self, cx: &mut Context) {
        for client in self.clients.values_mut() {
            client.petitions.retain(|&job, petition| {
                if matches!(petition.told, Some(Decision::Forward | Decision::Wait)) {
                    petition.waited += crate::TICK;
                }
                cx.now < petition.mentioned + PETITION_TIME || client.runs.keys().any(|run| run.job == job)
            });
        }
        self.watch(cx);
    }

    pub(super) fn has_rules(&self) -> bool {
        self.jobs_have_rules || self.conditions.is_ruled()
    }

    fn usage(&self, cx: &Context) -> Usage {
        let guests = self.clients.values().filter(|client| client.site != cx.own.site);
        let seated = guests.flat_map(|client| client.runs.values()).filter(|run| run.seated.is_some());
        Usage { slots: self.in_use().cpus, guests: seated.count() as u32 }
    }

    fn assess(&self, node: NodeId, job: JobId, usage: Usage, cx: &Context) -> Option<Assessment> {
        let client = self.clients.get(&node)?;
        let petition = client.petitions.get(&job)?;
        let pace = if client.site == cx.own.site { OWN_SITE_AGEING } else { 1.0 };
        let priority = pace * petition.waited.div_duration_f64(cx.settings.ageing.0);
        self.conditions.assess(&petition.candidate(client.peer(node)), usage, priority, cx)
    }

    /// Says whether one more task of a job may run. Its owner hears of that if it is `due` or has changed.
    pub(super) fn judge(
        &mut self,
        node: NodeId,
        job: JobId,
        due: impl Fn(bool) -> bool,
        cx: &mut Context,
    ) -> bool {
        let mut assessment = self.assess(node, job, self.usage(cx), cx);
        let decision = assessment.as_ref().map(|assessment| assessment.decision);
        let may_run = decision == Some(Decision::Run);
        if let Some(client) = self.clients.get_mut(&node)
            && let Some(petition) = client.petitions.get_mut(&job)
            && (std::mem::replace(&mut petition.told, decision) != decision || due(may_run))
        {
            assessment.iter_mut().filter(|_| client.is_stranger).for_each(Assessment::conceal);
            cx.tell_owner(node, ToOwner::Assessed { job, assessment });
        }
        may_run
    }

    /// Pauses, frees or gives back each run, as the rules and the node's service now have it. The
    /// caller must [settle](Self::settle).
    pub(super) fn review(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        let runs =
            self.clients.iter().flat_map(|(&node, client)| client.runs.iter().map(move |run| (node, run)));
        let runs = runs.filter(|(_, (_, run))| run.seated.is_some() || run.is_paused());
        // Each is judged as if only those before it ran, so that no more are stopped than need be.
        let mut begun: Vec<_> = runs
            .map(|(node, (&id, run))| {
                (run.seated.is_none(), std::cmp::Reverse(run.elapsed(cx.now)), node, id)
            })
            .collect();
        begun.sort();
        let mut usage = Usage::default();
        for (.., node, id) in begun {
            let client = &self.clients[&node];
            let bars =
                |petition: &Petition| self.conditions.bars(&petition.candidate(client.peer(node)), usage, cx);
            let is_barred =
                self.service > Service::Finishing || client.petitions.get(&id.job).is_some_and(bars);
            if !is_barred {
                usage.slots += client.runs[&id].needs.cpus;
                usage.guests += u32::from(client.site != cx.own.site);
            }
            self.set_barred(node, id, is_barred, ledger, cx);
        }

        let petitions = self
            .clients
            .iter()
            .flat_map(|(&node, client)| client.petitions.keys().map(move |&job| (node, job)));
        for (node, job) in petitions.collect::<Vec<_>>() {
            if self.service != Service::Open || self.has_rules() && !self.judge(node, job, |_| false, cx) {
                let runs = self.clients[&node].runs.iter();
                let queued =
                    runs.filter(|(id, run)| id.job == job && run.seated.is_none() && !run.has_started());
                for id in queued.map(|(&id, _)| id).collect::<Vec<_>>() {
                    self.give_back(node, id, ledger, cx);
                }
            }
        }
    }

    pub(crate) fn context(&self, cx: &Context) -> Vec<(String, Option<(Value, f64)>)> {
        self.conditions.list(self.usage(cx), cx)
    }

    pub(crate) fn assess_any(&self, cx: &Context) -> Assessment {
        self.conditions.assess_any(self.usage(cx), cx)
    }

    pub(crate) fn rules_per_job(&self) -> Vec<Unscored> {
        self.conditions.per_job()
    }

    pub(crate) fn unavailable(&self, for_stranger: bool, cx: &Context) -> Option<String> {
        let reason = match self.service {
            Service::Leaving => "it is stopping",
            _ if self.capacity.cpus == 0 => "it has no slots",
            Service::Finishing => "it is being released",
            Service::Drained => "it is drained; `troc node resume` there ends that",
            Service::Open if self.capacity.disk == 0 => "its disk is full",
            Service::Open => {
                let mut assessment = self.assess_any(cx);
                for_stranger.then(|| assessment.conceal());
                return assessment.objection();
            }
        };
        Some(reason.into())
    }

    pub(crate) fn card(&self, to: Peer, cx: &Context) -> NodeStatus {
        NodeStatus {
            running: self.in_use().cpus,
            unavailable: self.unavailable(to.is_stranger, cx),
            vitals: self.vitals(),
        }
    }
}
