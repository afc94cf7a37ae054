//! Bulk data on a libp2p stream, with so little on its way that leases do not queue behind it.
//!
//! Streams share one connection with the channel to their node, and its buffers can hold minutes of a slow
//! link. So the receiver acknowledges each frame of data with an empty frame, and all streams to one node
//! share a window, which shrinks when those acknowledgements come late.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Notify, Semaphore};

use crate::meter::unless_stalled;
use crate::network::Duplex;
use crate::wire::Wire;

const LEAST_WINDOW_BYTES: usize = 16 << 10;
const MOST_WINDOW_BYTES: usize = 16 << 20;
const MOST_FRAME_BYTES: usize = 128 << 10;
/// The window grows while frames wait no longer than this in queues.
const QUEUE_TIME: Duration = Duration::from_millis(50);
/// A stream ends if the other node acknowledges nothing for this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// How many bytes may be on their way to one node. This does no IO.
struct Window {
    allowed_bytes: usize,
    unacknowledged_bytes: usize,
    shortest_delay: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Self { allowed_bytes: LEAST_WINDOW_BYTES, unacknowledged_bytes: 0, shortest_delay: Duration::MAX }
    }
}

impl Window {
    fn frame_bytes(&self) -> usize {
        (self.allowed_bytes / 4).min(MOST_FRAME_BYTES)
    }

    /// Counts a frame as sent, if there is room for one.
    fn try_send(&mut self, bytes: usize) -> bool {
        let has_room = self.unacknowledged_bytes < self.allowed_bytes;
        if has_room {
            self.unacknowledged_bytes += bytes;
        }
        has_room
    }

    /// Over a round trip, the window doubles if it was in use and there is no queue, and halves if there is.
    fn acknowledged(&mut self, bytes: usize, delay: Duration) {
        self.shortest_delay = self.shortest_delay.min(delay);
        if delay > self.shortest_delay * 3 / 2 + QUEUE_TIME {
            self.allowed_bytes = self.allowed_bytes.saturating_sub(bytes / 2).max(LEAST_WINDOW_BYTES);
        } else if 2 * self.unacknowledged_bytes >= self.allowed_bytes {
            self.allowed_bytes = (self.allowed_bytes + bytes).min(MOST_WINDOW_BYTES);
        }
        self.unacknowledged_bytes -= bytes;
    }

    /// The next stream may take a longer path, as through a relay. So once no frame is on its way, the shortest
    /// delay is measured anew.
    fn stream_ended(&mut self, unacknowledged_bytes: usize) {
        self.unacknowledged_bytes -= unacknowledged_bytes;
        if self.unacknowledged_bytes == 0 {
            self.shortest_delay = Duration::MAX;
        }
    }
}

/// What the paced streams to one node share.
#[derive(Default)]
pub(crate) struct Pace {
    window: Mutex<Window>,
    /// Streams wait for room one after another, so that none is starved.
    turn: tokio::sync::Mutex<()>,
    on_room: Notify,
}

/// One stream's frames that await their acknowledgement. Dropping it gives their room back.
struct Unacknowledged {
    pace: Arc<Pace>,
    frames: Mutex<VecDeque<(usize, Instant)>>,
    on_acknowledged: Notify,
}

impl Unacknowledged {
    async fn add_when_there_is_room(&self, bytes: usize) -> io::Result<()> {
        let _turn = self.pace.turn.lock().await;
        while !self.pace.window.lock().try_send(bytes) {
            self.pace.on_room.notified().await;
        }
        self.frames.lock().push_back((bytes, Instant::now()));
        Ok(())
    }

    fn acknowledge_oldest(&self) {
        if let Some((bytes, sent_at)) = self.frames.lock().pop_front() {
            self.pace.window.lock().acknowledged(bytes, sent_at.elapsed());
            self.pace.on_room.notify_one();
            self.on_acknowledged.notify_one();
        }
    }

    async fn until_empty(&self) -> io::Result<()> {
        while !self.frames.lock().is_empty() {
            self.on_acknowledged.notified().await;
        }
        Ok(())
    }
}

