//! Links that delay their packets, for kernels without netem.
//!
//! Each end of such a link is a tap device. One thread reads what the kernel sends on a tap, and writes it to
//! the other tap when its time has come. Packets stay as large as TCP made them, so a link costs little.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A packet of 64 KiB, with room for the headers before it.
const MAX_PACKET_BYTES: usize = 66 << 10;
/// A direction that holds this much drops further packets.
const MAX_HELD_BYTES: usize = 256 << 20;
/// A late packet would be taken for a longer link, so the thread goes before the lab's nodes if it may.
const NICENESS: i32 = -10;

/// The kernel's `ifreq`, as far as making a tap uses it.
#[repr(C)]
struct TapRequest {
    name: [u8; libc::IFNAMSIZ],
    flags: libc::c_short,
    rest: [u8; 22],
}

fn make_tap(name: &str) -> io::Result<File> {
    let tap = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
    let mut request = TapRequest { name: [0; libc::IFNAMSIZ], flags, rest: [0; 22] };
    request.name[..name.len()].copy_from_slice(name.as_bytes());
    let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4);
    // SAFETY: the first call reads and writes one `ifreq`, whose size `request` has. The second takes a number.
    let is_made = unsafe {
        libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) == 0
            && libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) == 0
    };
    if is_made { Ok(tap) } else { Err(io::Error::last_os_error()) }
}

/// One end of a link, and the packets that it has sent and the other end has yet to get.
struct End {
    tap: File,
    delay: Duration,
    held: VecDeque<(Instant, Vec<u8>)>,
    held_bytes: usize,
}

/// The two ends of a link are next to each other.
#[derive(Default)]
pub(super) struct DelayedLinks(Vec<End>);

impl DelayedLinks {
    /// Makes two devices with these names, which a link of this delay joins.
    pub(super) fn add(&mut self, names: [&str; 2], delay: Duration) -> Result<()> {
        for name in names {
            let tap = make_tap(name)
                .context("a link with a delay needs a tap device; make /dev/net/tun readable and writable")?;
            self.0.push(End { tap, delay, held: VecDeque::new(), held_bytes: 0 });
        }
        Ok(())
    }

    /// Carries the packets until the lab ends.
    pub(super) fn start(mut self) {
        if !self.0.is_empty() {
            std::thread::spawn(move || {
                _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
                let mut buffer = vec![0; MAX_PACKET_BYTES];
                while self.take_packets(&mut buffer).is_ok() {
                    self.deliver_due_packets();
                }
            });
        }
    }

    /// Waits until a packet has been sent, or one is due. It fails once a device has gone.
    fn take_packets(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let next_due = self.0.iter().filter_map(|end| end.held.front()).map(|&(due, _)| due).min();
        let wait =
            next_due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        let mut polled: Vec<PollFd> = self.0.iter().map(|end| PollFd::new(&end.tap, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut polled, wait.as_ref()))?;
        let are_ready: Vec<bool> = polled.iter().map(|tap| !tap.revents().is_empty()).collect();
        for (end, _) in self.0.iter_mut().zip(are_ready).filter(|&(_, is_ready)| is_ready) {
            loop {
                match end.tap.read(buffer) {
                    Ok(len) if end.held_bytes < MAX_HELD_BYTES => {
                        end.held_bytes += len;
                        end.held.push_back((Instant::now() + end.delay, buffer[..len].to_vec()));
                    }
                    Ok(_) => break,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn deliver_due_packets(&mut self) {
        let now = Instant::now();
        for from in 0..self.0.len() {
            while let Some((_, packet)) = self.0[from].held.pop_front_if(|(due, _)| *due <= now) {
                self.0[from].held_bytes -= packet.len();
                // A device that is down loses the packet, as a real one would.
                _ = self.0[from ^ 1].tap.write(&packet);
            }
        }
    }
}
