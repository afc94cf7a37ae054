//! Ports that a test names before they are in use, or uses again after a restart.
//!
//! They are below those that the system hands out, so no other socket gets one by chance while it is closed.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

/// A node listens on the port that it is given, and on those that follow it.
const PORTS_OF_A_NODE: u16 = 20;

/// The first of as many free ports as a node needs. No other test is given any of them.
pub(crate) fn reserved_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(11_400);
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(PORTS_OF_A_NODE, Ordering::Relaxed))
        .take_while(|&first| first < 30_000)
        .find(|&first| (first..first + PORTS_OF_A_NODE).all(is_free))
        .expect("no ports are free")
}

/// The flag for a node that is to have the same address after a restart.
pub(crate) fn listen_on_reserved_port() -> String {
    format!("--listen 127.0.0.1:{}", reserved_port())
}
