//! `troc node status`.

use anyhow::Result;
use troc_client::internal::api::{
    ContextValue, CountedResource, Gpu, NodeStatus, Reachability, Relaying, Traffic, Twin, Unscored,
};
use troc_model::units::Size;

use super::print::{self, count};
use super::{Context, Succeeded, explain};

pub(super) const TWIN_REMEDY: &str =
    "on the copy, run `troc node stop`, `troc node new-identity` and `troc node --detach`";

pub(super) const EXCLUSION_REMEDY: &str = "`troc grid unban` on another machine lifts a ban; otherwise, to come back, \
    run `troc grid leave`, `troc node stop` and `troc node new-identity`, and join with a new token";

/// A line of the text: a label and its value.
type Field = (&'static str, String);

pub(super) fn show(context: &Context, node: Option<&str>) -> Result<Succeeded> {
    let client = context.connect()?;
    let status = node.map_or_else(|| client.node_status(), |node| client.status_of_node(node))?;
    context.report(&status, || {
        let sections = [identity_fields, network_fields, work_fields, data_fields, rule_fields];
        print::fields(sections.into_iter().flat_map(|section| section(&status)))
    })?;
    Ok(true)
}

fn identity_fields(status: &NodeStatus) -> Vec<Field> {
    let lifetime = if status.on_demand { ", leaves when idle" } else { "" };
    let grids = if status.grids.is_empty() {
        "none".into()
    } else {
        format!("{}, site {}", status.grids.join(", "), status.site)
    };
    let mut fields = vec![
        ("name", status.name.clone()),
        ("id", status.id.to_string()),
        ("version", status.version.clone()),
        ("process", format!("{}{lifetime}", status.pid)),
        ("grid", grids),
    ];
    fields
        .extend(status.excluded.iter().map(|reason| ("no member", format!("{reason}; {EXCLUSION_REMEDY}"))));
    for twin in &status.twins {
        fields.push(("twin", format!("{}; {TWIN_REMEDY}", describe_twin(twin))));
    }
    fields
}

pub(super) fn describe_twin(twin: &Twin) -> String {
    let Twin { name, address, seen_seconds_ago } = twin;
    let place = address.map_or(String::new(), |address| format!(" at {address}"));
    format!(
        "another node, {name}{place}, ran with this node's identity {seen_seconds_ago} s ago. One's home \
         folder is a copy of the other's, and only one of them gets work"
    )
}

fn network_fields(status: &NodeStatus) -> Vec<Field> {
    let reachability = match status.reachability {
        Reachability::Reachable => "reachable",
        Reachability::BehindNat => "behind NAT",
        Reachability::Unknown => "unknown",
    };
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let relays = status.relays.iter().map(|relay| format!("{} at {}", relay.name, relay.address));
    let Relaying { circuits, refused, cut, bytes } = status.relaying;
    let circuits = count(circuits.into(), "circuit");
    let mut fields = vec![
        ("listening", status.listen.to_string()),
        ("reachability", reachability.into()),
        ("addresses", list(status.addresses.iter().map(ToString::to_string).collect())),
        ("relays", list(relays.collect())),
        (
            "relaying",
            format!("{circuits}; {} passed on, {refused} refused, {cut} cut at a limit", Size(bytes)),
        ),
    ];
    if status.undecodable_messages > 0 {
        let messages = count(status.undecodable_messages, "message");
        let remedy = "the log names the senders, and `troc peers` shows their versions";
        fields.push(("undecodable", format!("{messages} from other nodes; {remedy}")));
    }
    fields
}

fn work_fields(status: &NodeStatus) -> Vec<Field> {
    let mut slots = format!("{} of {} in use", status.running, status.slots);
    if status.paused > 0 {
        slots += &format!("; {} paused", count(status.paused.into(), "task"));
    }
    let taking_work = status.unavailable.as_ref().map_or("yes".into(), |reason| format!("no: {reason}"));
    let sandbox = match &status.sandbox.weakness {
        Some(weakness) => format!("taking no guests: {weakness}"),
        None => "full".into(),
    };
    let mut fields = vec![("slots", slots), ("taking work", taking_work), ("sandbox", sandbox)];
    fields.extend(status.gpus.iter().map(|gpu| ("gpu", describe_gpu(gpu))));
    fields.extend(status.gpu_problems.iter().map(|problem| ("gpu", problem.clone())));
    for (name, CountedResource { total, for_guests }) in &status.resources {
        fields.push(("resource", format!("{name}: {total}, of which {for_guests} for guests too")));
    }
    fields
}

pub(super) fn describe_gpu(Gpu { index, name, uuid, for_guests }: &Gpu) -> String {
    format!("{index}: {name}, {uuid}, {}", if *for_guests { "for guests too" } else { "for this site only" })
}

fn data_fields(status: &NodeStatus) -> Vec<Field> {
    let NodeStatus { cache, transfer: counters, .. } = status;
    let traffic = |Traffic { sent, received }| format!("{} sent, {} received", Size(sent), Size(received));
    let copies = format!("{} of {}", Size(cache.copied_bytes), Size(cache.max_bytes));
    let mut fields = vec![
        ("cache", format!("{} owned, {copies} in copies", Size(cache.owned_bytes))),
        ("FTP", traffic(counters.ftp)),
        ("BitTorrent", traffic(counters.bittorrent)),
        ("streams", traffic(counters.stream)),
        ("rejected", count(counters.rejected, "corrupt download")),
    ];
    for transfer in &status.transfers {
        let progress = format!("{} of {}", Size(transfer.received), Size(transfer.size));
        fields.push(("moving", format!("{:.12} to {:.12}, {progress}", transfer.digest, transfer.to)));
    }
    fields
}

fn rule_fields(status: &NodeStatus) -> Vec<Field> {
    let properties: Vec<String> =
        status.properties.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    let mut fields = vec![("properties", properties.join(", "))];
    for value in &status.context {
        fields.push(("context", describe_context(value)));
    }
    for rule in &status.rules {
        fields.push(("rule", explain::describe_rule(rule)));
    }
    for Unscored { author, rule, weight } in &status.rules_per_job {
        let kind = weight.map_or("hard".into(), |weight| format!("weight {weight}"));
        fields.push(("rule", format!("   -  {rule}  ({author}, {kind}; depends on the job)")));
    }
    fields
}

fn describe_context(context: &ContextValue) -> String {
    let ContextValue { name, value, quality, problem } = context;
    match (value, problem) {
        (Some(value), _) if *quality < 1.0 => format!("{name} = {value}, of quality {quality:.2}"),
        (Some(value), _) => format!("{name} = {value}"),
        (None, Some(problem)) => format!("{name} is missing: {problem}"),
        (None, None) => format!("{name} is missing"),
    }
}
