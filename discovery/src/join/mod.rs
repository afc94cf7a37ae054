//! Exchanging an invitation for certificates.

mod admitter;
mod inviter;
mod newcomer;
mod presenting;
pub(crate) mod stand_in;

pub(crate) use admitter::answer;
pub(crate) use inviter::{add_public_entrances, add_stand_ins, invite, warning_about};
pub use newcomer::join;
pub use presenting::JoinError;
