//! The yardsticks: transfers over one bare TCP connection.

use std::fs::File;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::race::{FILE_NAME, Outcome, Race};
use crate::interrupt::{FINE, poll};
use crate::lab::network::Host;
use crate::process;

/// The two ends of a new connection.
fn connect(from: Host, to: Host) -> Result<(TcpStream, TcpStream)> {
    let listener = to.socket(|| TcpListener::bind((to.address(), 0)))?;
    let address = listener.local_addr()?;
    Ok((from.socket(|| TcpStream::connect(address))?, listener.accept()?.0))
}

/// One *copy*: the file, from the origin to the first receiver.
pub(super) fn copy(race: &Race) -> Result<Outcome> {
    let (mut sender, mut receiver) = connect(race.origin, race.receivers[0])?;
    receiver.set_read_timeout(Some(race.timeout))?;
    let mut file = File::open(race.source.join(FILE_NAME))?;
    let start = race.start()?;
    std::thread::spawn(move || io::copy(&mut file, &mut sender));
    let received = io::copy(&mut receiver, &mut io::sink())?;
    ensure!(received == race.size, "a plain copy breaks off after {received} bytes");
    start.outcome(Instant::now())
}

/// Times `tar` piped over TCP, from the folder `source` into the folder `target`.
pub(super) fn tar(from: Host, source: &Path, to: Host, target: &Path, timeout: Duration) -> Result<Duration> {
    let (sender, receiver) = connect(from, to)?;
    let started = Instant::now();
    let mut pack = process::spawn(
        Command::new("tar").args(["-cf", "-", "."]).current_dir(source).stdout(OwnedFd::from(sender)),
    )?;
    let mut unpack = process::spawn(
        Command::new("tar").args(["-xf", "-"]).current_dir(target).stdin(OwnedFd::from(receiver)),
    )?;
    let status = poll(FINE, timeout, || Ok(unpack.try_wait()?))?;
    let time = started.elapsed();
    ensure!(status.is_some(), "`tar` does not finish within {timeout:?}");
    ensure!(unpack.wait()?.success() && pack.wait()?.success(), "`tar` fails");
    Ok(time)
}
