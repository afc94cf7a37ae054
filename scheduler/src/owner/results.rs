//! What becomes of a run that has ended: the task's result, a vote, or another run.

use std::time::Duration;

use troc_model::internal::Report;

use super::Owner;
use super::backlog::{Backlog, Reach, Run, State};
use super::history::{History, Vote};
use super::roster::Roster;
use crate::context::Context;
use crate::internal::{Action, Ending, Peer, RunId, Verdict};
use crate::message::{Phase, ToSupplier};

/// The most that is believed of a run whose start this node did not see.
const LONGEST_UNSEEN: Duration = Duration::from_secs(86_400);

impl Owner {
    pub(super) fn on_finished(&mut self, from: Peer, id: RunId, ending: Ending, cx: &mut Context) {
        self.on_reached(from.node, id, Phase::Finished, cx);
        let Some(link) = self.roster.links.get_mut(&from.node) else { return };
        if !link.end(id, cx) {
            // A supplier that has not listed its runs yet may be about to have this one adopted.
            if !link.delivering.contains(&id) && !self.roster.unheard.contains(&from.node) {
                cx.tell_supplier(from.node, ToSupplier::Release { run: id, accepted: false });
            }
            return;
        }
        link.delivering.insert(id);
        let others_may_start = self.change(id.job, cx, |backlog, roster, cx| {
            let is_settled = judge(backlog, roster, id, from, ending, cx);
            !is_settled || backlog.spec().max_running.is_some()
        });
        if others_may_start == Some(true) {
            // The node that has just had the inputs is asked first.
            self.fill(from.node, cx);
            self.offer_work(cx);
        }
    }

    pub(crate) fn on_stored(&mut self, id: RunId, cx: &mut Context) {
        self.change(id.job, cx, |backlog, roster, cx| {
            if let Some(run) = backlog.remove_run(id) {
                backlog.failed += u64::from(run.has_failed());
                backlog.histories.remove(&id.task);
                roster.release(run.supplier.node, id, true, cx);
            }
        });
    }

    pub(crate) fn on_not_stored(&mut self, id: RunId, reason: &str, cx: &mut Context) {
        let run = self.jobs.get(&id.job).and_then(|backlog| backlog.runs.get(&id));
        if let Some(node) = run.filter(|run| run.is_storing()).map(|run| run.supplier.node) {
            self.roster.release(node, id, false, cx);
            self.take_back(node, vec![id], Some(reason), cx);
        }
    }

    /// Fails the tasks that have been tried, and that no node is left to run.
    pub(super) fn fail_hopeless(&mut self, cx: &mut Context) {
        if cx.now < self.roster.hopes_until {
            return;
        }
        let jobs = self
            .jobs
            .values()
            .filter(|backlog| backlog.reach == Reach::All && !backlog.particular.is_empty());
        for job in jobs.map(|backlog| backlog.id).collect::<Vec<_>>() {
            self.change(job, cx, |backlog, roster, cx| {
                for task in backlog.particular.clone() {
                    let is_hopeless = backlog.runs_of(task).next().is_none()
                        && !roster.fit_for(backlog, cx).any(|peer| backlog.allows(task, peer));
                    let history = backlog.histories.get(&task).filter(|_| is_hopeless);
                    if let Some((attempt, (node, report))) =
                        history.and_then(|h| Some((h.attempts, h.last_word()?)))
                    {
                        let id = RunId::new(job, task, attempt, cx.next_serial());
                        settle(backlog, roster, id, Peer { node, ..cx.own }, report, None, cx);
                    }
                }
            });
        }
    }
}

