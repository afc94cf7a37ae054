//! How a site's nodes come to see one ledger: each passes news to its neighbours in the tree, and now and
//! then compares checksums with one, which mends what was lost. The site's rules go the same way.

use std::time::Duration;

use troc_model::NodeId;

use super::{Account, Ledger, MAX_ACCOUNTS};
use crate::context::Context;
use crate::internal::Peer;
use crate::message::{Body, ToLedger};
use crate::tree::Tree;

const COMPARE_INTERVAL: Duration = Duration::from_secs(10);
const ACCOUNTS_PER_MESSAGE: usize = 4096;

#[derive(Default)]
pub(crate) struct Gossip {
    compared: Duration,
}

impl Gossip {
    /// For a new neighbour.
    pub(crate) fn greet(mate: NodeId, ledger: &Ledger, cx: &mut Context) {
        compare(mate, ledger, false, cx);
    }

    pub(crate) fn on_tick(&mut self, tree: &Tree, ledger: &mut Ledger, cx: &mut Context) {
        if !ledger.news.is_empty() {
            let news = std::mem::take(&mut ledger.news);
            let news = ledger.list(news);
            tree.neighbours(cx).into_iter().for_each(|mate| send(mate, &news, cx));
        }
        if cx.now >= self.compared + COMPARE_INTERVAL {
            let mates = tree.neighbours(cx);
            cx.rng.choice(mates).into_iter().for_each(|mate| compare(mate, ledger, false, cx));
            self.compared = cx.now;
        }
    }

    pub(crate) fn on_message(from: Peer, message: ToLedger, ledger: &mut Ledger, cx: &mut Context) {
        // Nobody else's word counts.
        if from.site != cx.own.site {
            return;
        }
        if matches!(message, ToLedger::Summary { rules_version, .. } if rules_version != cx.site_rules.version)
        {
            cx.send(from.node, Body::SiteRules(cx.site_rules.clone()));
        }
        match message {
            ToLedger::Summary { checksum, .. } if checksum == ledger.checksum => {}
            ToLedger::Summary { is_answer, .. } => {
                send(from.node, &ledger.list(ledger.accounts.keys().copied()), cx);
                if !is_answer {
                    compare(from.node, ledger, true, cx);
                }
            }
            ToLedger::Accounts(accounts) => {
                for Account { node, site, favours } in accounts {
                    if ledger.accounts.len() < 10 * MAX_ACCOUNTS
                        || ledger.accounts.contains_key(&(node, site))
                    {
                        ledger.learn((node, site), favours);
                    }
                }
            }
        }
    }
}

fn compare(mate: NodeId, ledger: &Ledger, is_answer: bool, cx: &mut Context) {
    let rules_version = cx.site_rules.version;
    cx.tell_ledger(mate, ToLedger::Summary { checksum: ledger.checksum, rules_version, is_answer });
}

fn send(mate: NodeId, accounts: &[Account], cx: &mut Context) {
    for part in accounts.chunks(ACCOUNTS_PER_MESSAGE) {
        cx.tell_ledger(mate, ToLedger::Accounts(part.to_vec()));
    }
}
