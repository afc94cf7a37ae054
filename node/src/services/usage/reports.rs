//! Summing the records of usage and of transfers, for this node and for its whole site.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use chrono::Local;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troc_client::internal::api::{SiteReport, TransferRow, UsageBy, UsageQuery, UsageRow};
use troc_model::SiteId;
use troc_transfer::internal::end_of_band;

use super::Usage;
use crate::caller::Caller;
use crate::dates::{parse_moment, rfc3339};
use crate::failure::refuse;
use crate::journal::dated_usage::{self, MS_PER_HOUR, RunGroup, RunTotal, TransferTotal};
use crate::services::site_link::ask_site;
use crate::services::site_records::KnownMembers;

const DEFAULT_PERIOD_MS: i64 = 30 * 24 * MS_PER_HOUR;

/// The query for usage that one node sends to another of its site. Later versions must still be able to read it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct HoursQuery {
    /// The first hour, counted from 1970.
    first: i64,
    /// The hour after the last.
    end: i64,
    by: UsageBy,
}

impl HoursQuery {
    /// Turns a period into whole hours. Both ends are rounded down, so that two adjacent periods count no hour twice. A
    /// period without an end includes the current hour.
    fn of(query: &UsageQuery) -> Result<Self> {
        let now = Local::now();
        let parse =
            |moment: &Option<String>| moment.as_deref().map(|text| parse_moment(text, now)).transpose();
        let until_ms = parse(&query.until)?;
        let last_ms = until_ms.unwrap_or(now.timestamp_millis());
        let since_ms = parse(&query.since)?.unwrap_or(last_ms - DEFAULT_PERIOD_MS);
        if last_ms < since_ms {
            refuse!(
                "the period would end before it starts, at {}; check --since and --until",
                rfc3339(since_ms)
            );
        }
        let end = until_ms.unwrap_or(now.timestamp_millis() + MS_PER_HOUR) / MS_PER_HOUR;
        Ok(Self { first: since_ms / MS_PER_HOUR, end, by: query.by.unwrap_or_default() })
    }

    fn hours(self) -> Range<i64> {
        self.first..self.end
    }
}

impl Usage {
    /// What this node has recorded of runs. Callers who do not administer the node get only their own runs.
    pub(crate) async fn own_runs(&self, query: HoursQuery, caller: &Caller) -> Result<Vec<UsageRow>> {
        self.save_or_log().await;
        let user = caller.restricted_to();
        let groups =
            self.journal.call(move |db| dated_usage::runs(db, &query.hours(), user.as_deref())).await?;
        let own = self.swarm.credentials();
        let mut names = self.ledger.recorded_site_names().await?;
        names.insert(own.site(), own.site_name().into());
        let rows =
            groups.into_iter().map(|(group, total)| usage_row(query.by, group, total, own.site(), &names));
        Ok(sum_usage(rows))
    }

    pub(crate) async fn own_transfers(&self, query: HoursQuery) -> Result<Vec<TransferRow>> {
        self.save_or_log().await;
        let totals = self.journal.call(move |db| dated_usage::transfers(db, &query.hours())).await?;
        let row = |TransferTotal { is_result, least_bytes, protocol, blobs, bytes, seconds }| TransferRow {
            is_result,
            least_bytes,
            below_bytes: end_of_band(least_bytes),
            protocol: serde_json::from_value(protocol.into()).ok(),
            files: blobs,
            bytes,
            seconds,
        };
        Ok(totals.into_iter().map(row).collect())
    }

    pub(crate) async fn runs_of_site(
        &self,
        query: &UsageQuery,
        caller: &Caller,
    ) -> Result<SiteReport<UsageRow>> {
        let query = HoursQuery::of(query)?;
        let report = self
            .with_rows_of_other_nodes("usage", query, caller, self.own_runs(query, caller).await?)
            .await?;
        let mut rows = sum_usage(report.rows);
        rows.sort_by(|a, b| b.slot_seconds.total_cmp(&a.slot_seconds));
        Ok(SiteReport { rows, ..report })
    }