/// Says whether the run gives the task its result.
fn judge(
    backlog: &mut Backlog,
    roster: &mut Roster,
    id: RunId,
    from: Peer,
    ending: Ending,
    cx: &mut Context,
) -> bool {
    let Some(run) = backlog.remove_run(id) else { return false };
    let (Ending { report, fingerprint, lacked_source }, task) = (ending, id.task);
    let mut vote = None;
    if lacked_source {
        backlog.pause(cx.now, from.node, report.outcome.clone());
        if let Some(report) = backlog.histories.entry(task).or_default().on_lost(&report.outcome.to_string())
        {
            settle(backlog, roster, id, from, report, None, cx);
            return true;
        }
    } else if report.outcome.blames_node() {
        let is_untried = |peer: Peer| peer.node != from.node && !backlog.pauses.contains_key(&peer.node);
        if !backlog.pauses.contains_key(&from.node) && roster.fit_for(backlog, cx).any(is_untried) {
            cx.act(Action::ReportLeftOut(id.job, from.node, report.outcome.to_string()));
        }
        backlog.pause(cx.now, from.node, report.outcome.clone());
        backlog.histories.entry(task).or_default().unable.insert(from.node);
        let has_hope = backlog.reach < Reach::All
            || cx.now < roster.hopes_until
            || backlog.runs_of(task).next().is_some()
            || roster.fit_for(backlog, cx).any(|peer| backlog.allows(task, peer));
        if !has_hope {
            settle(backlog, roster, id, from, report, None, cx);
            return true;
        }
        backlog.histories.entry(task).or_default().keep_fault(from.node, report);
    } else {
        backlog.pauses.remove(&from.node);
        let worth = appraise(backlog, &run, &report, cx);
        let history = backlog.histories.get(&task);
        if !report.outcome.is_success()
            && history.map_or(0, |history| history.failures) < backlog.spec().retries
        {
            // Its checkpoint may be what it failed on.
            let history = backlog.histories.entry(task).or_default();
            (history.failures, history.checkpoint) = (history.failures + 1, None);
        } else if history.map_or(0, |history| history.votes_for(fingerprint)) + 1 >= backlog.quorum() {
            settle(backlog, roster, id, from, report, Some(Vote { from, fingerprint, worth }), cx);
            return true;
        } else {
            vote = Some(Vote { from, fingerprint, worth });
        }
    }
    let history = backlog.histories.entry(task).or_default();
    (history.attempts, history.straggles) = (history.attempts.max(id.attempt), false);
    history.votes.extend(vote);
    roster.release(from.node, id, vote.is_some(), cx);
    backlog.reconsider(task);
    false
}

/// A run's worth in slot-milliseconds: no longer than this node saw it take, and weighted so that a
/// slow supplier, or one that says it is slow, earns no more for the same work.
fn appraise(backlog: &mut Backlog, run: &Run, report: &Report, cx: &Context) -> u64 {
    let seen = run.assigned.map_or(LONGEST_UNSEEN, |assigned| cx.now - assigned);
    let (time, Peer { node, site, .. }) = (Duration::from_millis(report.elapsed_ms).min(seen), run.supplier);
    let mut weight = backlog.times.relative_power(node).min(1.0);
    if report.outcome.is_success() {
        // A run that was found at its supplier does not say how much of its work is from a checkpoint.
        let whole =
            if backlog.request.checkpoints { (run.base + time).max(run.progress(cx.now)) } else { time };
        backlog.times.add(node, site == cx.own.site, whole);
        weight = backlog.times.relative_power(node);
    }
    (time.as_secs_f64() * 1000.0 * weight * f64::from(backlog.needs().cpus)).round() as u64
}

/// Has a report stored as its task's result, and stops the task's other runs. `vote` is there if a
/// supplier has earned something by it.
pub(super) fn settle(
    backlog: &mut Backlog,
    roster: &mut Roster,
    id: RunId,
    supplier: Peer,
    report: Report,
    vote: Option<Vote>,
    cx: &mut Context,
) {
    for other in backlog.runs_of(id.task).map(|(other, _)| other).collect::<Vec<_>>() {
        backlog.remove_run(other).inspect(|run| roster.release(run.supplier.node, other, false, cx));
    }
    backlog.count_finished(Duration::from_millis(report.elapsed_ms), cx);
    let earlier = backlog.histories.get(&id.task).map_or(&[][..], |history: &History| &history.votes);
    let (agreeing, dissenting): (Vec<&Vote>, Vec<&Vote>) = earlier
        .iter()
        .chain(&vote)
        .partition(|other| vote.is_some_and(|vote| vote.fingerprint == other.fingerprint));
    let guests = agreeing.into_iter().filter(|vote| vote.from.site != cx.own.site);
    let state = State::Storing { has_failed: !report.outcome.is_success() };
    let verdict = Verdict {
        run: id,
        supplier: supplier.node,
        report,
        fingerprint: vote.filter(|_| backlog.quorum() > 1).map(|vote| vote.fingerprint),
        dissenters: dissenting.into_iter().filter(|_| vote.is_some()).map(|vote| vote.from.node).collect(),
        favours: guests.map(|vote| (vote.from.site, vote.worth)).collect(),
    };
    backlog.add_run(id, Run { state, ..Run::new(supplier, None, Vec::new()) });
    cx.act(Action::StoreResult(Box::new(verdict)));
}
