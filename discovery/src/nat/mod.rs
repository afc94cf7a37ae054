//! Reaching nodes that can only dial out.
//!
//! Members tell each other where they see each other when they greet. A node that cannot be dialed
//! from as far away as its farthest member is *hidden*. It keeps a reservation at a few relays and
//! names them among its addresses. Others open a circuit there, over which the two try to punch a
//! hole. On a plain LAN the greetings settle all this, with at most one AutoNAT probe.

mod behaviour;
mod dial;
mod path;
mod reach;
mod requests;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod traversal;
mod upkeep;
mod whereabouts;

pub(crate) use behaviour::{Behaviour, give_placeholder_address};
pub(crate) use dial::Dialer;
pub(crate) use path::Path;
#[cfg(test)]
pub(crate) use path::{Distance, Plain};
pub(crate) use reach::Reach;
#[cfg(test)]
pub(crate) use requests::Request;
pub(crate) use requests::{PROTOCOL, knock};
pub use settings::NetworkSettings;
pub use status::{Reachability, Relaying};
pub(crate) use traversal::{Command, Traversal};
pub(crate) use whereabouts::Whereabouts;
