//! The nodes and sites that a site has nothing to do with.
//!
//! Any of its nodes signs a ban, or the lifting of one, and they hand each other all that they have
//! when they greet. Of two words on one subject, the higher version holds.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, GridId, NodeId, Text, codec};

use crate::chain::{Descent, Lineage};
use crate::handle::Shared;
use crate::swarm::Command;
use crate::{Credentials, Discovery, key};

/// They must fit in a greeting. That is about 700.
const MAX_BYTES: usize = 256 << 10;
const MAX_LABEL_BYTES: usize = 160;

/// Who is banned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ban {
    /// The id of a node or of a site.
    pub id: Digest,
    /// What it was called.
    pub label: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Word {
    pub(crate) ban: Ban,
    pub(crate) version: u64,
    pub(crate) is_in_force: bool,
    pub(crate) issuer: Lineage,
    pub(crate) signature: Text,
}

impl Word {
    pub(crate) fn statement(&self) -> Vec<u8> {
        codec::encode(&("troc ban 1", self.issuer.site, &self.ban, self.version, self.is_in_force))
    }

    fn rank(&self) -> (u64, bool) {
        (self.version, self.is_in_force)
    }

    /// A banned node's ban covers all that it invited, but for the branch that the issuer is on.
    fn covers(&self, Descent { site, nodes }: &Descent) -> bool {
        let place = nodes.iter().position(|node| node.0 == self.ban.id.0);
        let is_spared = |place: usize| {
            let (issuer, branch) = (self.issuer.descent(), nodes.get(..place + 2));
            *site == issuer.site && branch.is_some_and(|branch| issuer.nodes.starts_with(branch))
        };
        self.is_in_force && (site.0 == self.ban.id.0 || place.is_some_and(|place| !is_spared(place)))
    }
}

/// In the order in which they were learned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bans(pub(crate) Vec<Word>);

impl Bans {
    pub(crate) fn cover(&self, descent: &Descent) -> bool {
        self.0.iter().any(|word| word.covers(descent))
    }

    fn on(&self, id: Digest) -> Option<&Word> {
        self.0.iter().find(|word| word.ban.id == id)
    }

    fn is_news(&self, word: &Word) -> bool {
        self.on(word.ban.id).is_none_or(|known| known.rank() < word.rank())
    }
}

/// How a member came to be one.
pub(crate) struct Ancestry {
    pub(crate) descent: Descent,
    /// For each grid that it shares with this node, who brought its site in.
    pub(crate) sponsors: Vec<(GridId, Vec<Descent>)>,
}

impl Credentials {
    /// The bans that are in force.
    pub fn bans(&self) -> Vec<Ban> {
        self.bans.0.iter().filter(|word| word.is_in_force).map(|word| word.ban.clone()).collect()
    }

    /// The grids that the bans leave a member, unless they shut it out.
    pub(crate) fn grids_left_to(&self, Ancestry { descent, sponsors }: &Ancestry) -> Option<Vec<GridId>> {
        let is_own_site = descent.site == self.site();
        let stands = |sponsors: &[Descent]| is_own_site || !sponsors.iter().any(|one| self.bans.cover(one));
        let grids: Vec<_> =
            sponsors.iter().filter(|(_, sponsors)| stands(sponsors)).map(|(grid, _)| *grid).collect();
        (!self.bans.cover(descent) && (is_own_site || !grids.is_empty())).then_some(grids)
    }

    fn accept(&mut self, word: Word) -> Result<(), &'static str> {
        let issuer = word.issuer.holder()?;
        if word.issuer.site != self.site() || !key::verify(&issuer.0, &word.statement(), &word.signature) {
            Err("it is not signed by a node of this site")
        } else if word.issuer.rental().is_some() {
            Err("a rented node cannot ban")
        } else if word.covers(&self.lineage.descent()) {
            Err("a node cannot ban itself or its own site")
        } else if self.bans.cover(&word.issuer.descent()) {
            Err("the node that signed it is banned")
        } else if word.ban.label.len() > MAX_LABEL_BYTES {
            Err("its label is too long")
        } else if self.bans.on(word.ban.id).is_none() && codec::encode(&self.bans).len() > MAX_BYTES {
            Err("this site has as many bans as it can keep")
        } else {
            self.bans.0.retain(|known| known.ban.id != word.ban.id);
            self.bans.0.push(word);
            Ok(())
        }
    }
}

