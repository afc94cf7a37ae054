//! Calling the API as one user, without leaving the process.

use std::io::Write;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use troc_client::internal::{self as client, Client, Interruptible, Transport};

use super::refusal::Refusal;
use crate::caller::Caller;
use crate::server::ConnectionState;

/// Each client holds a blocking thread while the API answers it, and the API needs such threads too. This
/// limit keeps clients from taking them all.
static CLIENT_THREADS: Semaphore = Semaphore::const_new(32);

/// What the API treats as one user's connection. Its uploads last at least as long as any clone of it.
#[derive(Clone)]
pub(super) struct ApiConnection {
    pub(super) caller: Caller,
    api: Router,
    state: Arc<ConnectionState>,
}

impl ApiConnection {
    pub(super) fn new(api: Router, caller: Caller) -> Self {
        Self { state: Arc::new(ConnectionState::new(caller.clone())), api, caller }
    }

    /// Opens another connection for the same user, with uploads that end with it.
    pub(super) fn open_another(&self) -> Self {
        Self { state: Arc::new(ConnectionState::with_private_uploads(self.caller.clone())), ..self.clone() }
    }

    /// Passes a request to the API. Both the request's body and the answer's are streamed.
    pub(super) async fn send(&self, mut request: Request) -> Response {
        // The page's router may have left its own path parameters among the extensions.
        request.extensions_mut().clear();
        request.extensions_mut().insert(self.state.clone());
        dispatch(&self.api, request).await
    }

    /// Runs `work` on a blocking thread, with a client that uses this connection.
    pub(super) async fn with_client<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Client) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let permit = CLIENT_THREADS.acquire().await?;
        let connection = self.clone();
        let thread = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&Client::new(connection))
        });
        thread.await?
    }
}

impl Transport for ApiConnection {
    fn exchange(
        &self,
        request: client::Request,
        _: Interruptible,
        out: &mut dyn Write,
    ) -> client::Result<()> {
        Handle::current().block_on(async {
            let answer = self.send(request.map(Body::new)).await;
            client::read_answer(answer, out).await
        })
    }
}

pub(super) async fn dispatch(router: &Router, request: Request) -> Response {
    TowerToHyperService::new(router.clone()).call(request).await.into_response()
}
