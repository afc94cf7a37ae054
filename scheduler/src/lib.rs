//! Every decision about work: the owner, supplier and ledger state machines, and their messages.
//!
//! Nothing here does IO, reads a clock or depends on hash order. [`Scheduler`] states the contract.

mod context;
mod event;
mod explanation;
mod ledger;
mod message;
mod owner;
mod scheduler;
mod settings;
mod supplier;
mod workload;

pub use event::{Action, Ending, Event, Opening, Peer, Progress, Verdict};
pub use explanation::{Activity, Explanation, Obstacle, Standing};
pub use ledger::{Account, Favours};
pub use message::{Message, RunId};
pub use scheduler::{Scheduler, TICK};
pub use settings::{Preemption, Settings, Sharing};
pub use workload::Workload;