    pub(crate) async fn transfers_of_site(
        &self,
        query: &UsageQuery,
        caller: &Caller,
    ) -> Result<SiteReport<TransferRow>> {
        let query = HoursQuery::of(query)?;
        let report = self
            .with_rows_of_other_nodes("transfers", query, caller, self.own_transfers(query).await?)
            .await?;
        let mut sums: BTreeMap<_, TransferRow> = BTreeMap::new();
        for row in report.rows {
            let nothing = TransferRow { files: 0, bytes: 0, seconds: 0.0, ..row };
            let sum = sums.entry((row.is_result, row.least_bytes, row.protocol)).or_insert(nothing);
            sum.files = sum.files.saturating_add(row.files);
            sum.bytes = sum.bytes.saturating_add(row.bytes);
            sum.seconds += row.seconds;
        }
        Ok(SiteReport { rows: sums.into_values().collect(), ..report })
    }

    /// Adds the rows of the site's other nodes to this node's own.
    async fn with_rows_of_other_nodes<Row: DeserializeOwned>(
        &self,
        route: &str,
        query: HoursQuery,
        caller: &Caller,
        mut rows: Vec<Row>,
    ) -> Result<SiteReport<Row>> {
        let HoursQuery { first, end, by } = query;
        let mut answered = BTreeSet::from([self.swarm.own_id()]);
        for (member, answer) in
            ask_site::<Vec<Row>>(&self.swarm, caller, &format!("/{route}?first={first}&end={end}&by={by}"))
                .await
        {
            if let Ok(more) = answer {
                rows.extend(more);
                answered.insert(member.id);
            }
        }
        let missing = KnownMembers::of(&self.swarm.credentials()).names_apart_from(&answered);
        Ok(SiteReport {
            since: rfc3339(first * MS_PER_HOUR),
            until: rfc3339(end * MS_PER_HOUR),
            rows,
            missing,
        })
    }
}

/// A row with only the fields that are summed by.
fn usage_row(
    by: UsageBy,
    group: RunGroup,
    total: RunTotal,
    own_site: SiteId,
    names: &BTreeMap<SiteId, String>,
) -> UsageRow {
    let RunGroup { job, user, job_name, guest_site, node, node_name, ran_at } = group;
    let name_of = |site: SiteId| names.get(&site).cloned().unwrap_or_else(|| format!("{site:.12}"));
    let site_id = guest_site.unwrap_or(own_site);
    let sums = UsageRow {
        runs: total.runs,
        slot_seconds: total.slot_ms / 1000.0,
        cpu_seconds: total.cpu_ms / 1000.0,
        gpu_seconds: total.gpu_ms / 1000.0,
        ..UsageRow::default()
    };
    let of_site = UsageRow { site: Some(name_of(site_id)), site_id: Some(site_id), ..sums.clone() };
    let (ran_at_id, ran_at) = (ran_at, ran_at.map(name_of));
    match by {
        UsageBy::User => UsageRow { user, ..of_site },
        UsageBy::Job => UsageRow { user, job, job_name, ..of_site },
        UsageBy::Site => UsageRow { ran_at, ran_at_id, ..of_site },
        UsageBy::Node => UsageRow { node: Some(node_name), node_id: Some(node), ran_at, ran_at_id, ..sums },
    }
}

/// Sums the rows that are about the same runs.
fn sum_usage(rows: impl IntoIterator<Item = UsageRow>) -> Vec<UsageRow> {
    let mut sums: BTreeMap<_, UsageRow> = BTreeMap::new();
    for row in rows {
        // Old records lack the site of their node. Rows for one node are summed whether or not they have it.
        let ran_at = row.ran_at_id.filter(|_| row.node_id.is_none());
        let key = (row.user.clone(), row.job, row.site_id, row.node_id, ran_at);
        let Some(sum) = sums.get_mut(&key) else {
            sums.insert(key, row);
            continue;
        };
        sum.runs = sum.runs.saturating_add(row.runs);
        sum.slot_seconds += row.slot_seconds;
        sum.cpu_seconds += row.cpu_seconds;
        sum.gpu_seconds += row.gpu_seconds;
        if sum.ran_at_id.is_none() {
            (sum.ran_at, sum.ran_at_id) = (row.ran_at, row.ran_at_id);
        }
    }
    sums.into_values().collect()
}
