//! The node's status, gathered from its services.

use anyhow::Result;
use troc_client::internal::api::{ContextValue, NodeStatus, RelayInfo, SandboxStatus, Twin};
use troc_discovery::internal::own_exclusion;
use troc_scheduler::internal::{Scheduler, Scored, Unscored};

use super::Services;
use crate::services::conversions;

/// The part of the status that only the scheduler knows.
struct SupplierState {
    running: u32,
    paused: u32,
    unavailable: Option<String>,
    rules: Vec<Scored>,
    rules_per_job: Vec<Unscored>,
}

impl SupplierState {
    fn of(scheduler: &Scheduler) -> Self {
        Self {
            running: scheduler.slots_in_use(),
            paused: scheduler.paused(),
            unavailable: scheduler.unavailable(),
            rules: scheduler.assessment().rules,
            rules_per_job: scheduler.rules_per_job(),
        }
    }
}

/// Gathers the node's status. The caller supplies the sensors' values as `context`, because not every
/// caller wants the sensors to be read.
pub(super) async fn gather(services: &Services, context: Vec<ContextValue>) -> Result<NodeStatus> {
    let Services { swarm, runner, scheduler, .. } = services;
    let capacity = services.capacity.measure().await?;
    let supplier = scheduler.ask(SupplierState::of).await;
    let discovery = swarm.discovery();
    let credentials = discovery.credentials();
    let grids: Vec<String> = credentials.grids().iter().map(|pass| pass.grid_name().into()).collect();
    let addresses = discovery.addresses();
    let relays = discovery.relays().into_iter().map(|(id, address)| RelayInfo {
        id,
        name: swarm.name_of(id),
        address: conversions::address(&address),
    });
    let twins = discovery.twins().into_iter().map(|twin| Twin {
        name: twin.name,
        address: twin.address,
        seen_seconds_ago: twin.age.as_secs(),
    });
    let transfers = services.data.transfers();
    Ok(NodeStatus {
        id: swarm.own_id(),
        name: swarm.own_name().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        site: credentials.site_name().into(),
        site_id: credentials.site(),
        grid: grids.first().cloned(),
        grids,
        listen: discovery.listen_address(),
        reachability: conversions::reachability(discovery.reachability()),
        addresses: addresses.iter().filter(|address| address.is_direct()).map(conversions::address).collect(),
        relays: relays.collect(),
        relaying: conversions::relaying(discovery.relaying(), discovery.relayed_bytes()),
        slots: capacity.for_tasks.cpus,
        running: supplier.running,
        paused: supplier.paused,
        unavailable: supplier.unavailable,
        properties: services
            .rules
            .properties()
            .into_iter()
            .map(|(key, value)| (key, value.to_string()))
            .collect(),
        context,
        rules: supplier.rules.into_iter().map(conversions::scored_rule).collect(),
        rules_per_job: supplier.rules_per_job.into_iter().map(conversions::unscored_rule).collect(),
        disk_full: capacity.is_stopped_by_disk(),
        free_disk_bytes: capacity.free_disk_bytes,
        sandbox: SandboxStatus { weakness: runner.weakness(), protections: runner.protections() },
        on_demand: services.idleness.is_on_demand,
        cache: services.cache.usage(),
        transfer: conversions::transfer_counters(transfers.counters()),
        transfers: transfers.transfers().into_iter().map(conversions::transfer_progress).collect(),
        fetches: services.fetches.in_progress(),
        gpus: conversions::gpus(&services.resources.gpus),
        gpu_problems: services.resources.gpus.problems.clone(),
        resources: conversions::counted_resources(services.resources.stocks()),
        undecodable_messages: scheduler.undecodable_messages() + swarm.undecodable_messages(),
        twins: twins.collect(),
        excluded: own_exclusion(&credentials).map(|exclusion| exclusion.to_string()),
    })
}
