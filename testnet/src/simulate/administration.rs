//! Simulates administrators and newcomers while the faults last, and checks the site's records once the grid is at
//! rest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use troc_discovery::internal::records::{
    Admitted, InvitationId, IssuedInvitation, RemoversKnowledge, SiteRecords,
};
use troc_model::internal::Instant;

use super::scenario::Jobs;
use super::world::{Step, World};

const SETTING_KEYS: [&str; 2] = ["cache.max_files", "scheduler.admission"];

/// Something that an administrator has had a node record.
#[derive(Debug, PartialEq)]
enum Change {
    Removal(usize),
    Revocation(InvitationId),
    Setting(&'static str, String),
}

struct Token {
    id: InvitationId,
    inviter: usize,
    uses_left: u32,
}

/// The simulator's own log of what was done, against which the nodes' records are checked.
#[derive(Default)]
pub(super) struct Administration {
    /// Each change, with the node at which it was made, and when.
    changes: Vec<(Change, usize, Instant)>,
    tokens: Vec<Token>,
    /// For each node that has joined, the index of its token, and when it was admitted.
    admissions: BTreeMap<usize, (usize, Instant)>,
}

impl World<'_> {
    pub(super) fn plan_administration(&mut self) {
        let Some(every) = self.scenario.faults.administration_every else { return };
        let delay = self.around(every.0);
        if self.now + delay < self.scenario.end_of_faults() {
            self.plan(delay, Step::Administer);
        }
    }

    /// Whether a node is never removed: it may own a job, or it is its site's [anchor](Self::anchor_of).
    fn is_protected(&self, index: usize) -> bool {
        let site = &self.sites[self.nodes[index].site];
        let owns = |jobs: &Jobs| {
            jobs.site == self.nodes[index].kind.site && site.get(jobs.node.0 as usize) == Some(&index)
        };
        self.anchor_of(site) == Some(index) || self.scenario.jobs.iter().any(|jobs| owns(jobs.get_ref()))
    }

    /// A site's anchor: the node whose records decide which of the site's nodes count as members. It is the last node
    /// that keeps records and has been a member from the start.
    fn anchor_of(&self, site: &[usize]) -> Option<usize> {
        site.iter().copied().rfind(|&index| !self.nodes[index].kind.joins && self.keeps_records(index))
    }

    /// Does one random thing at a random node.
    pub(super) fn administer(&mut self) -> Result<()> {
        self.plan_administration();
        let index = self.rng.usize(..self.nodes.len());
        if !self.nodes[index].is_awake(self.now) || !self.keeps_records(index) {
            return Ok(());
        }
        let (own, date_ms) = (self.nodes[index].peer.node, self.now.reading().as_millis() as u64);
        let other = self.rng.choice(&self.sites[self.nodes[index].site]).copied().unwrap_or(index);
        let is_removable =
            other != index && !self.is_protected(other) && !self.nodes[other].membership.path.is_empty();
        let other_key = self.key_of(other);
        let token =
            self.random_token_of_site(index).map(|token| self.administration.tokens[token].id.clone());
        let serial = self.next_serial();
        let records = &mut self.nodes[index].membership.records;
        let change = match (self.rng.u8(..8), token) {
            (0, _) if is_removable => {
                records.remove(other_key, own, &RemoversKnowledge::default())?;
                Change::Removal(other)
            }
            (1, Some(id)) => {
                records.revoke(&id, own)?;
                Change::Revocation(id)
            }
            (2, _) => {
                let key = SETTING_KEYS[serial as usize % SETTING_KEYS.len()];
                records.set(key, Some(&serial.to_string()), date_ms)?;
                Change::Setting(key, serial.to_string())
            }
            (3 | 4, _) => return self.invite(index, serial),
            _ => return self.present_token(index),
        };
        self.note(index, format_args!("! an administrator records {change:?}"))?;
        self.summary.site_changes += 1;
        self.administration.changes.push((change, index, self.now));
        self.reconsider_members(index)?;
        self.compare_records(index, self.nodes.len());
        Ok(())
    }

    fn random_token_of_site(&mut self, index: usize) -> Option<usize> {
        let tokens = &self.administration.tokens;
        let of_site = (0..tokens.len())
            .filter(|&token| self.nodes[tokens[token].inviter].site == self.nodes[index].site);
        self.rng.choice(Vec::from_iter(of_site))
    }

    fn invite(&mut self, inviter: usize, serial: u64) -> Result<()> {
        let (id, uses) = (InvitationId(format!("{serial:012x}")), self.rng.u32(1..4));
        let terms = IssuedInvitation {
            inviter: self.nodes[inviter].peer.node,
            is_for_site: false,
            uses: Some(uses),
            expires_ms: u64::MAX,
        };
        self.nodes[inviter].membership.records.add_invitation(&id, &terms)?;
        self.administration.tokens.push(Token { id, inviter, uses_left: uses });
        Ok(())
    }

