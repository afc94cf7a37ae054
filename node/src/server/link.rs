//! A connection to the API of another node of this site, over a libp2p stream.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::de::DeserializeOwned;
use tokio::sync::{MappedMutexGuard, MutexGuard};
use troc_model::NodeId;

use super::ConnectionState;
use crate::api::Problem;
use crate::caller::Caller;
use crate::daemon::Node;
use crate::failure::unreachable;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// Says on whose behalf a node asks, as JSON in percent-encoding.
pub(super) const CALLER: &str = "troc-caller";
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct Link {
    to: NodeId,
    pub(super) name: String,
    caller: String,
    sender: SendRequest<Body>,
}

/// Ends when another node stops answering. A machine that loses its power closes no stream.
pub(super) async fn until_silent(node: &Node, other: NodeId) {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        if node.grid.discovery().open_in_site(other).await.is_err() {
            return;
        }
    }
}

impl Link {
    pub(super) async fn open(node: &Arc<Node>, to: NodeId, caller: &Caller) -> Result<Self> {
        let discovery = node.grid.discovery();
        let mut stream = discovery.open_in_site(to).await;
        if stream.is_err() {
            // Its address may have changed while this node was off, and the other members know the new one.
            discovery.census(drop).await;
            stream = discovery.open_in_site(to).await;
        }
        let (name, _) = node.names(to);
        let stream =
            stream.map_err(|error| unreachable(format!("cannot reach the owner {name}: {error}")))?;
        let (node, (sender, connection)) = (node.clone(), http1::handshake(TokioIo::new(stream)).await?);
        tokio::spawn(async move {
            tokio::select! { _ = connection => {}, () = until_silent(&node, to) => {} }
        });
        let caller = percent_encode(&serde_json::to_vec(caller)?, NON_ALPHANUMERIC).to_string();
        Ok(Self { to, name, caller, sender })
    }

    pub(super) async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(format!("/v1{path}"));
        let request = request.header(header::HOST, "troc").header(header::CONTENT_TYPE, "application/json");
        let request = request.header(CALLER, &self.caller).body(body)?;
        let sent = async {
            self.sender.ready().await?;
            self.sender.send_request(request).await
        };
        sent.await.map_err(|error| self.lost(error))
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<T> {
        let (head, body) = self.send(method, path, body).await?.into_parts();
        let body = axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES)
            .await
            .map_err(|error| self.lost(error))?;
        if head.status.is_success() {
            Ok(serde_json::from_slice(&body)?)
        } else {
            Err(Problem::read(head.status, &body))
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        self.call(Method::GET, path, Body::empty()).await
    }

    fn lost(&self, error: impl std::fmt::Display) -> anyhow::Error {
        unreachable(format!("lost the connection to the owner {}: {error}", self.name))
    }
}

impl ConnectionState {
    /// This client's link to a node. What is uploaded over it lasts as long as the client.
    pub(super) async fn link(&self, node: &Arc<Node>, to: NodeId) -> Result<MappedMutexGuard<'_, Link>> {
        let mut kept = self.link.lock().await;
        let link = match kept.take().filter(|link| link.to == to && !link.sender.is_closed()) {
            Some(link) => link,
            None => Link::open(node, to, &self.caller).await?,
        };
        Ok(MutexGuard::map(kept, |kept| kept.insert(link)))
    }
}
