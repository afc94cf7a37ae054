//! What troc's own crates use. It may change in any release.
//!
//! A [`Client`] has one method for each route of the API. On top of those, [`Client::submit`] reads a job's
//! inputs and submits the job, [`Client::wait_for_end`] follows it, and [`Client::collect`] writes its
//! outputs. Nothing here prints: a caller learns of progress through the callback that it passes.

pub mod api;
mod blobs;
mod client;
mod collect;
mod edited_inputs;
mod error;
mod existing_outputs;
mod follow;
mod input_links;
mod output_links;
mod output_writer;
mod paths;
mod results_folder;
mod routes;
pub mod sheet;
mod socket;
mod software;
mod submit;
mod transport;
mod uploads;

pub use self::blobs::BlobSource;
pub use self::client::Client;
pub use self::collect::{CollectEvent, CollectOptions, Collected, IfExists};
pub use self::error::{Error, Result, printable};
pub use self::follow::ResultPages;
pub use self::input_links::{LinkFault, LooseLink, loose_input_links, loose_links_in};
pub use self::paths::normalize_path;
pub use self::results_folder::FinishedTasks;
pub use self::socket::SocketTransport;
pub use self::software::FoundSoftware;
pub use self::submit::{PreparedJob, SubmitEvent};
pub use self::transport::{Interruptible, Request, Transport, read_answer};
pub use self::uploads::Uploader;
