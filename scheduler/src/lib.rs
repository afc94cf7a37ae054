//! Every decision about work: the owner and supplier state machines, and their messages.
//!
//! Nothing here does IO, reads a clock or depends on hash order. [`Scheduler`] states the contract.

mod event;
mod message;
mod outbox;
mod owner;
mod scheduler;
mod settings;
mod supplier;

pub use event::{Action, Event, Peer, Progress};
pub use message::{Message, RunId};
pub use scheduler::{Scheduler, TICK};
pub use settings::Settings;
