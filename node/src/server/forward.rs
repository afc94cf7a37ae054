//! Finding jobs at the other nodes of this site, and passing requests about them to their owner.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use troc_discovery::Member;
use troc_model::{JobId, NodeId};

use super::link::Link;
use super::{Answer, ApiError, Connection, ConnectionState, Shared};
use crate::api::{Age, JobStatus, JobsQuery, SiteJob};
use crate::caller::Caller;
use crate::daemon::Node;
use crate::failure::{Failure, refuse};
use crate::journal::{handed, jobs};

const ASKED_AT_ONCE: usize = 64;

/// A job, and its owner unless that is this node.
pub(super) type Place = (JobId, Option<NodeId>);

/// Wraps the routes under `/jobs/{job}`.
pub(super) async fn to_owner(
    State(node): Shared,
    kept: Connection,
    Path(names): Path<HashMap<String, String>>,
    mut request: Request,
    here: Next,
) -> Result<Response, ApiError> {
    let Some(job) = names.get("job") else { return Ok(here.run(request).await) };
    let known = kept.job.lock().filter(|(id, _)| id.to_string() == *job);
    let place = match known {
        Some(place) => place,
        None => locate(&node, &kept, job).await?.ok_or_else(|| jobs::no_such(job))?,
    };
    *kept.job.lock() = Some(place);
    let (id, Some(owner)) = place else {
        request.extensions_mut().insert(place.0);
        return Ok(here.run(request).await);
    };
    let (head, body) = request.into_parts();
    let rest: String = head.uri.path().split('/').skip(3).flat_map(|part| ["/", part]).collect();
    let path = format!("/jobs/{id}{rest}?{}", head.uri.query().unwrap_or_default());
    Ok(kept.link(&node, owner).await?.send(head.method, &path, body).await?.map(Body::new))
}

fn is_unknown(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Unknown(_)))
}

/// What was submitted here comes first, and only then is the site asked.
async fn locate(node: &Arc<Node>, kept: &ConnectionState, job: &str) -> Result<Option<Place>> {
    loop {
        let (named, user) = (job.to_string(), kept.caller.only());
        let (id, owner) = match node.journal.call(move |db| handed::find(db, &named, user.as_deref())).await?
        {
            Some((id, Some(owner))) => (id, owner),
            None if job != "last" => return search(node, &kept.caller, job).await,
            here => return Ok(here),
        };
        let asked = async { kept.link(node, owner).await?.get::<JobStatus>(&format!("/jobs/{id}")).await };
        match asked.await {
            Err(error) if is_unknown(&error) => node.journal.call(move |db| handed::remove(db, id)).await?,
            asked => return asked.map(|_| Some((id, Some(owner)))).with_context(|| format!("job {id}")),
        }
    }
}

async fn search(node: &Arc<Node>, caller: &Caller, job: &str) -> Result<Option<Place>> {
    let path = format!("/jobs/{}", utf8_percent_encode(job, NON_ALPHANUMERIC));
    let (mut found, mut failure) = (Vec::new(), None);
    for (member, answer) in ask_site::<JobStatus>(node, caller, &path).await {
        match answer {
            Ok(status) => found.push((status.id, member)),
            Err(error) if is_unknown(&error) => {}
            Err(error) => failure = Some(error),
        }
    }
    match &found[..] {
        [] => failure.map_or(Ok(None), Err),
        [(id, owner)] => Ok(Some((*id, Some(owner.id)))),
        _ => {
            let jobs: Vec<String> =
                found.iter().map(|(id, owner)| format!("{id} at {}", owner.name)).collect();
            refuse!("several nodes have a job `{job}`; give one of the ids: {}", jobs.join(", "))
        }
    }
}

/// Asks every other live node of this site.
pub(super) async fn ask_site<T: DeserializeOwned>(
    node: &Arc<Node>,
    caller: &Caller,
    path: &str,
) -> Vec<(Member, Result<T>)> {
    let site = node.grid.discovery().credentials().site();
    let members = node.grid.members().await.into_iter().filter(|member| member.site == site);
    let ask = |member: Member| async move {
        let answer = async { Link::open(node, member.id, caller).await?.get(path).await }.await;
        (member, answer)
    };
    futures::stream::iter(members.map(ask).collect::<Vec<_>>())
        .buffer_unordered(ASKED_AT_ONCE)
        .collect()
        .await
}

pub(super) async fn site_jobs(State(node): Shared, caller: Caller) -> Answer<Vec<SiteJob>> {
    let own = node.jobs(caller.only(), JobsQuery { order: Age::Newest, ..Default::default() }).await?;
    let mut lists = vec![(node.grid.id, node.names(node.grid.id).0, own)];
    for (member, jobs) in ask_site(&node, &caller, "/jobs?order=newest").await {
        lists.push((member.id, member.name, jobs?));
    }
    let mut all = Vec::new();
    for (owner_id, owner, jobs) in lists {
        all.extend(jobs.into_iter().rev().map(|job| SiteJob { job, owner: owner.clone(), owner_id }));
    }
    all.sort_by(|a, b| a.job.submitted.cmp(&b.job.submitted));
    Ok(Json(all))
}
