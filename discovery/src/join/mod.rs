//! Exchanging an invitation for certificates.

mod admitter;
mod inviter;
mod newcomer;
mod other_members;
mod presenting;
pub(crate) mod stand_in;
mod warnings;

pub(crate) use admitter::answer;
pub(crate) use inviter::invite;
pub use newcomer::join;
pub(crate) use other_members::{add_grid_addresses_and_members, add_stand_ins};
pub use presenting::JoinError;
pub(crate) use warnings::warning_about;
