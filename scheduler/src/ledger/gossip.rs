//! How a site's nodes come to see one ledger: each passes news to a few others, and now and then
//! compares checksums with one, which mends what was lost. The site's rules go the same way.

use std::time::Duration;

use troc_model::NodeId;

use super::{Account, Ledger, MAX_ACCOUNTS};
use crate::Peer;
use crate::context::Context;
use crate::message::{Body, ToLedger};

const MAX_MATES: usize = 16;
const FAN_OUT: usize = 3;
const COMPARE_INTERVAL: Duration = Duration::from_secs(10);
/// How often a node with news looks again for the other nodes of its site.
const SURVEY_INTERVAL: Duration = Duration::from_secs(600);
/// Any survey may miss nodes, so a node with accounts looks again also without news, ever less often.
const FIRST_SURVEY_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_SURVEY_PAUSE: Duration = Duration::from_secs(86_400);
const ACCOUNTS_PER_MESSAGE: usize = 4096;

#[derive(Default)]
pub(crate) struct Gossip {
    /// A random sample of the site's other nodes.
    mates: Vec<NodeId>,
    /// The sample that the survey under way is taking, and how many nodes it has had to choose from.
    found: (Vec<NodeId>, usize),
    surveyed: Option<Duration>,
    survey_pause: Duration,
    compared: Duration,
}

impl Gossip {
    pub(crate) fn on_found(&mut self, peer: Peer, cx: &mut Context) {
        let (sample, seen) = &mut self.found;
        if peer.site == cx.own.site {
            *seen += 1;
            match cx.rng.usize(..*seen) {
                _ if sample.len() < MAX_MATES => sample.push(peer.node),
                place if place < MAX_MATES => sample[place] = peer.node,
                _ => {}
            }
        }
    }

    pub(crate) fn on_surveyed(&mut self, ledger: &Ledger, cx: &mut Context) {
        let (sample, _) = std::mem::take(&mut self.found);
        let is_first = self.surveyed.replace(cx.now).is_none();
        // A survey during a break in the network must not make the node forget everyone.
        if !sample.is_empty() {
            self.mates = sample;
        }
        if is_first {
            self.mates.iter().for_each(|&mate| compare(mate, ledger, false, cx));
        }
    }

    pub(crate) fn spread_site_rules(&self, cx: &mut Context) {
        self.mates.iter().for_each(|&mate| cx.send(mate, Body::SiteRules(cx.site_rules.clone())));
    }

    pub(crate) fn on_moved(&mut self) {
        (self.mates, self.found, self.surveyed) = Default::default();
    }

    pub(crate) fn on_tick(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        let news = std::mem::take(&mut ledger.news);
        let least = if self.mates.is_empty() { FIRST_SURVEY_PAUSE } else { SURVEY_INTERVAL };
        let most = if news.is_empty() { LONGEST_SURVEY_PAUSE } else { SURVEY_INTERVAL };
        let pause = self.survey_pause.clamp(least, most);
        if self.surveyed.is_none() {
            cx.survey();
        } else if !ledger.accounts.is_empty() && self.surveyed < cx.now.checked_sub(pause) && !cx.is_surveying
        {
            self.survey_pause = 2 * pause;
            cx.survey();
        }
        if !news.is_empty() {
            cx.rng.shuffle(&mut self.mates);
            let news = ledger.list(news);
            self.mates.iter().take(FAN_OUT).for_each(|&mate| send(mate, &news, cx));
        }
        if cx.now >= self.compared + COMPARE_INTERVAL
            && let Some(&mate) = cx.rng.choice(&self.mates)
        {
            self.compared = cx.now;
            compare(mate, ledger, false, cx);
        }
    }

    pub(crate) fn on_message(
        &mut self,
        from: Peer,
        message: ToLedger,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        // Nobody else's word counts.
        if from.site != cx.own.site {
            return;
        }
        if self.mates.len() < MAX_MATES && !self.mates.contains(&from.node) {
            self.mates.push(from.node);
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
