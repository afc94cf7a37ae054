//! Exchanging an invitation for certificates.

mod inviter;
mod newcomer;

pub(crate) use inviter::{answer, invite};
pub use newcomer::{JoinError, join};
