//! The signals that stop the node: `SIGTERM`, `SIGINT` and `SIGHUP`.
//!
//! A signal goes to the whole process, so whether one has come is global.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A `SIGINT` that comes within this time after the node began to stop does not force the stop. It may be the
/// first signal again, passed on by a wrapper script.
const REPEAT_TIME: Duration = Duration::from_secs(1);

static RECEIVED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

pub(crate) fn has_come() -> bool {
    RECEIVED.is_cancelled()
}

pub(crate) async fn until_one_comes() {
    RECEIVED.cancelled().await;
}

pub(crate) struct Listener(SelectAll<BoxStream<'static, SignalKind>>);

impl Listener {
    pub(crate) fn new() -> io::Result<Self> {
        let mut kinds = vec![SignalKind::terminate(), SignalKind::interrupt()];
        // A node that was started with `nohup` is meant to outlive its terminal.
        if !is_ignored(SignalKind::hangup()) {
            kinds.push(SignalKind::hangup());
        }
        let mut streams = SelectAll::new();
        for kind in kinds {
            let mut signal = signal(kind)?;
            streams
                .push(stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| kind).boxed());
        }
        Ok(Self(streams))
    }

    /// Waits for a stop signal, and lets the node's runs know of it.
    pub(crate) async fn next(&mut self) -> Option<SignalKind> {
        let kind = self.0.next().await;
        RECEIVED.cancel();
        kind
    }

    /// Call this once the node is stopping. It returns when a person insists, with another Ctrl-C.
    pub(crate) async fn until_forced(&mut self) {
        let since = Instant::now();
        while let Some(kind) = self.next().await {
            if kind == SignalKind::interrupt() && since.elapsed() >= REPEAT_TIME {
                return;
            }
        }
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
