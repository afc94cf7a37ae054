//! How the dashboard answers a request that it cannot serve.

use std::fmt::Display;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use troc_client::internal::Error as ClientError;
use troc_client::internal::api::Problem;

/// An answer other than success, in the same form as the API's.
#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: format!("{reason:#}") }
    }

    pub(super) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }
}

/// What the API has refused is refused with the same status. Any other error is the node's own.
impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.downcast_ref() {
            Some(ClientError::Refused(_)) => StatusCode::BAD_REQUEST,
            Some(ClientError::Forbidden(_)) => StatusCode::FORBIDDEN,
            Some(ClientError::NotFound(_)) => StatusCode::NOT_FOUND,
            Some(ClientError::Unreachable(_)) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let needs_token = self.status == StatusCode::UNAUTHORIZED;
        let challenge = needs_token.then_some((header::WWW_AUTHENTICATE, "Bearer"));
        (self.status, AppendHeaders(challenge), Json(Problem { error: self.reason })).into_response()
    }
}
