//! Calling the API as one user, without leaving the process.

use std::fmt::Display;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Json, Router};
use http_body_util::BodyExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;

use crate::api::Problem;
use crate::caller::Caller;
use crate::server::ConnectionState;

/// What it uploads lasts as long as any clone of it.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) caller: Caller,
    api: Router,
    kept: Arc<ConnectionState>,
}

impl Client {
    pub(super) fn new(api: Router, caller: Caller) -> Self {
        Self { kept: Arc::new(ConnectionState::new(caller.clone())), api, caller }
    }

    /// One of the same user, with uploads of its own.
    pub(super) fn another(&self) -> Self {
        Self::new(self.api.clone(), self.caller.clone())
    }

    pub(super) async fn send(&self, mut request: Request) -> Response {
        // Another router may have left its own parts of the path there.
        request.extensions_mut().clear();
        request.extensions_mut().insert(self.kept.clone());
        dispatch(&self.api, request).await
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<T, Refusal> {
        let request = Request::builder().method(method).uri(format!("/v1{path}"));
        let (head, body) = self
            .send(request.header(header::CONTENT_TYPE, "application/json").body(body)?)
            .await
            .into_parts();
        let bytes = body.collect().await?.to_bytes();
        match head.status.is_success() {
            true => Ok(serde_json::from_slice(&bytes)?),
            false => Err(Refusal::new(head.status, Problem::read(head.status, &bytes))),
        }
    }
}

pub(super) async fn dispatch(router: &Router, request: Request) -> Response {
    TowerToHyperService::new(router.clone()).call(request).await.into_response()
}

/// An answer other than success, in the API's form.
#[derive(Debug)]
pub(super) struct Refusal(StatusCode, String);

impl Refusal {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self(status, format!("{reason:#}"))
    }

    pub(super) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
        (self.0, AppendHeaders(challenge), Json(Problem { error: self.1 })).into_response()
    }
}
