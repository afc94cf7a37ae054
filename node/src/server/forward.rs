//! Finding jobs at the other nodes of this site, and passing requests about them to their owner.

use std::collections::HashMap;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use troc_client::internal::api::{Addition, Age, JobStatus, JobsQuery, SiteJob};
use troc_model::{JobId, NodeId};

use super::named_blobs::{NamedBlobs, is_uploaded};
use super::{Answer, ApiError, Connection, ConnectionState, MAX_JSON_BYTES, Services, Shared, handover};
use crate::caller::Caller;
use crate::failure::{Failure, refuse, refused};
use crate::journal::handed::JobLocation;
use crate::journal::jobs::no_such_job;
use crate::services::site_link::ask_site;
use crate::services::swarm::Swarm;

/// Wraps the routes under `/jobs/{job}`. It finds the job, and answers here or asks the job's owner.
pub(super) async fn to_owner(
    State(services): Shared,
    connection: Connection,
    Path(parameters): Path<HashMap<String, String>>,
    mut request: Request,
    here: Next,
) -> Result<Response, ApiError> {
    let Some(job) = parameters.get("job") else { return Ok(here.run(request).await) };
    let remembered = connection.last_job.lock().filter(|location| location.id.to_string() == *job);
    let location = match remembered {
        Some(location) => location,
        None => locate(&services, &connection, job).await?.ok_or_else(|| no_such_job(job))?,
    };
    *connection.last_job.lock() = Some(location);
    let Some(owner) = location.other_owner else {
        request.extensions_mut().insert(location.id);
        return Ok(here.run(request).await);
    };
    let (head, mut body) = request.into_parts();
    // The path is `/jobs/{job}`, and then perhaps more.
    let after_job: String = head.uri.path().split('/').skip(3).flat_map(|part| ["/", part]).collect();
    let path = format!("/jobs/{}{after_job}?{}", location.id, head.uri.query().unwrap_or_default());
    if head.method == Method::POST && after_job == "/batches" {
        body = send_blobs_of_batches(&services, &connection, owner, body).await?;
    }
    let response = connection.link(&services.swarm, owner).await?.send(head.method, &path, body).await?;
    Ok(response.map(Body::new))
}

/// Sends a job's owner the uploads that a request to add batches names, and gives the request's body back.
async fn send_blobs_of_batches(
    services: &Services,
    connection: &ConnectionState,
    owner: NodeId,
    body: Body,
) -> Result<Body> {
    let json = axum::body::to_bytes(body, MAX_JSON_BYTES).await.map_err(refused)?;
    let addition: Addition = serde_json::from_slice(&json).map_err(refused)?;
    let mut blobs = NamedBlobs::of_batches(&addition.batches).list(services).await?;
    blobs.retain(|&blob| is_uploaded(blob, services, connection, &connection.caller.user));
    if !blobs.is_empty() {
        handover::send_blobs(services, connection, owner, blobs).await?;
    }
    Ok(json.into())
}

fn is_unknown(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Unknown(_)))
}

/// Looks among the jobs that were submitted on this node, and only then asks the site.
async fn locate(services: &Services, connection: &ConnectionState, job: &str) -> Result<Option<JobLocation>> {
    while let Some(location) =
        services.handed_jobs.locate(job.into(), connection.caller.restricted_to()).await?
    {
        let JobLocation { id, other_owner: Some(owner) } = location else { return Ok(Some(location)) };
        if owner_has_job(&services.swarm, connection, owner, id).await.with_context(|| format!("job {id}"))? {
            return Ok(Some(location));
        }
        services.handed_jobs.forget(id).await?;
    }
    if job == "last" {
        return Ok(None);
    }
    search_site(&services.swarm, &connection.caller, job).await
}

async fn owner_has_job(
    swarm: &Swarm,
    connection: &ConnectionState,
    owner: NodeId,
    id: JobId,
) -> Result<bool> {
    match connection.link(swarm, owner).await?.get::<JobStatus>(&format!("/jobs/{id}")).await {
        Ok(_) => Ok(true),
        Err(error) if is_unknown(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

async fn search_site(swarm: &Swarm, caller: &Caller, job: &str) -> Result<Option<JobLocation>> {
    let path = format!("/jobs/{}", utf8_percent_encode(job, NON_ALPHANUMERIC));
    let mut found = Vec::new();
    let mut failure = None;
    for (member, answer) in ask_site::<JobStatus>(swarm, caller, &path).await {
        match answer {
            Ok(status) => found.push((status.id, member)),
            Err(error) if is_unknown(&error) => {}
            Err(error) => failure = Some(error),
        }
    }
    match &found[..] {
        // A node that could not be asked may have the job.
        [] => failure.map_or(Ok(None), Err),
        [(id, owner)] => Ok(Some(JobLocation { id: *id, other_owner: Some(owner.id) })),
        _ => {
            let jobs: Vec<String> =
                found.iter().map(|(id, owner)| format!("{id} at {}", owner.name)).collect();
            refuse!("several nodes have a job `{job}`; give one of the ids: {}", jobs.join(", "))
        }
    }
}

pub(super) async fn site_jobs(State(services): Shared, caller: Caller) -> Answer<Vec<SiteJob>> {
    let swarm = &services.swarm;
    let mut all = Vec::new();
    let mut add = |owner_id: NodeId, owner: &str, newest_first: Vec<JobStatus>| {
        all.extend(newest_first.into_iter().rev().map(|job| SiteJob { job, owner: owner.into(), owner_id }));
    };
    let latest = JobsQuery { order: Age::Newest, ..JobsQuery::default() };
    add(swarm.own_id(), swarm.own_name(), services.job_queries.list(caller.restricted_to(), latest).await?);
    for (member, jobs) in ask_site(swarm, &caller, "/jobs?order=newest").await {
        add(member.id, &member.name, jobs?);
    }
    all.sort_by(|a, b| a.job.submitted.cmp(&b.job.submitted));
    Ok(Json(all))
}
