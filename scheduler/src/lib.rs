//! Every decision about work: the owner, supplier, ledger, tree and pool state machines, and their messages.
//!
//! Nothing here does IO, reads a clock or depends on hash order. [`Scheduler`] states the contract.

mod context;
mod enquiry;
mod event;
mod explanation;
mod indices;
mod ledger;
mod message;
mod owner;
pub mod pool;
mod rules;
mod scheduler;
mod settings;
mod supplier;
mod tree;
mod workload;

pub use enquiry::Portrait;
pub use event::{Action, Cue, Ending, Event, Opening, Peer, Progress, Search, Service, Verdict};
pub use explanation::{Activity, Explanation, Obstacle, Standing};
pub use indices::{Attendance, Gauges};
pub use ledger::{Account, Favours};
pub use message::{Message, RunId};
pub use rules::{Assessment, Author, Decision, Observation, Rulebook, Scored, SiteRules, Unscored};
pub use scheduler::{Scheduler, TICK};
pub use settings::{Preemption, Settings, Sharing};
pub use tree::{Role, RoleId, TreeSettings, unstable_nodes};
pub use workload::Workload;
