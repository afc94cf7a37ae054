//! The node's HTTP API, on a Unix socket that only the node's user can open.
//!
//! No route takes a path: clients read and write their own files, and send or get the bytes.

mod blobs;
mod data;
mod jobs;
mod node;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::UnixListener;
use troc_cache::{Hold, Pins};

use crate::api::Problem;
use crate::daemon::Node;
use crate::failure::Failure;

/// The largest job description.
const MAX_JSON_BYTES: usize = 1 << 30;

/// What stays in the cache for a client until its connection closes.
#[derive(Default)]
struct Kept {
    uploaded: Mutex<Vec<Hold>>,
    obtained: Mutex<Vec<Pins>>,
}

type Connection = axum::Extension<Arc<Kept>>;
type Shared = axum::extract::State<Arc<Node>>;
type Answer<T> = Result<Json<T>, ApiError>;

pub(crate) async fn serve(node: Arc<Node>, mut listener: UnixListener) {
    let routes = jobs::routes().merge(node::routes()).merge(blobs::routes()).merge(data::routes());
    let router = Router::new().nest("/v1", routes).layer(DefaultBodyLimit::max(MAX_JSON_BYTES));
    let router: Router = router.with_state(node.clone());
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let (service, kept) = (TowerToHyperService::new(router.clone()), Arc::new(Kept::default()));
        let service =
            hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(kept.clone());
                hyper::service::Service::call(&service, request)
            });
        node.clients.spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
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
