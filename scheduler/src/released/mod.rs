//! The items of version 0.1.0 that cannot grow, as a thin layer over those in [`internal`](crate::internal).

mod event;
mod explanation;
mod message;
mod scheduler;
mod tenant;

pub use event::{Action, Cue, Ending, Event, Peer, Verdict};
pub use explanation::{Explanation, Standing};
pub use message::Message;
pub use scheduler::Scheduler;
pub use tenant::Tenant;
