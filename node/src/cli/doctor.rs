//! `troc doctor`: what stands between this machine and useful work, and how to mend it.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use troc_discovery::Reachability;
use troc_model::units::Size;
use troc_runner::{Mode, Runner};
use troc_transfer::{PORT_COUNT, Ports};

use super::print::{count, out, plain};
use super::{Context, Succeeded, config};
use crate::api::{NodeStatus, PeerInfo, SandboxStatus};
use crate::config::Config;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// It works, though perhaps not as was meant.
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    state: State,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, state: State::Ok, detail: detail.into(), remedy: None }
    }

    fn new(check: &'static str, state: State, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { check, state, detail: detail.into(), remedy: Some(remedy.into()) }
    }
}

pub(super) fn run(context: &Context) -> Result<Succeeded> {
    let findings = match config::current(context) {
        Ok(config) => examine(context, &config)?,
        Err(error) => {
            vec![Finding::new("settings", State::Problem, format!("{error:#}"), "mend it, and ask again")]
        }
    };
    context.report(&findings, || {
        for Finding { check, state, detail, remedy } in &findings {
            let state = ["ok", "warning", "PROBLEM"][*state as usize];
            out!("{state:9}{check}: {}", plain(detail))?;
            remedy.iter().try_for_each(|remedy| out!("{:9}{remedy}", ""))?;
        }
        Ok(())
    })?;
    Ok(findings.iter().all(|finding| finding.state != State::Problem))
}

fn examine(context: &Context, config: &Config) -> Result<Vec<Finding>> {
    let (home, mut findings, mut free) = (&context.home, Vec::new(), context.home.free_bytes());
    let is_denied =
        |socket: &PathBuf| socket.metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    if context.shared_socket.as_ref().is_some_and(is_denied) {
        let remedy = "to use it, run `sudo adduser $USER troc` and log in again";
        findings.push(Finding::new(
            "node",
            State::Warning,
            "this machine's troc service is closed to you",
            remedy,
        ));
    }
    let sandbox_status = match context.connect()? {
        Some(client) => {
            let status: NodeStatus = client.get("/node")?;
            findings.push(Finding::ok("node", format!("{} is running", status.name)));
            findings.push(Finding::ok("ports", format!("listening on {}", status.listen)));
            findings.push(reachability(&status, &client.get::<Vec<PeerInfo>>("/peers")?));
            free = status.free_disk_bytes;
            status.sandbox
        }
        None => {
            let is_in_grid = home.saved_credentials()?.is_some_and(|own| own.is_in_a_grid());
            findings.push(match is_in_grid {
                true => Finding::new(
                    "node",
                    State::Warning,
                    "it is not running, so its reachability is unknown",
                    "start it with `troc node --detach`",
                ),
                false => Finding::ok("node", "none is running; `troc run` starts one"),
            });
            findings.push(ports(config, is_in_grid)?);
            let trial = tempfile::tempdir()?;
            SandboxStatus::of(&Runner::new(&trial.path().join("work"), trial.path(), config.sandbox.clone())?)
        }
    };
    findings.push(sandbox(sandbox_status, config));
    for path in config.sandbox.expose.iter().filter(|path| !path.exists()) {
        let detail = format!("{} does not exist", path.display());
        findings.push(Finding::new(
            "sandbox",
            State::Warning,
            detail,
            "mount it, or take it out of sandbox.expose",
        ));
    }
    findings.push(disk(free, config));
    Ok(findings)
}

fn ports(config: &Config, is_in_grid: bool) -> Result<Finding> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tried = runtime.block_on(config.node.listen.address(is_in_grid)).and_then(|address| {
        let own = TcpListener::bind(address).and_then(|_| UdpSocket::bind(address));
        own.map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}"))?;
        Ports::bind(address)?;
        Ok(address)
    });
    Ok(match tried {
        Ok(address) if address.port() == 0 => {
            Finding::ok("ports", format!("it will pick free ones on {}", address.ip()))
        }
        Ok(address) => Finding::ok("ports", format!("{address} is free")),
        Err(error) => Finding::new(
            "ports",
            State::Problem,
            error.to_string(),
            "free it, or choose another with node.listen",
        ),
    })
}

fn reachability(status: &NodeStatus, peers: &[PeerInfo]) -> Finding {
    const CHECK: &str = "reachability";
    let (port, members) = (status.listen.port(), count(peers.len() as u64, "other member"));
    let open =
        format!("allow or forward TCP {port} to {} and UDP {port}", port.saturating_add(PORT_COUNT - 1));
    match (status.reachability, status.relays.first()) {
        _ if status.grids.is_empty() => {
            Finding::ok(CHECK, "this node is in no grid, so nobody needs to reach it")
        }
        _ if status.listen.ip().is_loopback() => Finding::new(
            CHECK,
            State::Warning,
            format!("it listens on loopback, and sees {members} there"),
            "for other machines to take part, start it with --listen 0.0.0.0:7400",
        ),
        _ if peers.is_empty() => Finding::new(
            CHECK,
            State::Warning,
            "no other member answers",
            format!("invite one with `troc grid invite`; if some run, {open}, here or there"),
        ),
        (Reachability::Reachable, _) => Finding::ok(CHECK, format!("members can dial it; it sees {members}")),
        (Reachability::Unknown, _) => {
            Finding::ok(CHECK, format!("it sees {members}, and none has tried to dial it yet"))
        }
        (Reachability::BehindNat, Some(relay)) => Finding::new(
            CHECK,
            State::Warning,
            format!("it is behind a NAT or firewall, and is reached through {}", relay.name),
            format!("that works; for faster transfers, {open}"),
        ),
        (Reachability::BehindNat, None) => Finding::new(
            CHECK,
            State::Problem,
            "it is behind a NAT or firewall, and no member relays for it",
            format!("set network.relay at a member that can be dialed, or {open}"),
        ),
    }
}

fn sandbox(SandboxStatus { weakness, protections }: SandboxStatus, config: &Config) -> Finding {
    let Some(weakness) = weakness else { return Finding::ok("sandbox", protections) };
    let state = if config.sandbox.mode == Mode::Full { State::Problem } else { State::Warning };
    Finding::new(
        "sandbox",
        state,
        "this node takes no guests, and its site's tasks are not confined",
        weakness,
    )
}

fn disk(free: u64, config: &Config) -> Finding {
    let (least, cache) = (config.node.min_free_disk, config.cache.limits());
    let detail = format!("{} is free for the cache and for tasks", Size(free));
    if free <= least.0 {
        let remedy = format!("it takes no tasks under node.min_free_disk ({least}); try `troc cache clear`");
        Finding::new("disk", State::Problem, detail, remedy)
    } else if free < cache.max_bytes {
        let remedy = format!("the cache may grow to {}; lower cache.max_bytes", Size(cache.max_bytes));
        Finding::new("disk", State::Warning, detail, remedy)
    } else {
        Finding::ok("disk", detail)
    }
}
