//! The routes that hand a job to another node of this site.
//!
//! The client stores the inputs here first, so the login of an address stays on this machine.

use aide::axum::routing::{get_with, post_with};
use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Path, State};
use hyper::Method;
use troc_model::{BlobRef, NodeId};

use super::{Answer, Connection, Routes, Shared, blobs, says, whole};
use crate::api::{JobStatus, Owner, Submission};
use crate::daemon::Node;
use crate::failure::{Failure, refuse, unreachable};
use crate::journal::handed;

/// The fewest digits of an id that name a node.
const MIN_ID_DIGITS: usize = 8;

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/owners/{node}", get_with(owner, says("Find a node of the site that can take a job")))
        .api_route(
            "/owners/{node}/blobs",
            post_with(send_uploads, says("Pass this connection's uploads on to it")),
        )
        .api_route("/owners/{node}/jobs", post_with(hand_over, says("Submit a job to it")))
}

/// Answers with the node that a name or id means, or with nothing if that is this one.
async fn owner(State(node): Shared, kept: Connection, Path(named): Path<String>) -> Answer<Option<Owner>> {
    let owner = Some(find(&node, &named).await?).filter(|owner| owner.id != node.grid.id);
    if let Some(owner) = &owner {
        kept.link(&node, owner.id).await?.get::<()>("/handover").await?;
    }
    Ok(Json(owner))
}

async fn find(node: &Node, named: &str) -> Result<Owner> {
    let fits = |id: NodeId, name: &str| {
        name == named || named.len() >= MIN_ID_DIGITS && id.to_string().starts_with(&named.to_lowercase())
    };
    let (own, members) = (node.status(), node.grid.members().await);
    let (of_site, others): (Vec<_>, Vec<_>) = members
        .into_iter()
        .filter(|member| fits(member.id, &member.name))
        .partition(|member| member.site == own.site_id);
    let mut found: Vec<_> =
        of_site.into_iter().map(|member| Owner { id: member.id, name: member.name }).collect();
    found.extend(fits(own.id, &own.name).then_some(Owner { id: own.id, name: own.name }));
    match (found.len(), others.first()) {
        (1, _) => Ok(found.remove(0)),
        (0, None) => refuse!("no live node of this site is named `{named}`; `troc peers` lists them"),
        (0, Some(other)) => {
            refuse!(
                "`{named}` is of the site {}, and only a node of this site can own its jobs",
                other.site_name
            )
        }
        _ => {
            let ids: Vec<String> = found.iter().map(|owner| format!("{:.12}", owner.id)).collect();
            refuse!("several nodes of this site are named `{named}`; give one of the ids {}", ids.join(", "))
        }
    }
}

/// Passes on all that the client has uploaded or fetched.
async fn send_uploads(State(node): Shared, kept: Connection, Path(owner): Path<NodeId>) -> Answer<()> {
    let mut link = kept.link(&node, owner).await?;
    for blob in kept.uploaded_blobs() {
        let sent =
            link.call::<BlobRef>(Method::POST, "/handover/blobs", blobs::read(&node, blob)?.body).await;
        sent.with_context(|| format!("cannot store the inputs at {}", link.name))?;
    }
    Ok(Json(()))
}

async fn hand_over(
    State(node): Shared,
    kept: Connection,
    Path(owner): Path<NodeId>,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    whole(async move {
        let body = serde_json::to_vec(&submission)?.into();
        let taken = kept.link(&node, owner).await?.call(Method::POST, "/handover", body).await;
        let job: JobStatus = taken.map_err(|error| match error.downcast_ref() {
            Some(Failure::Unreachable(cause)) => {
                unreachable(format!("{cause}; `troc jobs --site` shows whether it took the job"))
            }
            _ => error,
        })?;
        let handed = job.clone();
        if let Err(error) = node.journal.call(move |db| handed::insert(db, &handed, owner)).await {
            tracing::warn!(job = %job.id, "handed over a job that `last` will not find: {error:#}");
        }
        Ok(job)
    })
    .await
}