impl Drop for Unacknowledged {
    fn drop(&mut self) {
        let bytes: usize = self.frames.get_mut().iter().map(|(bytes, _)| bytes).sum();
        self.pace.window.lock().stream_ended(bytes);
        self.pace.on_room.notify_one();
    }
}

/// Makes a paced stream of a wire whose other end does the same. What is written still arrives after the
/// stream has been dropped.
pub(crate) fn paced(wire: Wire, pace: Arc<Pace>) -> Box<dyn Duplex> {
    let (outer, inner) = tokio::io::duplex(MOST_FRAME_BYTES);
    tokio::spawn(async move {
        if let Err(error) = carry(wire, inner, pace).await {
            tracing::debug!(%error, "a paced stream broke off");
        }
    });
    Box::new(outer)
}

async fn carry(wire: Wire, pipe: DuplexStream, pace: Arc<Pace>) -> io::Result<()> {
    let (sink, mut frames) = wire.into_frames().split();
    let (mut from_pipe, mut to_pipe) = tokio::io::split(pipe);
    let sink = tokio::sync::Mutex::new(sink);
    let send = async |frame| unless_stalled(PATIENCE, async { sink.lock().await.send(frame).await }).await;
    let unacknowledged = Unacknowledged { pace, frames: Mutex::default(), on_acknowledged: Notify::new() };
    let owed_acknowledgements = Semaphore::new(0);
    let receiving = async {
        while let Some(frame) = frames.next().await.transpose()? {
            if frame.is_empty() {
                unacknowledged.acknowledge_oldest();
            } else {
                to_pipe.write_all(&frame).await?;
                owed_acknowledgements.add_permits(1);
            }
        }
        Ok(())
    };
    let acknowledging = async {
        loop {
            owed_acknowledgements.acquire().await.map_err(io::Error::other)?.forget();
            send(Bytes::new()).await?;
        }
    };
    let sending = async {
        loop {
            let frame_bytes = unacknowledged.pace.window.lock().frame_bytes();
            let mut frame = BytesMut::with_capacity(frame_bytes).limit(frame_bytes);
            match from_pipe.read_buf(&mut frame).await? {
                0 => return unless_stalled(PATIENCE, unacknowledged.until_empty()).await,
                len => unless_stalled(PATIENCE, unacknowledged.add_when_there_is_room(len)).await?,
            }
            send(frame.into_inner().freeze()).await?;
        }
    };
    tokio::select! {
        ended = receiving => ended,
        ended = acknowledging => ended,
        ended = sending => ended,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends for a minute over a link with a queue that never overflows. Gives the share of the link's rate
    /// that was used, and the longest time that a frame waited in the queue.
    fn use_and_longest_wait(bytes_per_second: f64, round_trip: Duration) -> (f64, Duration) {
        let (mut window, mut in_flight) = (Window::default(), VecDeque::new());
        let (mut now, mut link_free_at, mut longest_wait) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        let mut delivered = 0;
        while now < Duration::from_secs(60) {
            while let bytes = window.frame_bytes()
                && window.try_send(bytes)
            {
                longest_wait = longest_wait.max(link_free_at.saturating_sub(now));
                link_free_at =
                    link_free_at.max(now) + Duration::from_secs_f64(bytes as f64 / bytes_per_second);
                in_flight.push_back((bytes, now, link_free_at + round_trip));
            }
            let (bytes, sent_at, acknowledged_at) = in_flight.pop_front().unwrap();
            now = acknowledged_at;
            window.acknowledged(bytes, now - sent_at);
            delivered += bytes;
        }
        (delivered as f64 / now.as_secs_f64() / bytes_per_second, longest_wait)
    }

    #[test]
    fn the_window_fills_any_link_and_keeps_its_queue_short() {
        for bytes_per_second in [64e3, 1e6, 12e6, 50e6] {
            for millis in [1, 40, 200] {
                let (used, wait) = use_and_longest_wait(bytes_per_second, Duration::from_millis(millis));
                assert!(
                    used > 0.9 && wait < Duration::from_millis(600),
                    "{bytes_per_second}, {millis}: {used}, {wait:?}"
                );
            }
        }
    }
}
