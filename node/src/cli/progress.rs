//! Progress bars. They are drawn on stderr, and only if that is a terminal.

use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use troc_cache::Sink;
use troc_model::units::Size;
use troc_model::{BlobRef, Input};

use super::Context;
use super::client::Client;
use super::print::{count, note, plain};
use crate::api::{JobStatus, LeftOut, NodeStatus};
use crate::failure::{Failure, refused};

const REFRESH: Duration = Duration::from_millis(250);
/// How long a job may have nowhere to run before the user is told.
const PATIENCE: Duration = Duration::from_secs(3);

/// How many nodes that are left out for one reason are named.
const LEFT_OUT_NAMED: usize = 3;

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}

/// Shows what is going on, until it is dropped.
pub(super) fn spinner(message: String) -> ProgressBar {
    let bar = bar("{spinner} {elapsed} {wide_msg}").with_message(message);
    bar.enable_steady_tick(REFRESH);
    bar
}

/// What a node is fetching, or directing to others.
fn moving(status: &NodeStatus) -> Option<String> {
    if let Some(fetch) = status.fetches.first() {
        return Some(format!("fetching {}: {}", fetch.url, Size(fetch.received)));
    }
    let sum = |part: fn(&troc_transfer::Progress) -> u64| Size(status.transfers.iter().map(part).sum());
    let transfers = count(status.transfers.len() as u64, "transfer");
    (!status.transfers.is_empty())
        .then(|| format!("{transfers}: {} of {}", sum(|t| t.received), sum(|t| t.size)))
}

/// Shows the node's transfers during a request that waits for them.
pub(super) fn while_moving<T>(context: &Context, request: impl FnOnce() -> T) -> T {
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        if io::stderr().is_terminal() {
            scope.spawn(move || -> Result<()> {
                let (client, bar) = (context.running_node()?, bar("{spinner} {elapsed} {wide_msg}"));
                while is_done.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                    bar.set_message(moving(&client.get("/node")?).unwrap_or_default());
                    bar.tick();
                }
                Ok(())
            });
        }
        let _done = done;
        request()
    })
}

/// Stores the user's files at the node.
pub(super) struct Uploader<'a> {
    client: &'a Client,
    bar: ProgressBar,
}

impl<'a> Uploader<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, bar: bar("{spinner} storing: {binary_bytes} at {binary_bytes_per_sec}") }
    }

    pub(super) fn snapshot(&mut self, path: &Path) -> Result<Input> {
        troc_cache::snapshot(path, self).map_err(|error| {
            match error.cause.get_ref().and_then(|cause| cause.downcast_ref::<Failure>()) {
                Some(Failure::Unreachable(reason)) => Failure::Unreachable(reason.clone()).into(),
                _ => refused(format!("cannot store {error}")),
            }
        })
    }
}

impl Sink for Uploader<'_> {
    fn put(&mut self, source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        let uploaded = self.client.upload(self.bar.wrap_read(source));
        uploaded.map_err(|error| error.downcast::<Failure>().map_or_else(io::Error::other, io::Error::other))
    }
}

/// Shows how far a job is.
pub(super) struct JobProgress {
    pub(super) bar: ProgressBar,
    /// Since when it has had nowhere to run, and whether the user knows.
    stranded: Option<(Instant, bool)>,
    transfers: (Instant, Option<String>),
    /// The nodes that the user knows to be left out.
    left_out: Vec<LeftOut>,
}

impl JobProgress {
    pub(super) fn new() -> Self {
        let bar = bar("[{bar:24}] {pos}/{len} {elapsed} {wide_msg}");
        Self { bar, stranded: None, transfers: (Instant::now(), None), left_out: Vec::new() }
    }

    pub(super) fn update(&mut self, client: &Client, job: &JobStatus) -> Result<()> {
        for entry @ LeftOut { node, reason } in &job.left_out {
            let alike = self.left_out.iter().filter(|told| told.reason == *reason).count();
            if alike <= LEFT_OUT_NAMED && !self.left_out.contains(entry) {
                let who = if alike < LEFT_OUT_NAMED { format!("{node} is") } else { "more nodes are".into() };
                self.bar.suspend(|| note!("warning: {} left out: {}", plain(who), plain(reason)));
                self.left_out.push(entry.clone());
            }
        }
        self.stranded = job.lacks_nodes.then(|| self.stranded.unwrap_or((Instant::now(), false)));
        if let Some((since, told @ false)) = &mut self.stranded
            && since.elapsed() > PATIENCE
        {
            *told = true;
            self.bar.suspend(|| {
                note!("no node can take the job, so it waits; `troc explain {}` says why", job.id)
            });
        }
        if self.bar.is_hidden() {
            return Ok(());
        }
        if self.transfers.0.elapsed() > REFRESH {
            self.transfers = (Instant::now(), moving(&client.get("/node")?));
        }
        self.bar.set_length(job.total);
        self.bar.set_position(job.tasks.done());
        let transfers = self.transfers.1.as_ref().map(|transfers| format!("; {transfers}"));
        self.bar.set_message(format!("{}{}", job.tasks, transfers.unwrap_or_default()));
        Ok(())
    }
}
