//! Plain FTP: vsftpd at the origin, and curl on every receiver.

use std::fs;
use std::net::TcpStream;

use anyhow::{Result, ensure};

use super::race::{FILE_NAME, Outcome, Race};
use crate::interrupt::{COARSE, poll};
use crate::process::{PATIENCE, Process};
use crate::programs;

const PORT: u16 = 2121;

/// A lab has one user, so vsftpd cannot change to another; the lab is its sandbox.
const CONFIGURATION: &str = "listen=YES\nbackground=NO\nanonymous_enable=YES\nno_anon_password=YES\n\
                             anon_world_readable_only=NO\nrun_as_launching_user=YES\nseccomp_sandbox=NO\n\
                             isolate=NO\nisolate_network=NO\n";

pub(super) fn require() -> Result<()> {
    programs::require("vsftpd", "vsftpd")?;
    programs::require("curl", "curl")
}

pub(super) fn run(race: &Race) -> Result<Outcome> {
    let (scratch, address) = (race.scratch()?, race.origin.address());
    let configuration = scratch.path().join("vsftpd.conf");
    fs::write(&configuration, format!("{CONFIGURATION}listen_address={address}\nlisten_port={PORT}\n"))?;
    let mut server =
        Process::start("vsftpd", race.origin.command("vsftpd").arg(configuration).current_dir(&race.source))?;
    let is_listening = poll(COARSE, PATIENCE, || {
        server.ensure_running()?;
        Ok(race.origin.socket(|| TcpStream::connect((address, PORT))).ok())
    })?;
    ensure!(is_listening.is_some(), server.blame("does not listen"));

    let copy = |index: usize| scratch.path().join(index.to_string());
    let start = race.start()?;
    let fetchers = race.receivers.iter().enumerate().map(|(index, host)| {
        let mut curl = host.command("curl");
        curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--write-out", "ended\\n"]);
        curl.arg("--output").arg(copy(index)).arg(format!("ftp://{address}:{PORT}/{FILE_NAME}"));
        Process::start("curl", &mut curl)
    });
    race.time(&start, fetchers.collect::<Result<_>>()?, copy)
}
