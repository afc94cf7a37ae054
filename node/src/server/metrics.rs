//! Metrics for Prometheus. They are read from the node at each scrape, so they cost nothing between two.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::{ApiError, Shared};
use crate::api::{CacheLevels, LedgerLine, Tally};
use crate::journal::jobs;

type Sample = (Vec<(&'static str, String)>, f64);

#[derive(Debug, Default)]
struct Scrape(Vec<(&'static str, MetricType, &'static str, Vec<Sample>)>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, kind, help, samples) in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut sample = metric.encode_family(labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

fn sample<const N: usize>(labels: [(&'static str, &str); N], value: f64) -> Sample {
    (labels.map(|(name, text)| (name, text.into())).into(), value)
}

fn one(value: u64) -> Vec<Sample> {
    vec![sample([], value as f64)]
}

fn by<const N: usize>(label: &'static str, values: [(&str, u64); N]) -> Vec<Sample> {
    values.map(|(text, value)| sample([(label, text)], value as f64)).into()
}

pub(super) async fn scrape(State(node): Shared) -> Result<Response, ApiError> {
    let (status, ledger) = (node.status(), node.ledger().await?);
    let open: Vec<_> =
        node.journal.call(jobs::open).await?.into_iter().map(|job| node.with_progress(job).tasks).collect();
    let [failed, succeeded] = node.runs_ended.each_ref().map(|count| count.load(Relaxed));
    let CacheLevels { known, supplying, working } = status.cache.levels;
    let levels = |part: fn(Tally) -> u64| {
        by("level", [("known", part(known)), ("supplying", part(supplying)), ("working", part(working))])
    };
    let moved = status.transfer;
    let traffic = [("ftp", moved.ftp), ("bittorrent", moved.bittorrent), ("stream", moved.stream)];
    let [sent, received] = [
        traffic.map(|(name, bytes)| (name, bytes.sent)),
        traffic.map(|(name, bytes)| (name, bytes.received)),
    ];
    let favours = |part: fn(&LedgerLine) -> f64| {
        let line = |line: &LedgerLine| {
            sample([("site", &line.site), ("site_id", &line.site_id.to_string())], part(line))
        };
        ledger.iter().map(line).collect()
    };
    let about = sample([("name", &status.name), ("site", &status.site), ("version", &status.version)], 1.0);
    let tasks = [
        ("queued", open.iter().map(|tasks| tasks.queued).sum()),
        ("running", open.iter().map(|tasks| tasks.running).sum()),
    ];
    #[rustfmt::skip]
    let metrics = vec![
        ("troc_node_info", Gauge, "The node's name, site and version", vec![about]),
        ("troc_slots", Gauge, "How many tasks the node can run at once", one(status.slots.into())),
        ("troc_slots_in_use", Gauge, "How many of those are taken", one(status.running.into())),
        ("troc_disk_full", Gauge, "1 while the node takes no tasks for want of disk", one(status.disk_full.into())),
        ("troc_runs", Counter, "Runs that have ended here", by("outcome", [("succeeded", succeeded), ("failed", failed)])),
        ("troc_open_jobs", Gauge, "The node's own jobs that have not ended", one(open.len() as u64)),
        ("troc_open_tasks", Gauge, "Their tasks that have not ended", by("state", tasks)),
        ("troc_cache_blobs", Gauge, "Blobs on disk", levels(|tally| tally.blobs)),
        ("troc_cache_bytes", Gauge, "Their size", levels(|tally| tally.bytes)),
        ("troc_cache_max_bytes", Gauge, "The room for copies", one(status.cache.max_bytes)),
        ("troc_sent_bytes", Counter, "Bytes of blobs sent", by("protocol", sent)),
        ("troc_received_bytes", Counter, "Bytes of blobs received", by("protocol", received)),
        ("troc_rejected_downloads", Counter, "Downloads that did not match their digest", one(moved.rejected)),
        ("troc_favours_received_seconds", Counter, "Slot time from another site", favours(|line| line.received)),
        ("troc_favours_supplied_seconds", Counter, "Slot time for another site", favours(|line| line.supplied)),
        ("troc_favours_owed_seconds", Gauge, "Slot time that this site owes another", favours(|line| line.owed)),
    ];
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape(metrics)));
    text::encode(&mut page, &registry)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page).into_response())
}
