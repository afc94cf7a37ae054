//! What a node stores to be a member.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troc_model::{Digest, GridId, SiteId};

use crate::Address;
use crate::bans::Bans;
use crate::certificates::{NodeChain, Pass, Rental, is_label};
use crate::key::{Key, random_secret};
use crate::records::SiteRecords;

/// The most grids that a node is in.
pub(crate) const MAX_GRIDS: usize = 16;
/// The most addresses that a node keeps for a public grid as a whole.
pub(crate) const MAX_GRID_ADDRESSES: usize = 4;
/// The fewest digits of its id by which a grid can be named.
const SHORTEST_GRID_ID: usize = 8;

/// What an invitation lets a newcomer become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A machine of the inviter's site, in all of the inviter's grids.
    Machine,
    /// Another site, in one grid.
    Site {
        /// Whether that site may bring in further ones.
        may_invite: bool,
    },
    /// A machine that the inviter rents. Such a machine cannot invite or ban.
    Rented {
        /// A number of the inviter's choice, which the machine's certificate shows to every member.
        ticket: u64,
    },
}

impl Role {
    pub(crate) fn is_machine(self) -> bool {
        !matches!(self, Self::Site { .. })
    }
}

/// A node's keys, and its proofs of membership.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub(crate) node_key: Key,
    /// Every node of the site knows this secret, and no other node does.
    pub(crate) site_secret: Digest,
    #[serde(rename = "lineage")]
    pub(crate) node_chain: NodeChain,
    /// One pass for each grid, in the order in which this node entered them.
    pub(crate) passes: Vec<Pass>,
    /// The grids that this node has left, and so does not take over from its site again.
    #[serde(rename = "left")]
    pub(crate) left_grids: Vec<GridId>,
    pub(crate) bans: Bans,
    #[serde(default, skip_serializing_if = "SiteRecords::is_empty")]
    pub(crate) records: SiteRecords,
    /// For each public grid, the addresses that lead to some member, whichever that is by now. They come from tokens.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) grid_addresses: BTreeMap<GridId, Vec<Address>>,
}

/// Checks a new name. `what` is the kind of thing that it names.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.trim().is_empty() || !is_label(name) {
        return Err(format!("{name:?} cannot name a {what}: use one line of 1 to 64 bytes"));
    }
    Ok(())
}

impl Credentials {
    /// The credentials of a node that is in no grid, and so a new site of its own.
    pub fn alone(node_key: Key) -> Self {
        Self {
            // The site's key signs once and is dropped, so that a ban of the first node holds.
            node_chain: NodeChain::new(&Key::generate(), node_key.node_id()),
            node_key,
            site_secret: random_secret(),
            passes: Vec::new(),
            left_grids: Vec::new(),
            bans: Bans::default(),
            records: SiteRecords::default(),
            grid_addresses: BTreeMap::new(),
        }
    }

    /// Makes this node's site the founder of a grid. A site that has no name yet gets `site_name`,
    /// or else the grid's.
    pub fn create_grid(&self, name: &str, site_name: Option<&str>) -> Result<Self, String> {
        self.with_new_grid(name, site_name, false)
    }

    /// Like [`Self::create_grid`], but the grid admits any site.
    pub fn create_public_grid(&self, name: &str, site_name: Option<&str>) -> Result<Self, String> {
        self.with_new_grid(name, site_name, true)
    }

    fn with_new_grid(&self, name: &str, site_name: Option<&str>, is_public: bool) -> Result<Self, String> {
        self.check_may_choose_grids()?;
        check_name("grid", name)?;
        if self.passes.iter().any(|pass| pass.grid_name() == name) {
            return Err(format!("this node is already in a grid `{name}`; choose another name"));
        }
        let site_name = self.site_name_for_new_grid(site_name, name)?;
        let mut created = self.clone();
        created.enter_grid(Pass::for_new_grid(name, self.site(), site_name, is_public))?;
        Ok(created)
    }

    pub(crate) fn check_may_choose_grids(&self) -> Result<(), String> {
        if self.rental().is_some() {
            return Err("a rented node is in its site's grids, and in no other".into());
        }
        Ok(())
    }

