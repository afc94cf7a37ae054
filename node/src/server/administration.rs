//! The routes that change who is a member of the whole site.

use aide::axum::routing::{get_with, post_with};
use axum::Json;
use axum::extract::{Query, State};
use troc_client::internal::api::{
    AllQuery, BanEffect, BanRequest, InvitationInfo, Removal, RemovalRequest, RevocationRequest, Revoked,
};

use super::rights::Admin;
use super::{Answer, Routes, Shared, summary, uninterrupted};

pub(super) fn routes() -> Routes {
    Routes::new()
        .api_route("/invitations", get_with(invitations, summary("List the site's invitations")))
        .api_route("/revocations", post_with(revoke, summary("Revoke an invitation")))
        .api_route(
            "/removals",
            post_with(remove, summary("Remove a machine, and keep those that it invited")),
        )
        .api_route("/previews/removal", post_with(preview_removal, summary("Say what a removal would do")))
        .api_route("/previews/ban", post_with(preview_ban, summary("Say whom a ban would shut out")))
}

async fn invitations(
    _: Admin,
    State(services): Shared,
    Query(query): Query<AllQuery>,
) -> Json<Vec<InvitationInfo>> {
    Json(services.administration.invitations(query.all).await)
}

async fn revoke(
    _: Admin,
    State(services): Shared,
    Json(request): Json<RevocationRequest>,
) -> Answer<Revoked> {
    uninterrupted(async move { services.administration.revoke(&request.invitation).await }).await
}

async fn remove(_: Admin, State(services): Shared, Json(request): Json<RemovalRequest>) -> Answer<Removal> {
    uninterrupted(async move { services.administration.remove(&request.node).await }).await
}

async fn preview_removal(
    _: Admin,
    State(services): Shared,
    Json(request): Json<RemovalRequest>,
) -> Answer<Removal> {
    Ok(Json(services.administration.preview_removal(&request.node).await?))
}

async fn preview_ban(
    _: Admin,
    State(services): Shared,
    Json(request): Json<BanRequest>,
) -> Answer<BanEffect> {
    Ok(Json(services.bans.preview(request).await?))
}
