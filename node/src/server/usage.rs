//! The routes for what the site's runs and transfers have used, and for what takes the node's disk.

use aide::axum::routing::get_with;
use axum::Json;
use axum::extract::{Query, State};
use troc_client::internal::api::{DiskQuery, DiskUse, Limit, SiteReport, TransferRow, UsageQuery, UsageRow};

use super::{Answer, Routes, Shared, summary};
use crate::caller::Caller;
use crate::services::usage::reports::HoursQuery;

const DEFAULT_DISK_ROWS: u32 = 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route(
            "/site/usage",
            get_with(site_runs, summary("Sum what the site's jobs and guests have used")),
        )
        .api_route(
            "/site/transfers",
            get_with(site_transfers, summary("Sum the files that the site's nodes have needed")),
        )
        .api_route("/disk", get_with(disk, summary("List the jobs and files that take the node's disk")))
}

async fn site_runs(
    State(services): Shared,
    caller: Caller,
    Query(query): Query<UsageQuery>,
) -> Answer<SiteReport<UsageRow>> {
    Ok(Json(services.usage.runs_of_site(&query, &caller).await?))
}

async fn site_transfers(
    State(services): Shared,
    caller: Caller,
    Query(query): Query<UsageQuery>,
) -> Answer<SiteReport<TransferRow>> {
    Ok(Json(services.usage.transfers_of_site(&query, &caller).await?))
}

pub(super) async fn own_runs(
    State(services): Shared,
    caller: Caller,
    Query(query): Query<HoursQuery>,
) -> Answer<Vec<UsageRow>> {
    Ok(Json(services.usage.own_runs(query, &caller).await?))
}

pub(super) async fn own_transfers(
    State(services): Shared,
    Query(query): Query<HoursQuery>,
) -> Answer<Vec<TransferRow>> {
    Ok(Json(services.usage.own_transfers(query).await?))
}

async fn disk(State(services): Shared, caller: Caller, Query(query): Query<DiskQuery>) -> Answer<DiskUse> {
    let user = || caller.restricted_to();
    let job = match query.job {
        Some(job) => Some(services.job_queries.resolve(job, user()).await?),
        None => None,
    };
    let limit = Limit::or(query.limit, DEFAULT_DISK_ROWS);
    let cache = services.cache.usage();
    let journal = services.home.journal();
    let journal_files = [journal.with_extension("sqlite-wal"), journal];
    Ok(Json(DiskUse {
        jobs: services.stored_files.largest_jobs(user(), job, limit).await?,
        files: services.stored_files.largest_files(user(), job, limit).await?,
        users: services.stored_files.by_user(user()).await?,
        owned_bytes: cache.owned_bytes,
        copied_bytes: cache.copied_bytes,
        journal_bytes: journal_files
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum(),
        free_bytes: services.capacity.measure().await?.free_disk_bytes,
    }))
}
