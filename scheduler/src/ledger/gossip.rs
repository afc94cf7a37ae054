//! How the nodes of a site come to see one ledger.
//!
//! Each node passes changed accounts on to its neighbours in the tree. Now and then it also compares
//! checksums with one neighbour, which mends what was lost. That comparison covers the site's rules too.

use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

use super::{Account, AccountId, Ledger, MAX_ACCOUNTS};
use crate::context::Context;
use crate::internal::Peer;
use crate::message::{Body, ToLedger};
use crate::tree::Tree;

const COMPARE_INTERVAL: Duration = Duration::from_secs(10);
const ACCOUNTS_PER_MESSAGE: usize = 4096;
/// A ledger that has this many accounts takes no new ones from other nodes.
const MAX_GOSSIPED_ACCOUNTS: usize = 10 * MAX_ACCOUNTS;

#[derive(Default)]
pub(crate) struct Gossip {
    compared_at: Instant,
}

impl Gossip {
    /// Compares ledgers with a node that has just become a neighbour.
    pub(crate) fn on_new_neighbour(neighbour: NodeId, ledger: &Ledger, cx: &mut Context) {
        send_checksum(neighbour, ledger, false, cx);
    }

    pub(crate) fn on_tick(&mut self, tree: &Tree, ledger: &mut Ledger, cx: &mut Context) {
        if !ledger.unshared.is_empty() {
            let unshared = std::mem::take(&mut ledger.unshared);
            let accounts = ledger.list(unshared);
            for neighbour in tree.neighbours(cx) {
                send_accounts(neighbour, &accounts, cx);
            }
        }
        if cx.now() >= self.compared_at + COMPARE_INTERVAL {
            let neighbours = tree.neighbours(cx);
            if let Some(neighbour) = cx.rng.choice(neighbours) {
                send_checksum(neighbour, ledger, false, cx);
            }
            self.compared_at = cx.now();
        }
    }

    pub(crate) fn on_message(from: Peer, message: ToLedger, ledger: &mut Ledger, cx: &mut Context) {
        // Only the site's own nodes have a say in its ledger.
        if from.site != cx.own.site {
            return;
        }
        match message {
            ToLedger::Summary { checksum, rules_version, is_answer } => {
                if rules_version != cx.site_rules.version {
                    cx.send(from.node, Body::SiteRules(cx.site_rules.clone()));
                }
                if checksum != ledger.checksum {
                    send_accounts(from.node, &ledger.list(ledger.accounts.keys().copied()), cx);
                    if !is_answer {
                        send_checksum(from.node, ledger, true, cx);
                    }
                }
            }
            ToLedger::Accounts(accounts) => {
                for Account { node, site, favours } in accounts {
                    let id = AccountId { node, site };
                    if ledger.accounts.len() < MAX_GOSSIPED_ACCOUNTS || ledger.accounts.contains_key(&id) {
                        ledger.update(id, favours);
                    }
                }
            }
        }
    }
}

fn send_checksum(to: NodeId, ledger: &Ledger, is_answer: bool, cx: &mut Context) {
    let rules_version = cx.site_rules.version;
    cx.tell_ledger(to, ToLedger::Summary { checksum: ledger.checksum, rules_version, is_answer });
}

fn send_accounts(to: NodeId, accounts: &[Account], cx: &mut Context) {
    for part in accounts.chunks(ACCOUNTS_PER_MESSAGE) {
        cx.tell_ledger(to, ToLedger::Accounts(part.to_vec()));
    }
}
