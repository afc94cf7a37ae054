//! `troc doctor`: what keeps this machine from doing useful work, and how to mend it.

mod desktop;
mod home;
mod journal;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use anyhow::{Result, anyhow};
use serde::Serialize;
use troc_client::internal::api::{Gpu, NodeStatus, PeerInfo, Reachability, SandboxStatus};
use troc_client::internal::{Client, printable};
use troc_model::units::Size;
use troc_runner::{Mode, Runner};
use troc_transfer::{PORT_COUNT, Ports};

use super::node_status::EXCLUSION_REMEDY;
use super::node_status::describe_gpu;
use super::print::{count, out};
use super::{Context, Succeeded, config};
use crate::config::Config;
use crate::gpus::Gpus;
use crate::home::Home;
use crate::services::conversions;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// The node works, but perhaps not as its user intends.
    Warning,
    Problem,
}

/// What one check has found.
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

    fn warning(check: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { check, state: State::Warning, detail: detail.into(), remedy: Some(remedy.into()) }
    }

    fn problem(check: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { check, state: State::Problem, detail: detail.into(), remedy: Some(remedy.into()) }
    }
}

pub(super) fn run(context: &Context) -> Result<Succeeded> {
    let findings = match config::current(context) {
        Ok(config) => run_checks(context, &config)?,
        Err(error) => vec![Finding::problem("settings", format!("{error:#}"), "mend it, and ask again")],
    };
    context.report(&findings, || print_findings(&findings))?;
    Ok(findings.iter().all(|finding| finding.state != State::Problem))
}

fn print_findings(findings: &[Finding]) -> Result<()> {
    for Finding { check, state, detail, remedy } in findings {
        let state = match state {
            State::Ok => "ok",
            State::Warning => "warning",
            State::Problem => "PROBLEM",
        };
        out!("{state:9}{check}: {}", printable(detail))?;
        if let Some(remedy) = remedy {
            out!("{:9}{remedy}", "")?;
        }
    }
    Ok(())
}

fn run_checks(context: &Context, config: &Config) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if let Some(socket) = &context.service_socket
        && socket.metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    {
        let remedy = "to use it, run `sudo adduser $USER troc` and log in again";
        findings.push(Finding::warning("node", "this machine's troc service is closed to you", remedy));
    }
    let client = context.try_connect()?;
    match &client {
        Some(client) => findings.extend(check_running_node(client, config)?),
        None => findings.extend(check_stopped_node(&context.home, config)?),
    }
    let is_served_by_system = client.is_some() && context.try_connect_to_own_node()?.is_none();
    if !is_served_by_system {
        findings.push(home::check_folder(&context.home));
    }
    findings.extend(desktop::check(config));
    findings.extend(journal::check(&context.home));
    Ok(findings)
}

fn check_running_node(client: &Client, config: &Config) -> Result<Vec<Finding>> {
    let status = client.node_status()?;
    let mut findings = vec![
        Finding::ok("node", format!("{} is running", status.name)),
        Finding::ok("ports", format!("listening on {}", status.listen)),
        check_reachability(&status, &client.peers()?),
    ];
    if let Some(reason) = &status.excluded {
        findings.push(Finding::problem(
            "membership",
            format!("this node is no member: {reason}"),
            EXCLUSION_REMEDY,
        ));
    }
    findings.extend(home::check_twins(&status));
    findings.extend(check_sandbox(status.sandbox, config));
    findings.extend(check_gpus(&status.gpus, &status.gpu_problems));
    findings.push(check_disk(status.free_disk_bytes, config));
    Ok(findings)
}

/// Tries for itself what a node would do at its start.
fn check_stopped_node(home: &Home, config: &Config) -> Result<Vec<Finding>> {
    let is_in_grid = home.saved_credentials()?.is_some_and(|credentials| credentials.is_in_a_grid());
    let node = if is_in_grid {
        let detail = "it is not running, so its reachability is unknown";
        Finding::warning("node", detail, "start it with `troc node --detach`")
    } else {
        Finding::ok("node", "none is running; `troc run` starts one")
    };
    let mut findings = vec![node, check_ports(config, is_in_grid)];
    let trial_home = tempfile::tempdir()?;
    let runner = Runner::new(&trial_home.path().join("work"), trial_home.path(), config.sandbox.clone())?;
    let sandbox = SandboxStatus { weakness: runner.weakness(), protections: runner.protections() };
    findings.extend(check_sandbox(sandbox, config));
    let gpus = Gpus::find(&config.gpus);
    findings.extend(check_gpus(&conversions::gpus(&gpus), &gpus.problems));
    findings.push(check_disk(home.free_bytes(), config));
    Ok(findings)
}

