//! The process that makes a lab's namespaces and folder, and outlives them to clean up.

use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::order::Order;
use crate::interrupt::{self, COARSE, poll};
use crate::{process, programs};

/// A command that runs as root, in new network, mount and PID namespaces.
fn isolated() -> Command {
    let mut command = programs::tethered("KILL", "unshare");
    // A user namespace would leave root no other user to run tasks as.
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--pid", "--mount-proc", "--kill-child", "--"]);
    command.env("PATH", programs::search_path());
    command
}

/// Finds out whether labs can run here, by shaping one link.
pub(crate) fn probe() -> Result<()> {
    programs::require("unshare", "util-linux")?;
    programs::require("nsenter", "util-linux")?;
    programs::require("ip", "iproute2")?;
    programs::require("tc", "iproute2")?;
    let script = "ip link add switch type bridge && ip link add near type veth peer name far \
                  && tc qdisc add dev near root tbf rate 1mbit burst 4096 latency 50ms";
    process::output("a trial lab", isolated().args(["sh", "-c", script])).map(drop).context(
        "labs need user namespaces (or root), and a kernel with bridge, veth and tbf; \
         `troc-testnet up` needs none of these",
    )
}

pub(crate) fn keep(order_json: &str) -> Result<ExitCode> {
    interrupt::watch(&[signal_hook::consts::SIGHUP])?;
    let place = serde_json::from_str::<Order>(order_json)?.place;
    let mut builder = tempfile::Builder::new();
    let folder = builder.prefix("troc-lab-").disable_cleanup(place.keep).tempdir_in(&place.dir);
    let folder = folder.with_context(|| format!("cannot make a lab's folder in {}", place.dir.display()))?;
    if place.keep {
        eprintln!("the lab's files stay in {}", folder.path().display());
    }
    // If `unshare` is killed, the lab's first process becomes a child of this one. It can be reaped
    // only after the whole lab has ended, and then nothing writes to the folder any more.
    set_child_subreaper(Some(getpid()))?;
    let mut command = isolated();
    command.arg(std::env::current_exe()?).args(["in-lab", order_json]).arg(folder.path());
    let mut unshare = process::spawn(&mut command)?;
    let status = poll(COARSE, Duration::MAX, || Ok(unshare.try_wait()?));
    _ = unshare.kill();
    while wait(WaitOptions::empty()).is_ok() {}
    Ok(status?.map_or(ExitCode::FAILURE, process::exit_code))
}