    /// Has a machine that is not yet a member present some token of a node's site.
    fn present_token(&mut self, index: usize) -> Result<()> {
        let is_outside = |&&other: &&usize| self.nodes[other].membership.path.is_empty();
        let newcomer = self.sites[self.nodes[index].site].iter().find(is_outside).copied();
        let Some((newcomer, token)) = newcomer.zip(self.random_token_of_site(index)) else { return Ok(()) };
        let Token { ref id, inviter, uses_left } = self.administration.tokens[token];
        if !self.nodes[inviter].is_awake(self.now) {
            return Ok(());
        }
        let admitted = Admitted { id: self.key_of(newcomer), name: format!("n{newcomer}") };
        let mut records = self.nodes[inviter].membership.records.clone();
        let has_heard_of_revocation = records.is_revoked(id);
        if records.admit(id, &admitted).is_err() {
            return Ok(());
        }
        ensure!(
            !has_heard_of_revocation && uses_left > 0,
            "n{inviter} admits n{newcomer} with the spent token {id}"
        );
        let id = id.clone();
        self.note(inviter, format_args!("! admits n{newcomer} with the token {id}"))?;
        self.administration.tokens[token].uses_left -= 1;
        self.administration.admissions.insert(newcomer, (token, self.now));
        self.summary.joins += 1;
        self.certify(newcomer, Some(inviter), &mut records)?;
        self.nodes[newcomer].membership.records = records.clone();
        self.nodes[inviter].membership.records = records;
        self.reconsider_members(newcomer)?;
        self.nodes[newcomer].is_gone = false;
        self.start_node(newcomer)
    }

    /// Switches off for good the nodes that their sites have shut out.
    pub(super) fn switch_off_excluded(&mut self) -> Result<()> {
        for anchor in Vec::from_iter(self.sites.iter().filter_map(|site| self.anchor_of(site))) {
            for index in self.nodes[anchor].membership.excluded.clone() {
                if !std::mem::replace(&mut self.nodes[index].is_gone, true) {
                    self.summary.shut_out += 1;
                    self.kill_node(index)?;
                }
            }
        }
        Ok(())
    }

    /// What is still wrong with a site's records, if anything is.
    pub(super) fn wrong_records(&self) -> Option<String> {
        self.sites.iter().find_map(|site| {
            let anchor = self.anchor_of(site)?;
            let records = &self.nodes[anchor].membership.records;
            let members = BTreeSet::from_iter(
                site.iter().copied().filter(|&index| self.keeps_records(index) && !self.nodes[index].is_gone),
            );
            if let Some(other) = members
                .iter()
                .find(|&&other| self.nodes[other].membership.records.checksum() != records.checksum())
            {
                return Some(format!("n{anchor} and n{other} disagree on their site's records"));
            }
            let joined = site.iter().filter(|&&index| !self.nodes[index].membership.path.is_empty());
            self.lost_change(records, &members)
                .or_else(|| joined.into_iter().find_map(|&index| self.wrong_standing(index, records)))
        })
    }

    /// A change that a member has made, and that the records lack.
    fn lost_change(&self, records: &SiteRecords, members: &BTreeSet<usize>) -> Option<String> {
        let changes = &self.administration.changes;
        let settings = records.settings();
        let is_lost = |&&(ref change, at, when): &&(Change, usize, Instant)| {
            members.contains(&at)
                && match change {
                    Change::Removal(node) => !records.is_removed(self.key_of(*node)),
                    Change::Revocation(token) => !records.is_revoked(token),
                    Change::Setting(key, _) => {
                        let in_force = Change::Setting(key, settings.get(*key).cloned().unwrap_or_default());
                        let ms = |time: Instant| time.reading().as_millis();
                        !changes.iter().any(|(other, _, time)| *other == in_force && ms(*time) >= ms(when))
                    }
                }
        };
        changes
            .iter()
            .find(is_lost)
            .map(|(_, at, when)| format!("the change at n{at}, at {:?}, is lost", when.reading()))
    }

    /// Checks that a node is shut out if it must be, and is a member if nothing speaks against it.
    fn wrong_standing(&self, index: usize, records: &SiteRecords) -> Option<String> {
        let Administration { changes, tokens, admissions } = &self.administration;
        let times_of = |wanted: Change| {
            changes.iter().filter(move |(change, ..)| *change == wanted).map(|&(_, _, when)| when)
        };
        let is_excluded = records.exclusion(&self.nodes[index].membership.path).is_some();
        let mut is_doubted = times_of(Change::Removal(index)).next().is_some();
        let mut node = index;
        while let Some(&(token, admitted_at)) = admissions.get(&node) {
            let Token { id, inviter, .. } = &tokens[token];
            let grounds = [
                (Change::Removal(*inviter), records.is_removed(self.key_of(*inviter))),
                (Change::Revocation(id.clone()), records.is_revoked(id)),
            ];
            for (change, is_in_force) in grounds {
                let last = times_of(change).max();
                is_doubted |= last.is_some();
                if is_in_force
                    && last.is_some_and(|last| last < admitted_at)
                    && !is_excluded
                    && self.is_admission_known(node, records)
                {
                    return Some(format!(
                        "n{index} is a member, though n{node} joined by a removed node or a revoked token"
                    ));
                }
            }
            node = *inviter;
        }
        (is_excluded && !is_doubted)
            .then(|| format!("n{index} is cut off, though it was neither removed nor a late newcomer"))
    }

    /// Whether `records` could show that a node joined too late: they have its admission, or its inviter's removal.
    /// Only the inviter records an admission, and it may be shut out before it tells anyone.
    fn is_admission_known(&self, index: usize, records: &SiteRecords) -> bool {
        let path = &self.nodes[index].membership.path;
        records.is_removed(path[path.len() - 2])
            || records.admissions().any(|(_, admitted)| admitted.id == self.key_of(index))
    }
}
