//! Progress bars and spinners. They are drawn on stderr, and only if that is a terminal.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use troc_client::internal::api::{JobStatus, LeftOut, NodeStatus};
use troc_client::internal::{Client, SubmitEvent, printable};
use troc_model::units::Size;

use super::Context;
use super::print::{count, note};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a job may have no node to run on before the user is told.
const NO_NODE_NOTE_DELAY: Duration = Duration::from_secs(3);
/// Of the nodes that are left out of a job for the same reason, this many are named.
const MAX_LEFT_OUT_NAMED: usize = 3;
const SPINNER: &str = "{spinner} {elapsed} {wide_msg}";

/// Makes a bar that is cleared when it is dropped.
fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}

/// Makes a bar that counts uploaded bytes.
pub(super) fn upload_bar() -> ProgressBar {
    bar("{spinner} {prefix}: {binary_bytes} at {binary_bytes_per_sec} {wide_msg}").with_prefix("storing")
}

/// Describes what a node is downloading from a URL, or else the transfers that it knows of.
fn describe_transfers(status: &NodeStatus) -> Option<String> {
    if let Some(fetch) = status.fetches.first() {
        return Some(format!("fetching {}: {}", fetch.url, Size(fetch.received)));
    }
    if status.transfers.is_empty() {
        return None;
    }
    let received = Size(status.transfers.iter().map(|transfer| transfer.received).sum());
    let total = Size(status.transfers.iter().map(|transfer| transfer.size).sum());
    Some(format!("{}: {received} of {total}", count(status.transfers.len() as u64, "transfer")))
}

/// Shows the node's transfers until it is dropped. It has a thread and a connection of its own, because the
/// command's connection is busy with the request that waits for those transfers.
struct TransferSpinner {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl TransferSpinner {
    fn start(context: &Context) -> Self {
        let (stop, stop_received) = mpsc::channel();
        let context = context.clone();
        let draw = move || {
            let client = context.connect()?;
            let spinner = bar(SPINNER);
            while stop_received.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(describe_transfers(&client.node_status()?).unwrap_or_default());
                spinner.tick();
            }
            Ok(())
        };
        let thread = if io::stderr().is_terminal() { Some(std::thread::spawn(draw)) } else { None };
        Self { stop, thread }
    }
}

impl Drop for TransferSpinner {
    fn drop(&mut self) {
        // If the thread has lost the node, the command's own request reports that.
        _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// Shows the node's transfers during a request that waits for them.
pub(super) fn showing_transfers<T>(context: &Context, request: impl FnOnce() -> T) -> T {
    let _spinner = TransferSpinner::start(context);
    request()
}

/// Makes a callback that shows how far a submission has got, until the callback is dropped.
pub(super) fn submission_display(context: &Context) -> impl Fn(SubmitEvent) + Clone + Send + use<> {
    let context = context.clone();
    let uploads = upload_bar();
    let handover = bar(SPINNER);
    let fetches = Arc::new(Mutex::new(None));
    move |event| match event {
        SubmitEvent::Uploaded(bytes) => uploads.inc(bytes),
        SubmitEvent::Reading(name) => restart(&uploads, "reading", name),
        SubmitEvent::Packing(name) => restart(&uploads, "packing", name),
        SubmitEvent::FetchingUrls => {
            uploads.finish_and_clear();
            *fetches.lock() = Some(TransferSpinner::start(&context));
        }
        SubmitEvent::SendingToOwner(name) => {
            uploads.finish_and_clear();
            *fetches.lock() = None;
            handover.set_message(format!("sending the inputs to {name}"));
            handover.enable_steady_tick(REFRESH_INTERVAL);
        }
    }
}

/// Restarts a bar, to count the bytes of another step.
fn restart(bar: &ProgressBar, step: &'static str, subject: String) {
    bar.reset();
    bar.set_prefix(step);
    bar.set_message(printable(subject));
}

/// Whether a job lacks a node that can run it.
#[derive(Clone, Copy)]
enum NodeShortage {
    None,
    Since(Instant),
    Reported,
}

/// Shows how far a job has got, and warns of what holds it up.
pub(super) struct JobProgress {
    bar: ProgressBar,
    shortage: NodeShortage,
    /// The left-out nodes that the user has been warned of.
    reported_left_out: Vec<LeftOut>,
    reported_hold: Option<String>,
    transfers: Option<String>,
    transfers_read_at: Instant,
}

impl JobProgress {
    pub(super) fn new() -> Self {
        Self {
            bar: bar("[{bar:24}] {pos}/{len} {elapsed} {wide_msg}"),
            shortage: NodeShortage::None,
            reported_left_out: Vec::new(),
            reported_hold: None,
            transfers: None,
            transfers_read_at: Instant::now(),
        }
    }

    /// Takes the bar off the terminal while `print` runs.
    pub(super) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    pub(super) fn update(&mut self, client: &Client, job: &JobStatus) -> Result<()> {
        self.warn_of_left_out_nodes(job);
        self.warn_of_node_shortage(job);
        if let Some(why) = job.held.as_ref().filter(|_| job.held != self.reported_hold) {
            self.suspend(|| note!("warning: the job is held: {}", printable(why)));
            self.reported_hold.clone_from(&job.held);
        }
        if self.bar.is_hidden() {
            return Ok(());
        }
        if self.transfers_read_at.elapsed() > REFRESH_INTERVAL {
            self.transfers_read_at = Instant::now();
            self.transfers = describe_transfers(&client.node_status()?);
        }
        self.bar.set_length(job.total);
        self.bar.set_position(job.tasks.done());
        let setting_up = (job.nodes_setting_up > 0)
            .then(|| format!("setting up on {}", count(job.nodes_setting_up, "node")));
        let parts = [Some(job.tasks.to_string()), setting_up, self.transfers.clone()];
        self.bar.set_message(parts.into_iter().flatten().collect::<Vec<_>>().join("; "));
        Ok(())
    }

    fn warn_of_left_out_nodes(&mut self, job: &JobStatus) {
        for left_out in &job.left_out {
            let reported = &self.reported_left_out;
            let same_reason = reported.iter().filter(|other| other.reason == left_out.reason).count();
            if same_reason > MAX_LEFT_OUT_NAMED || reported.contains(left_out) {
                continue;
            }
            let subject = if same_reason < MAX_LEFT_OUT_NAMED {
                format!("{} is", printable(&left_out.node))
            } else {
                "more nodes are".into()
            };
            self.suspend(|| note!("warning: {subject} left out: {}", printable(&left_out.reason)));
            self.reported_left_out.push(left_out.clone());
        }
    }

    fn warn_of_node_shortage(&mut self, job: &JobStatus) {
        match self.shortage {
            _ if !job.lacks_nodes => self.shortage = NodeShortage::None,
            NodeShortage::None => self.shortage = NodeShortage::Since(Instant::now()),
            NodeShortage::Since(start) if start.elapsed() > NO_NODE_NOTE_DELAY => {
                self.suspend(|| {
                    note!("no node can take the job, so it waits; `troc explain {}` says why", job.id)
                });
                self.shortage = NodeShortage::Reported;
            }
            NodeShortage::Since(_) | NodeShortage::Reported => {}
        }
    }
}