fn check_ports(config: &Config, is_in_grid: bool) -> Finding {
    match try_to_listen(config, is_in_grid) {
        Ok(address) if address.port() == 0 => {
            Finding::ok("ports", format!("it will pick free ones on {}", address.ip()))
        }
        Ok(address) => Finding::ok("ports", format!("{address} is free")),
        Err(error) => {
            Finding::problem("ports", error.to_string(), "free it, or choose another with node.listen")
        }
    }
}

/// Binds all the ports that a node would use, and releases them again.
fn try_to_listen(config: &Config, is_in_grid: bool) -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let address = runtime.block_on(config.node.listen.address(is_in_grid))?;
    let cannot_listen = |error| anyhow!("cannot listen on {address}: {error}");
    TcpListener::bind(address).map_err(cannot_listen)?;
    UdpSocket::bind(address).map_err(cannot_listen)?;
    Ports::bind(address)?;
    Ok(address)
}

fn check_reachability(status: &NodeStatus, peers: &[PeerInfo]) -> Finding {
    const CHECK: &str = "reachability";
    let members = count(peers.len() as u64, "other member");
    let port = status.listen.port();
    let open_ports =
        format!("allow or forward TCP {port} to {} and UDP {port}", port.saturating_add(PORT_COUNT - 1));
    let keeps_looking = format!("it keeps looking for a member that can be dialed; to be one, {open_ports}");
    if status.grids.is_empty() {
        return Finding::ok(CHECK, "this node is in no grid, so nobody needs to reach it");
    }
    if status.listen.ip().is_loopback() {
        let remedy = "for other machines to take part, start it with --listen 0.0.0.0:7400";
        return Finding::warning(CHECK, format!("it listens on loopback, and sees {members} there"), remedy);
    }
    if peers.is_empty() && status.reachability == Reachability::BehindNat {
        return Finding::warning(
            CHECK,
            "it is behind a NAT or firewall, and no other member answers",
            keeps_looking,
        );
    }
    if peers.is_empty() {
        let remedy = format!("invite one with `troc grid invite`; if some run, {open_ports}, here or there");
        return Finding::warning(CHECK, "no other member answers", remedy);
    }
    match (status.reachability, status.relays.first()) {
        (Reachability::Reachable, _) => Finding::ok(CHECK, format!("members can dial it; it sees {members}")),
        (Reachability::Unknown, _) => {
            Finding::ok(CHECK, format!("it sees {members}, and none has tried to dial it yet"))
        }
        (Reachability::BehindNat, Some(relay)) => Finding::warning(
            CHECK,
            format!("it is behind a NAT or firewall, and is reached through {}", relay.name),
            format!("that works; for faster transfers, {open_ports}"),
        ),
        (Reachability::BehindNat, None) => Finding::problem(
            CHECK,
            "it is behind a NAT or firewall, and no member relays for it",
            match peers.iter().find(|peer| peer.relay_off) {
                Some(peer) => {
                    format!("{} has network.relay off; turn it on there, or {open_ports}", peer.name)
                }
                None => keeps_looking,
            },
        ),
    }
}

fn check_sandbox(sandbox: SandboxStatus, config: &Config) -> Vec<Finding> {
    const CHECK: &str = "sandbox";
    const UNCONFINED: &str = "this node takes no guests, and its site's tasks are not confined";
    let mut findings = vec![match sandbox.weakness {
        None => Finding::ok(CHECK, sandbox.protections),
        Some(weakness) if config.sandbox.mode == Mode::Full => Finding::problem(CHECK, UNCONFINED, weakness),
        // The user has asked for less than the full sandbox.
        Some(weakness) => Finding::warning(CHECK, UNCONFINED, weakness),
    }];
    for path in config.sandbox.expose.iter().filter(|path| !path.exists()) {
        let detail = format!("{} does not exist", path.display());
        findings.push(Finding::warning(CHECK, detail, "mount it, or take it out of sandbox.expose"));
    }
    findings
}

fn check_gpus(cards: &[Gpu], problems: &[String]) -> Vec<Finding> {
    let remedy = "see what `nvidia-smi -L` says, check the [gpus] settings, and restart the node";
    let cards = cards.iter().map(|card| Finding::ok("gpu", describe_gpu(card)));
    cards.chain(problems.iter().map(|problem| Finding::warning("gpu", problem, remedy))).collect()
}

fn check_disk(free_bytes: u64, config: &Config) -> Finding {
    let reserve = config.node.min_free_disk;
    let cache_bytes = config.cache.limits().max_bytes;
    let detail = format!("{} is free for the cache and for tasks", Size(free_bytes));
    if free_bytes <= reserve.0 {
        let remedy =
            format!("it takes no tasks under node.min_free_disk ({reserve}); try `troc cache clear`");
        Finding::problem("disk", detail, remedy)
    } else if free_bytes < cache_bytes {
        let remedy = format!("the cache may grow to {}; lower cache.max_bytes", Size(cache_bytes));
        Finding::warning("disk", detail, remedy)
    } else {
        Finding::ok("disk", detail)
    }
}
