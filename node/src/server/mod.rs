//! The node's HTTP API, on a Unix socket that only the node's user can open. The other nodes of
//! its site get a part of it.
//!
//! No route takes a path: clients read and write their own files, and send or get the bytes.

mod arriving;
mod blobs;
mod data;
mod forward;
mod handover;
mod jobs;
mod link;
mod node;
mod site;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use troc_cache::{Hold, Pins};
use troc_model::BlobRef;

pub(crate) use self::site::serve_site;
use crate::api::Problem;
use crate::daemon::Node;
use crate::failure::Failure;

/// The largest job description.
const MAX_JSON_BYTES: usize = 1 << 30;

/// What is kept for a client until its connection closes.
#[derive(Default)]
struct Kept {
    uploaded: Mutex<Vec<Hold>>,
    obtained: Mutex<Vec<Pins>>,
    link: tokio::sync::Mutex<Option<link::Link>>,
    /// The job that it last asked about.
    job: Mutex<Option<forward::Place>>,
}

impl Kept {
    fn uploaded_blobs(&self) -> BTreeSet<BlobRef> {
        self.uploaded.lock().iter().flat_map(Hold::blobs).copied().collect()
    }
}

type Connection = axum::Extension<Arc<Kept>>;
type Shared = axum::extract::State<Arc<Node>>;
type Answer<T> = Result<Json<T>, ApiError>;

pub(crate) async fn serve(node: Arc<Node>, mut listener: UnixListener) {
    let routes = jobs::routes()
        .route("/jobs/{job}/blobs/{digest}", get(blobs::download_of_job))
        .route_layer(middleware::from_fn_with_state(node.clone(), forward::to_owner))
        .route("/jobs", post(jobs::submit))
        .route("/site/jobs", get(forward::site_jobs))
        .merge(handover::routes());
    let router = versioned(routes.merge(node::routes()).merge(blobs::routes()).merge(data::routes()), &node);
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        node.clients.spawn(connection(&router, stream));
    }
}

fn versioned(routes: Router<Arc<Node>>, node: &Arc<Node>) -> Router {
    Router::new().nest("/v1", routes).layer(DefaultBodyLimit::max(MAX_JSON_BYTES)).with_state(node.clone())
}

/// Serves one client.
fn connection<S>(router: &Router, stream: S) -> impl Future<Output = ()> + use<S>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (service, kept) = (TowerToHyperService::new(router.clone()), Arc::new(Kept::default()));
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

struct ApiError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0.downcast_ref() {
            Some(Failure::Refused(_)) => StatusCode::BAD_REQUEST,
            Some(Failure::Unreachable(_)) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(Problem { error: format!("{:#}", self.0) })).into_response()
    }
}
