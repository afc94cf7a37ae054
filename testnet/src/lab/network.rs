//! The hosts of a lab, each joined to one switch by its own link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::rate::Rate;
use crate::interrupt::poll;
use crate::process::{PATIENCE, Process};

pub(crate) const MAX_HOSTS: u8 = 250;

/// A network namespace. It lasts as long as its [`Network`].
#[derive(Clone, Copy)]
pub(crate) struct Host {
    index: u8,
    /// The process that holds the namespace.
    holder: u32,
}

/// The bytes that have crossed a host's link, with headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wire {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl Host {
    pub(crate) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.index + 1)
    }

    fn mac(self) -> String {
        format!("02:00:00:00:00:{:02x}", self.index + 1)
    }

    fn namespace(self) -> String {
        format!("/proc/{}/ns/net", self.holder)
    }

    /// A command that runs on this host.
    pub(crate) fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace())).arg("--").arg(program);
        command
    }

    /// Makes a socket on this host. It stays there, whichever thread uses it.
    pub(crate) fn socket<T: Send>(self, make: impl FnOnce() -> std::io::Result<T> + Send) -> Result<T> {
        let namespace = File::open(self.namespace())?;
        let visit = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            make()
        };
        Ok(std::thread::scope(|scope| scope.spawn(visit).join().expect("making a socket does not panic"))?)
    }

    pub(crate) fn wire(self) -> Result<Wire> {
        let devices = fs::read_to_string(format!("/proc/{}/net/dev", self.holder))?;
        parse_wire(&devices).context("cannot read a link's counters")
    }
}

fn parse_wire(devices: &str) -> Option<Wire> {
    let line = devices.lines().find_map(|line| line.trim_start().strip_prefix("eth0:"))?;
    let column = |index| line.split_whitespace().nth(index)?.parse().ok();
    Some(Wire { received: column(0)?, sent: column(8)? })
}

pub(crate) struct Network {
    pub(crate) hosts: Vec<Host>,
    _holders: Vec<Process>,
}

impl Network {
    /// Makes one host per link, each shaped in both directions to its rate if it has one.
    /// The caller is the first process of a lab, whose own namespace becomes the switch.
    pub(crate) fn build(links: &[Option<Rate>]) -> Result<Self> {
        ensure!(links.len() <= MAX_HOSTS.into(), "a lab has at most {MAX_HOSTS} hosts");
        let holders: Vec<Process> = links.iter().map(|_| hold_namespace()).collect::<Result<_>>()?;
        let hosts: Vec<Host> =
            holders.iter().zip(0..).map(|(holder, index)| Host { index, holder: holder.id() }).collect();

        let mut switch = "link add switch type bridge\nlink set switch addrgenmode none up\n".to_string();
        for host @ Host { index, holder } in &hosts {
            let mac = host.mac();
            switch +=
                &format!("link add port{index} type veth peer name eth0 address {mac} netns {holder}\n");
            switch += &format!("link set port{index} addrgenmode none master switch up\n");
        }
        batch(Command::new("ip"), &switch)?;

        for (host, rate) in hosts.iter().zip(links) {
            batch(host.command("ip"), &host_setup(*host, &hosts))?;
            if let Some(rate) = *rate {
                batch(host.command("tc"), &shaping("eth0", rate))?;
                batch(Command::new("tc"), &shaping(&format!("port{}", host.index), rate))?;
            }
        }
        Ok(Self { hosts, _holders: holders })
    }

    /// Moves the hosts from this place on to a switch of their own, or back. Packets between the two are lost
    /// without a word.
    pub(crate) fn set_apart(&self, first: usize, is_apart: bool) -> Result<()> {
        let (start, switch) = if is_apart {
            ("link add apart up type bridge\n", "apart")
        } else {
            ("link delete apart\n", "switch")
        };
        let moves =
            self.hosts[first..].iter().map(|host| format!("link set port{} master {switch}\n", host.index));
        batch(Command::new("ip"), &moves.fold(start.to_string(), |script, line| script + &line))
    }
}

/// Waits for the links to fall quiet. A new grid's nodes go on dialling each other after they are
/// ready, and a measurement is not to be charged for that.
pub(crate) fn wait_for_quiet(hosts: &[Host]) -> Result<()> {
    const WINDOW: Duration = Duration::from_secs(1);
    /// Room for the tree's reports and for keep-alives, and less than one handshake more a host.
    const BYTES_PER_HOST: u64 = 1500;
    let mut before = None;
    let quiet = poll(WINDOW, PATIENCE, || {
        let sent = hosts.iter().map(|host| Ok(host.wire()?.sent)).sum::<Result<u64>>()?;
        Ok(before.replace(sent).filter(|before| sent - before <= BYTES_PER_HOST * hosts.len() as u64))
    })?;
    if quiet.is_none() {
        eprintln!("warning: the idle grid's links are still busy after {PATIENCE:?}; measuring anyway");
    }
    Ok(())
}

fn hold_namespace() -> Result<Process> {
    let mut command = Command::new("unshare");
    let mut holder = Process::start("a host", command.args(["--net", "sh", "-c", "echo made; read _"]))?;
    holder.wait_for_line(PATIENCE)?;
    Ok(holder)
}

fn host_setup(host: Host, hosts: &[Host]) -> String {
    let mut script = format!(
        "link set lo up\nlink set eth0 addrgenmode none\nlink set eth0 up\naddress add {}/24 dev eth0\n",
        host.address()
    );
    // All namespaces share one table of learnt neighbours, which by default 33 hosts overflow.
    for other in hosts.iter().filter(|other| other.index != host.index) {
        script += &format!("neigh add {} lladdr {} dev eth0 nud permanent\n", other.address(), other.mac());
    }
    script
}

fn shaping(device: &str, Rate(bits): Rate) -> String {
    // The bucket holds 10 ms, so that a late timer loses no bandwidth, and at least two frames.
    let burst_bytes = (bits / 8 / 100).max(3200);
    format!("qdisc add dev {device} root tbf rate {bits}bit burst {burst_bytes} latency 50ms\n")
}

fn batch(mut command: Command, script: &str) -> Result<()> {
    let mut process = Process::start("setting up a link", command.args(["-batch", "-"]))?;
    // If it has stopped reading, its status says why.
    _ = process.stdin().as_mut().map(|stdin| stdin.write_all(script.as_bytes()));
    process.finish(PATIENCE).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_links_counters_are_read_from_its_own_line() {
        let devices = "Inter-|   Receive |  Transmit\n face |bytes packets|bytes packets\n\
                       \x20   lo: 1 1 0 0 0 0 0 0 1 1 0 0 0 0 0 0\n\
                       \x20 eth0:12345678901 7 0 0 0 0 0 0 42 3 0 0 0 0 0 0\n";
        assert_eq!(parse_wire(devices), Some(Wire { received: 12_345_678_901, sent: 42 }));
    }
}