    /// A site has the same name in all its grids, so `chosen` and `default` count only for its first grid.
    pub(crate) fn site_name_for_new_grid<'a>(
        &'a self,
        chosen: Option<&'a str>,
        default: &'a str,
    ) -> Result<&'a str, String> {
        let existing = self.is_in_a_grid().then(|| self.site_name());
        let name = existing.or(chosen).unwrap_or(default);
        if chosen.is_some_and(|chosen| chosen != name) {
            return Err(format!("this site is named `{name}` in all its grids; leave out `--site`"));
        }
        check_name("site", name)?;
        Ok(name)
    }

    /// Enters the grid of a pass, unless the node is in that grid already.
    pub(crate) fn enter_grid(&mut self, pass: Pass) -> Result<(), String> {
        let grid = pass.grid();
        if self.is_in(grid) {
            return Ok(());
        }
        if self.passes.len() >= MAX_GRIDS {
            return Err(format!(
                "a node can be in at most {MAX_GRIDS} grids; leave one with `troc grid leave NAME`"
            ));
        }
        pass.verify(self.site()).map_err(|reason| format!("this node would not be a member: {reason}"))?;
        self.left_grids.retain(|&left| left != grid);
        self.passes.push(pass);
        Ok(())
    }

    /// Takes this node out of a grid. A node that leaves its last grid leaves its site too.
    pub fn leave_grid(&self, named: Option<&str>) -> Result<Self, String> {
        let grid = self.grid(named)?.grid();
        let mut rest = self.clone();
        rest.passes.retain(|pass| pass.grid() != grid);
        rest.left_grids.push(grid);
        rest.grid_addresses.remove(&grid);
        Ok(if rest.is_in_a_grid() { rest } else { Self::alone(rest.node_key) })
    }

    /// Checks that the parts belong together, as they may not in a damaged file.
    pub fn check(&self) -> Result<(), &'static str> {
        self.node_chain.verify(self.node_key.node_id())?;
        self.passes.iter().try_for_each(|pass| pass.verify(self.site()))
    }

    /// The node's key.
    pub fn node_key(&self) -> &Key {
        &self.node_key
    }

    /// The grids that the node is in, the oldest first.
    pub fn grids(&self) -> &[Pass] {
        &self.passes
    }

    /// The ids of the node's grids, the oldest first.
    pub fn grid_ids(&self) -> Vec<GridId> {
        self.passes.iter().map(Pass::grid).collect()
    }

    /// Whether the node is in any grid.
    pub fn is_in_a_grid(&self) -> bool {
        !self.passes.is_empty()
    }

    /// Whether a site that shares just these grids with this one is a stranger to it.
    pub(crate) fn is_stranger(&self, site: SiteId, grids: &[GridId]) -> bool {
        site != self.site()
            && !self.passes.iter().any(|pass| !pass.is_public() && grids.contains(&pass.grid()))
    }

    pub(crate) fn is_in(&self, grid: GridId) -> bool {
        self.passes.iter().any(|pass| pass.grid() == grid)
    }

    /// The pass of the grid that has this name, or whose id starts so. If none is named, the node must be in
    /// exactly one grid.
    pub fn grid(&self, named: Option<&str>) -> Result<&Pass, String> {
        if !self.is_in_a_grid() {
            return Err("this node is in no grid; make one with `troc grid create NAME`".into());
        }
        let is_named = |pass: &Pass, name: &str| {
            pass.grid_name() == name
                || (name.len() >= SHORTEST_GRID_ID && pass.grid().to_string().starts_with(name))
        };
        let found: Vec<&Pass> =
            self.passes.iter().filter(|pass| named.is_none_or(|name| is_named(pass, name))).collect();
        if let [pass] = found[..] {
            return Ok(pass);
        }
        let all: Vec<String> = self.passes.iter().map(|pass| format!("`{}`", pass.grid_name())).collect();
        let all = all.join(", ");
        Err(match named {
            None => format!("this node is in several grids; name one of {all}"),
            Some(name) if found.is_empty() => format!("this node is in {all}, not in `{name}`"),
            Some(name) => format!("several grids are named `{name}`; give the id from `troc grid list`"),
        })
    }

    /// The site's id.
    pub fn site(&self) -> SiteId {
        self.node_chain.site
    }

    /// Who rents this node, if anyone does.
    pub fn rental(&self) -> Option<Rental> {
        self.node_chain.rental()
    }

    /// The site's label.
    pub fn site_name(&self) -> &str {
        self.passes.first().map_or("local", |pass| &pass.site().name)
    }

    /// A secret that the site's nodes share.
    pub fn site_secret(&self) -> Digest {
        self.site_secret
    }
}
