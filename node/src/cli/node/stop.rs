//! `troc node stop`. Each wait has a limit, because the node may be frozen, or on another machine.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use troc_client::internal::api::Stop;

use crate::cli::Context;
use crate::cli::print::note;
use crate::config::Config;
use crate::failure::cannot_reach;
use crate::home::{Home, TIME_TO_RECORD_MACHINE};

/// How often to look again at a node that is starting or stopping.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a node may have its home without answering, as it does while it starts or ends.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a node may take to hand over and end, after the grace time of its tasks.
const EXIT_TIMEOUT: Duration = Duration::from_secs(180);

enum Reply {
    /// The node has no socket, because it is starting or is nearly gone.
    None,
    /// The node is not idle, and was to stop only if it was.
    Staying,
    Stopping {
        grace: Duration,
    },
}

pub(super) fn run(context: &Context) -> Result<()> {
    if context.home.is_taken() {
        stop_own_node(context)?;
    } else {
        // Only the system's service can be running, and its home folder is not this user's to watch.
        context.connect()?.stop_node(Stop::default())?;
    }
    note!("the node has stopped");
    Ok(())
}

/// Stops a node that an earlier command started for itself, if that node has nothing to do.
pub(super) fn stop_idle_on_demand_node(context: &Context) -> Result<()> {
    let socket = socket_identity(&context.home);
    match ask_in_time(context, Stop { if_idle: true })? {
        Reply::Stopping { grace } => wait_for_exit(&context.home, socket, grace),
        Reply::None | Reply::Staying => Ok(()),
    }
}

/// Returns once the node has left the home folder. A node that is starting or stopping has no socket, but it
/// still writes to the folder.
fn stop_own_node(context: &Context) -> Result<()> {
    let home = &context.home;
    let began = Instant::now();
    while home.is_taken() {
        let socket = socket_identity(home);
        if let Reply::Stopping { grace } = ask_in_time(context, Stop::default())? {
            return wait_for_exit(home, socket, grace);
        }
        if began.elapsed() > TIME_TO_RECORD_MACHINE {
            home.refuse_if_used_elsewhere()?;
        }
        if began.elapsed() > ANSWER_TIMEOUT {
            return Err(stuck(home, "does not answer"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Asks on a thread of its own, because a frozen node takes the connection and never answers.
fn ask_in_time(context: &Context, request: Stop) -> Result<Reply> {
    let (sender, reply) = mpsc::channel();
    let threads_context = context.clone();
    std::thread::spawn(move || _ = sender.send(ask(&threads_context, request)));
    reply.recv_timeout(ANSWER_TIMEOUT).unwrap_or_else(|_| Err(stuck(&context.home, "does not answer")))
}

fn ask(context: &Context, request: Stop) -> Result<Reply> {
    let Some(client) = context.try_connect_to_own_node()? else { return Ok(Reply::None) };
    // A node of a later version may have settings that this version cannot read.
    let grace = client.settings::<Config>().unwrap_or_default().scheduler.grace.0;
    match client.stop_node(request) {
        Ok(true) => Ok(Reply::Stopping { grace }),
        Ok(false) => Ok(Reply::Staying),
        Err(error) if context.home.socket().exists() => Err(error.into()),
        // The node was stopping already, and has removed its socket.
        Err(_) => Ok(Reply::Stopping { grace }),
    }
}

/// Waits until the home is free, or until the next node has it, as when a service manager starts one at once.
fn wait_for_exit(home: &Home, old_socket: Option<SocketIdentity>, grace: Duration) -> Result<()> {
    let began = Instant::now();
    while home.is_taken() {
        let socket = socket_identity(home);
        if socket.is_some() && old_socket.is_some() && socket != old_socket {
            break;
        }
        if began.elapsed() > grace.saturating_add(EXIT_TIMEOUT) {
            return Err(stuck(home, "has agreed to stop, but has not ended"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Tells one node's socket from the next one's, which may get the same inode.
#[derive(PartialEq)]
struct SocketIdentity {
    inode: u64,
    created: (i64, i64),
}

fn socket_identity(home: &Home) -> Option<SocketIdentity> {
    let socket = home.socket().metadata().ok()?;
    Some(SocketIdentity { inode: socket.ino(), created: (socket.mtime(), socket.mtime_nsec()) })
}

fn stuck(home: &Home, symptom: &str) -> anyhow::Error {
    cannot_reach(format!(
        "the node on {} {symptom}; it may be frozen, or on another machine that shares the folder. \
         `fuser {}` names its process, which can be killed without losing a job",
        home.root().display(),
        home.lock_path().display()
    ))
}
