//! The routes that hand a job to another node of this site.
//!
//! The client stores the inputs on this node first, so a login in an input's URL stays on this machine.

use std::collections::BTreeSet;

use aide::axum::routing::{get_with, post_with};
use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Path, State};
use hyper::Method;
use troc_client::internal::api::{JobStatus, MAX_BATCH_BLOBS, Owner, Submission};
use troc_model::internal::Capability;
use troc_model::{BlobRef, NodeId};

use super::byte_stream::ByteStream;
use super::{Answer, Connection, ConnectionState, Routes, Services, Shared, summary, uninterrupted};
use crate::failure::{Failure, cannot_reach, refuse};
use crate::services::swarm::{Swarm, abbreviates};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/owners/{node}", get_with(owner, summary("Find a node of the site that can take a job")))
        .api_route(
            "/owners/{node}/blobs",
            post_with(send_uploads, summary("Pass this connection's uploads on to it")),
        )
        .api_route("/owners/{node}/jobs", post_with(hand_over, summary("Submit a job to it")))
}

/// Answers with the node that a name or an id means, or with nothing if that is this node.
async fn owner(
    State(services): Shared,
    connection: Connection,
    Path(typed): Path<String>,
) -> Answer<Option<Owner>> {
    let owner = find_in_site(&services.swarm, &typed).await?;
    if owner.id == services.swarm.own_id() {
        return Ok(Json(None));
    }
    check_keeps_quota(&services, &connection, owner.id)?;
    connection.link(&services.swarm, owner.id).await?.get::<()>("/handover").await?;
    Ok(Json(Some(owner)))
}

/// Refuses an owner that is too old to hold the caller to a quota, if the caller has one.
fn check_keeps_quota(services: &Services, connection: &ConnectionState, owner: NodeId) -> Result<()> {
    let user = &connection.caller.user;
    let build = services.swarm.build_of(owner);
    if !build.has(Capability::SiteRecords) && !services.settings.current().quotas.of_user(user).is_unlimited()
    {
        refuse!(
            "{user} has a quota, and {} runs troc {}, which knows no quotas; choose another --owner",
            services.swarm.name_of(owner),
            build.version
        );
    }
    Ok(())
}

async fn find_in_site(swarm: &Swarm, typed: &str) -> Result<Owner> {
    let is_meant = |id: NodeId, name: &str| name == typed || abbreviates(typed, id);
    let mut found = Vec::new();
    let mut other_site = None;
    for member in swarm.members().await.into_iter().filter(|member| is_meant(member.id, &member.name)) {
        if member.site == swarm.own_site() {
            found.push(Owner { id: member.id, name: member.name });
        } else {
            other_site.get_or_insert(member.site_name);
        }
    }
    if is_meant(swarm.own_id(), swarm.own_name()) {
        found.push(Owner { id: swarm.own_id(), name: swarm.own_name().into() });
    }
    if found.len() > 1 {
        let ids: Vec<String> = found.iter().map(|owner| format!("{:.12}", owner.id)).collect();
        refuse!("several nodes of this site are named `{typed}`; give one of the ids {}", ids.join(", "));
    }
    match (found.pop(), other_site) {
        (Some(owner), _) => Ok(owner),
        (None, Some(site)) => {
            refuse!("`{typed}` is of the site {site}, and only a node of this site can own its jobs")
        }
        (None, None) => refuse!("no live node of this site is named `{typed}`; `troc peers` lists them"),
    }
}

/// Sends the job's future owner the blobs that the client has uploaded or fetched, unless it has them
/// already.
async fn send_uploads(
    State(services): Shared,
    connection: Connection,
    Path(owner): Path<NodeId>,
) -> Answer<()> {
    send_blobs(&services, &connection, owner, connection.uploaded_blobs()).await?;
    Ok(Json(()))
}

pub(super) async fn send_blobs(
    services: &Services,
    connection: &ConnectionState,
    owner: NodeId,
    mut lacking: BTreeSet<BlobRef>,
) -> Result<()> {
    let mut link = connection.link(&services.swarm, owner).await?;
    // An owner of the first release reuses nothing. It is asked without a body, because it closes the link after a
    // request whose body it does not read.
    let can_reuse = match link.call::<()>(Method::GET, "/handover/reuse", axum::body::Body::empty()).await {
        Err(error) if matches!(error.downcast_ref(), Some(Failure::Unknown(_))) => false,
        answer => answer.map(|()| true)?,
    };

    let sent = lacking.clone();
    if can_reuse {
        for blobs in Vec::from_iter(lacking.iter().copied()).chunks(MAX_BATCH_BLOBS) {
            let body = serde_json::to_vec(blobs)?.into();
            for blob in link.call::<Vec<BlobRef>>(Method::POST, "/handover/reuse", body).await? {
                lacking.remove(&blob);
            }
        }
    }
    for blob in lacking {
        let body = ByteStream::of_blob(&services.cache, blob).await?.body;
        let stored = link.call::<BlobRef>(Method::POST, "/handover/blobs", body).await;
        stored.with_context(|| format!("cannot store the inputs at {}", link.node_name()))?;
    }
    services.uploads.remove(&connection.caller.user, sent);
    Ok(())
}

async fn hand_over(
    State(services): Shared,
    connection: Connection,
    Path(owner): Path<NodeId>,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    check_keeps_quota(&services, &connection, owner)?;
    uninterrupted(async move {
        let body = serde_json::to_vec(&submission)?.into();
        let taken =
            connection.link(&services.swarm, owner).await?.call(Method::POST, "/handover", body).await;
        let job: JobStatus = taken.map_err(|error| match error.downcast_ref() {
            Some(Failure::Unreachable(cause)) => {
                cannot_reach(format!("{cause}; `troc jobs --site` shows whether it took the job"))
            }
            _ => error,
        })?;
        services.handed_jobs.remember(&job, owner).await;
        Ok(job)
    })
    .await
}
