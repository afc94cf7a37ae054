//! The types of the scheduler, discovery, the data plane and the settings, as the API shows them.

use std::collections::BTreeMap;

use troc_client::internal::api;
use troc_discovery::{Address, Reachability, Relaying};
use troc_model::internal::{GPUS, Stock};
use troc_scheduler::internal::{Assessment, Author, Decision, Scored, Unscored};
use troc_scheduler::pool::{Stage, Step};
use troc_transfer::{Counters, Progress, Protocol, Traffic};

use crate::config::ProviderKind;
use crate::gpus::{Card, Gpus};

pub(super) fn assessment(assessment: Assessment) -> api::Assessment {
    api::Assessment {
        decision: match assessment.decision {
            Decision::Run => api::Decision::Run,
            Decision::Forward => api::Decision::Forward,
            Decision::Wait => api::Decision::Wait,
            Decision::Barred => api::Decision::Barred,
        },
        score: assessment.score,
        threshold: assessment.threshold,
        priority: assessment.priority,
        meets_heaviest: assessment.meets_heaviest,
        rules: assessment.rules.into_iter().map(scored_rule).collect(),
    }
}

pub(crate) fn scored_rule(scored: Scored) -> api::Scored {
    let Scored { author, rule, weight, score, missing, bars, .. } = scored;
    api::Scored { author: rule_author(author), rule, weight, score, missing, bars }
}

pub(crate) fn unscored_rule(unscored: Unscored) -> api::Unscored {
    api::Unscored { author: rule_author(unscored.author), rule: unscored.rule, weight: unscored.weight }
}

fn rule_author(author: Author) -> api::Author {
    match author {
        Author::Node => api::Author::Node,
        Author::Site => api::Author::Site,
        Author::Job => api::Author::Job,
    }
}

pub(crate) fn address(address: &Address) -> api::Address {
    api::Address(address.to_string())
}

pub(crate) fn reachability(reachability: Reachability) -> api::Reachability {
    match reachability {
        Reachability::Reachable => api::Reachability::Reachable,
        Reachability::BehindNat => api::Reachability::BehindNat,
        Reachability::Unknown => api::Reachability::Unknown,
    }
}

pub(crate) fn relaying(relaying: Relaying, bytes: u64) -> api::Relaying {
    api::Relaying { circuits: relaying.circuits, refused: relaying.refused, cut: relaying.cut, bytes }
}

pub(crate) fn transfer_counters(counters: Counters) -> api::Counters {
    let traffic = |traffic: Traffic| api::Traffic { sent: traffic.sent, received: traffic.received };
    api::Counters {
        ftp: traffic(counters.ftp),
        bittorrent: traffic(counters.bittorrent),
        stream: traffic(counters.stream),
        rejected: counters.rejected,
    }
}

pub(crate) fn transfer_progress(progress: Progress) -> api::Progress {
    let Progress { digest, size, received, to, from, protocol, bytes_per_second, .. } = progress;
    api::Progress {
        digest,
        size,
        received,
        to,
        from,
        protocol: protocol.map(self::protocol),
        bytes_per_second,
    }
}

pub(super) fn protocol(protocol: Protocol) -> api::Protocol {
    match protocol {
        Protocol::Ftp => api::Protocol::Ftp,
        Protocol::Bittorrent => api::Protocol::Bittorrent,
        Protocol::Stream => api::Protocol::Stream,
    }
}

pub(super) fn provider_kind(kind: ProviderKind) -> api::ProviderKind {
    match kind {
        ProviderKind::Local => api::ProviderKind::Local,
        ProviderKind::Slurm => api::ProviderKind::Slurm,
        ProviderKind::Command => api::ProviderKind::Command,
    }
}

pub(super) fn rental_stage(stage: Stage) -> api::Stage {
    match stage {
        Stage::Planned => api::Stage::Planned,
        Stage::Starting => api::Stage::Starting,
        Stage::Ready => api::Stage::Ready,
        Stage::Draining => api::Stage::Draining,
        Stage::Stopping => api::Stage::Stopping,
    }
}

pub(super) fn pool_step(step: Step) -> api::Step {
    match step {
        Step::Rent => api::Step::Rent,
        Step::Recall => api::Step::Recall,
        Step::Release => api::Step::Release,
        Step::Stop => api::Step::Stop,
    }
}

pub(crate) fn gpus(gpus: &Gpus) -> Vec<api::Gpu> {
    let describe = |card: &Card| api::Gpu {
        index: card.index,
        name: card.name.clone(),
        uuid: card.uuid.clone(),
        for_guests: card.is_for_guests,
    };
    let mut cards: Vec<api::Gpu> = gpus.cards.iter().map(describe).collect();
    cards.sort_by_key(|card| card.index);
    cards
}

/// The resources other than GPUs.
pub(crate) fn counted_resources(stocks: BTreeMap<String, Stock>) -> BTreeMap<String, api::CountedResource> {
    let others = stocks.into_iter().filter(|(name, _)| name != GPUS);
    others
        .map(|(name, Stock { total, for_guests })| (name, api::CountedResource { total, for_guests }))
        .collect()
}
