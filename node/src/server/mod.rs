//! The node's HTTP API. It is served on Unix sockets, and by the dashboard. The other nodes of the site
//! get a part of it.
//!
//! No route takes a path: clients read and write their own files, and send or get the bytes.

mod archive;
mod arriving;
mod blobs;
mod data;
mod errors;
mod forward;
mod handover;
mod jobs;
mod kept;
mod link;
mod metrics;
mod node;
mod octets;
mod openapi;
mod pools;
mod rights;
mod site;
mod sockets;
mod tasks;
mod tree;

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use axum::extract::DefaultBodyLimit;
use axum::{Json, Router, middleware};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};

use self::errors::ApiError;
pub(crate) use self::kept::ConnectionState;
use self::openapi::says;
pub(crate) use self::pools::{ManagerLink, site_loads};
pub(crate) use self::site::serve_site;
pub(crate) use self::sockets::Sockets;
use crate::caller::Caller;
use crate::daemon::Node;

/// The largest job description.
const MAX_JSON_BYTES: usize = 1 << 30;

type Routes = ApiRouter<Arc<Node>>;
type Connection = axum::Extension<Arc<ConnectionState>>;
type Shared = axum::extract::State<Arc<Node>>;
type Answer<T> = Result<Json<T>, ApiError>;

/// Each request needs an `Arc<ConnectionState>` among its extensions.
pub(crate) fn router(node: &Arc<Node>) -> Router {
    finish(routes(node), node)
}

fn routes(node: &Arc<Node>) -> Routes {
    let versioned = jobs::routes()
        .route_layer(middleware::from_fn_with_state(node.clone(), forward::to_owner))
        .api_route("/jobs", post_with(jobs::submit, says("Submit a job")))
        .api_route(
            "/site/jobs",
            get_with(forward::site_jobs, says("List the latest jobs of each node of the site")),
        )
        .api_route("/tree", get_with(tree::whole_tree, says("List the roles in the tree of the site")))
        .api_route("/openapi.json", get_with(openapi::describe, says("Get this description")))
        .merge(handover::routes())
        .merge(node::routes())
        .merge(pools::routes())
        .merge(blobs::routes())
        .merge(data::routes());
    let metrics = get_with(metrics::scrape, says("Get metrics, for Prometheus"));
    Routes::new().nest("/v1", versioned).api_route("/metrics", metrics)
}

fn finish(routes: Routes, node: &Arc<Node>) -> Router {
    aide::generate::reset_context();
    Router::from(routes)
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .layer(middleware::map_response(errors::as_json))
        .with_state(node.clone())
}

/// Serves one client.
fn connection<S>(router: &Router, stream: S, caller: Caller) -> impl Future<Output = ()> + use<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (service, kept) = (TowerToHyperService::new(router.clone()), Arc::new(ConnectionState::new(caller)));
    let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(kept.clone());
        hyper::service::Service::call(&service, request)
    });
    let served = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    async { _ = served.await }
}

/// Makes a change whole, also if its client goes away meanwhile.
async fn whole<T: Send + 'static>(
    change: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> Answer<T> {
    Ok(Json(tokio::spawn(change).await??))
}
