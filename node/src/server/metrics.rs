//! Metrics for Prometheus. They are read from the services at each scrape, so they cost nothing in between.

use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use troc_client::internal::api::{CacheUsage, Counters, JobStatus, LedgerLine, NodeStatus, Tally, Traffic};
use troc_scheduler::internal::Scheduler;

use super::{ApiError, Shared, status};
use crate::services::run_counts::RunCounts;
use crate::services::scheduler_handle::MessageCounts;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: f64,
}

#[derive(Debug)]
struct Metric {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    samples: Vec<Sample>,
}

#[derive(Debug, Default)]
struct Metrics(Vec<Metric>);

pub(super) async fn scrape(State(services): Shared) -> Result<Response, ApiError> {
    let status = status::gather(&services, Vec::new()).await?;
    let mut metrics = Metrics::default();
    metrics.add_node(&status, &services.run_counts);
    metrics.add_scheduler(
        services.scheduler.message_counts(),
        services.scheduler.ask(Scheduler::heads).await.len(),
    );
    metrics.add_jobs(&services.job_queries.unfinished().await?);
    metrics.add_cache(&status.cache);
    metrics.add_transfers(&status.transfer);
    metrics.add_ledger(&services.ledger.lines().await?);
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], page).into_response())
}

impl Metrics {
    fn gauge(&mut self, name: &'static str, help: &'static str, samples: Vec<Sample>) {
        self.0.push(Metric { name, kind: MetricType::Gauge, help, samples });
    }

    fn counter(&mut self, name: &'static str, help: &'static str, samples: Vec<Sample>) {
        self.0.push(Metric { name, kind: MetricType::Counter, help, samples });
    }

    fn add_node(&mut self, status: &NodeStatus, runs: &RunCounts) {
        let about =
            sample([("name", &status.name), ("site", &status.site), ("version", &status.version)], 1.0);
        self.gauge("troc_node_info", "The node's name, site and version", vec![about]);
        self.gauge("troc_slots", "How many tasks the node can run at once", single(status.slots.into()));
        self.gauge("troc_slots_in_use", "How many slots are taken", single(status.running.into()));
        self.gauge(
            "troc_disk_full",
            "1 while the node takes no tasks for want of disk",
            single(status.disk_full.into()),
        );
        let outcomes = by_label("outcome", [("succeeded", runs.succeeded()), ("failed", runs.failed())]);
        self.counter("troc_runs", "Runs that have ended here", outcomes);
        self.counter("troc_relayed_bytes", "Bytes passed on as a relay", single(status.relaying.bytes));
        self.counter(
            "troc_undecodable_messages",
            "Messages from other nodes that could not be decoded",
            single(status.undecodable_messages),
        );
    }

    fn add_scheduler(&mut self, messages: &MessageCounts, heads: usize) {
        let counts = [("sent", &messages.sent), ("received", &messages.received)];
        let by_direction =
            by_label("direction", counts.map(|(name, count)| (name, count.load(Ordering::Relaxed))));
        self.counter("troc_scheduler_messages", "Messages about work, to and from other nodes", by_direction);
        self.gauge("troc_heads", "The heads through which the node runs its own jobs", single(heads as u64));
    }

    fn add_jobs(&mut self, unfinished: &[JobStatus]) {
        let queued = unfinished.iter().map(|job| job.tasks.queued).sum();
        let running = unfinished.iter().map(|job| job.tasks.running).sum();
        self.gauge(
            "troc_open_jobs",
            "The node's own jobs that have not ended",
            single(unfinished.len() as u64),
        );
        let states = by_label("state", [("queued", queued), ("running", running)]);
        self.gauge("troc_open_tasks", "Tasks of the node's own jobs that have not ended", states);
    }

    fn add_cache(&mut self, cache: &CacheUsage) {
        let levels = &cache.levels;
        let tallies = [("known", levels.known), ("supplying", levels.supplying), ("working", levels.working)];
        let by_level =
            |value: fn(Tally) -> u64| by_label("level", tallies.map(|(name, tally)| (name, value(tally))));
        self.gauge("troc_cache_blobs", "Blobs on disk", by_level(|tally| tally.blobs));
        self.gauge("troc_cache_bytes", "The size of the blobs on disk", by_level(|tally| tally.bytes));
        self.gauge("troc_cache_max_bytes", "The room for copies", single(cache.max_bytes));
    }

    fn add_transfers(&mut self, counters: &Counters) {
        let protocols =
            [("ftp", counters.ftp), ("bittorrent", counters.bittorrent), ("stream", counters.stream)];
        let by_protocol = |value: fn(Traffic) -> u64| {
            by_label("protocol", protocols.map(|(name, traffic)| (name, value(traffic))))
        };
        self.counter("troc_sent_bytes", "Bytes of blobs sent", by_protocol(|traffic| traffic.sent));
        self.counter(
            "troc_received_bytes",
            "Bytes of blobs received",
            by_protocol(|traffic| traffic.received),
        );
        self.counter(
            "troc_rejected_downloads",
            "Downloads that did not match their digest",
            single(counters.rejected),
        );
    }

    fn add_ledger(&mut self, ledger: &[LedgerLine]) {
        let by_site = |value: fn(&LedgerLine) -> f64| {
            let to_sample = |line: &LedgerLine| {
                sample([("site", &line.site), ("site_id", &line.site_id.to_string())], value(line))
            };
            ledger.iter().map(to_sample).collect()
        };
        self.counter(
            "troc_favours_received_seconds",
            "Slot time from another site",
            by_site(|line| line.received),
        );
        self.counter(
            "troc_favours_supplied_seconds",
            "Slot time for another site",
            by_site(|line| line.supplied),
        );
        self.gauge(
            "troc_favours_owed_seconds",
            "Slot time that this site owes another",
            by_site(|line| line.owed),
        );
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for Metric { name, kind, help, samples } in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for Sample { labels, value } in samples {
                let mut sample = metric.encode_family(labels)?;
                match kind {
                    MetricType::Counter => sample.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

fn sample<const N: usize>(labels: [(&'static str, &str); N], value: f64) -> Sample {
    Sample { labels: labels.map(|(name, text)| (name, text.into())).into(), value }
}

/// The one sample of a metric that has no label.
fn single(value: u64) -> Vec<Sample> {
    vec![sample([], value as f64)]
}

/// A sample for each value of one label.
fn by_label<const N: usize>(label: &'static str, values: [(&str, u64); N]) -> Vec<Sample> {
    values.map(|(text, value)| sample([(label, text)], value as f64)).into()
}
