//! What the roles of a tree say to each other. `from` and `to` are the numbers of roles at the sender and
//! at the receiver. Any message may be lost, repeated or late.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use super::{RoleId, Summary};

/// Of two masters, the one with the lesser claim gives way. A master's claim never shrinks, so two cannot
/// both think theirs the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The logarithm of the most nodes that it has had.
    pub(super) rank: u8,
    /// How good its node was when the role was made.
    pub(super) index: u16,
    pub(super) role: RoleId,
}

/// Where a role is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) root: Claim,
    pub(super) depth: u8,
}

/// How much of a site an owner wants to hear from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Seek {
    pub(crate) round: u64,
    pub(crate) slots: u32,
    /// About so many nodes at least, for the owner to have a choice.
    pub(crate) nodes: u32,
}

/// A seek within the site, which vouches for its owner.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(super) owner: NodeId,
    pub(super) site: SiteId,
    pub(super) is_stranger: bool,
    pub(super) seek: Seek,
}

/// A master that gives way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Joiner {
    pub(super) claim: Claim,
    pub(super) summary: Summary,
    pub(super) children: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ToTree {
    /// From an owner. It is the only one that is taken from another site.
    Seek(Seek),
    /// On its way down to a role, or with none, to the master.
    Demand {
        to: Option<u32>,
        demand: Demand,
        hops: u8,
    },
    /// To a parent, each tick. It is answered with a position.
    Report {
        from: u32,
        to: u32,
        summary: Summary,
        round_trip: Option<Duration>,
    },
    Position {
        from: u32,
        to: u32,
        position: Position,
        is_reply: bool,
    },
    /// To a child: there is no such parent, or it has no room.
    Gone {
        from: u32,
        to: u32,
    },
    /// To a former parent, with the children that will come in the sender's place.
    Leave {
        from: u32,
        to: u32,
        heirs: Vec<(RoleId, Summary)>,
    },
    /// To an only child: hand your children up.
    Dismiss {
        from: u32,
        to: u32,
    },
    /// Change your parent, if it is still that one.
    Move {
        to: u32,
        instead_of: RoleId,
        parent: RoleId,
        position: Position,
    },
    /// Host a new role, which takes these children from the sender. With no parent it is the master.
    Create {
        from: u32,
        parent: Option<(RoleId, Position)>,
        children: Vec<(RoleId, Summary)>,
    },
    /// The sender has this master. It is answered with `Here`.
    Hello(Claim),
    Here,
    /// There is such a master.
    Rival {
        to: u32,
        claim: Claim,
        hops: u8,
    },
    /// It climbs to the master, and descends to where the joiner fits.
    Join {
        to: u32,
        joiner: Joiner,
        is_descending: bool,
        hops: u8,
    },
    /// The answer to that. One that `merges` hands its children to its new parent.
    Welcome {
        from: u32,
        to: u32,
        position: Position,
        merges: bool,
    },
}