impl Discovery {
    /// Has this site shun a node or a site, with all that it invited, or stop doing so.
    pub async fn ban(&self, id: Digest, label: String, is_in_force: bool) -> Result<(), String> {
        let own = self.credentials();
        let version = own.bans.on(id).map_or(0, |known| known.version.saturating_add(1));
        let (ban, issuer) = (Ban { id, label }, own.lineage.clone());
        let mut word = Word { ban, version, is_in_force, issuer, signature: Text::default() };
        word.signature = Text(own.node_key.sign(&word.statement()));
        self.0.change_credentials(|own| own.accept(word))?;
        self.0.enforce_bans().await;
        Ok(())
    }

    /// The members that bans have shut out since the last call.
    pub fn take_expelled(&self) -> HashSet<NodeId> {
        std::mem::take(&mut self.0.book.lock().expelled)
    }
}

impl Shared {
    /// Takes what another node of this site has.
    pub(crate) async fn learn_bans(&self, Bans(words): Bans) {
        let mut has_learned = false;
        for word in words {
            if self.credentials().bans.is_news(&word) {
                let learned = self.change_credentials(|own| own.accept(word));
                has_learned |= learned.inspect_err(|reason| tracing::debug!(reason, "ignored a ban")).is_ok();
            }
        }
        if has_learned {
            self.enforce_bans().await;
        }
    }

    async fn enforce_bans(&self) {
        let (own, mut expelled) = (self.credentials(), Vec::new());
        {
            let mut book = self.book.lock();
            for node in book.members() {
                let page = book.page(node);
                let grids = page.ancestry.as_ref().and_then(|ancestry| own.grids_left_to(ancestry));
                match (&mut page.member, grids) {
                    (Some(member), Some(grids)) => {
                        (member.is_stranger, member.grids) = (own.is_stranger(member.site, &grids), grids);
                    }
                    _ => {
                        (page.member, page.met) = (None, false);
                        book.expelled.insert(node);
                        expelled.push(node);
                    }
                }
            }
        }
        for node in expelled {
            tracing::info!(?node, "shut out a banned node");
            self.channels.lock().remove(&node);
            if let Some(peer) = key::peer_id(node) {
                self.command(Command::Expel(peer)).await;
            }
        }
        self.changed.notify_one();
        self.news_for_members.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    fn invite(inviter: &Credentials) -> Credentials {
        let node_key = Key::generate();
        let lineage = inviter.lineage.extended(node_key.node_id(), &inviter.node_key);
        Credentials { node_key, lineage, ..inviter.clone() }
    }

    fn word(issuer: &Credentials, subject: &Credentials) -> Word {
        let ban = Ban { id: Digest(subject.node_key.node_id().0), label: "it".into() };
        let (issuer, key) = (issuer.lineage.clone(), &issuer.node_key);
        let word = Word { ban, version: 0, is_in_force: true, issuer, signature: Text::default() };
        Word { signature: Text(key.sign(&word.statement())), ..word }
    }

    #[test]
    fn a_ban_of_the_first_node_spares_only_the_branch_that_made_it() {
        let first = Credentials::alone(Key::generate());
        let (spared, other) = (invite(&first), invite(&first));
        let mut issuer = invite(&spared);
        issuer.accept(word(&issuer, &first)).unwrap();
        let nodes = [&first, &other, &invite(&other), &spared, &invite(&spared), &issuer];
        let covered = nodes.map(|node| issuer.bans.cover(&node.lineage.descent()));
        assert_eq!(covered, [true, true, true, false, false, false]);
        assert_eq!(issuer.accept(word(&first, &invite(&spared))), Err("the node that signed it is banned"));
    }

    #[test]
    fn only_a_node_of_the_site_can_sign_a_ban() {
        let (mut own, stranger) = (Credentials::alone(Key::generate()), Credentials::alone(Key::generate()));
        let victim = invite(&own);
        let forged = Word { issuer: own.lineage.clone(), ..word(&stranger, &victim) };
        let changed = Word { version: 9, ..word(&own, &victim) };
        for word in [word(&stranger, &victim), forged, changed] {
            assert_eq!(own.accept(word), Err("it is not signed by a node of this site"));
        }
    }
}
