//! The API's answers to requests that fail.

use aide::OperationOutput;
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use troc_client::internal::api::Problem;

use crate::failure::Failure;

const MAX_REFUSAL_BYTES: usize = 1 << 20;

pub(crate) struct ApiError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0.downcast_ref() {
            Some(Failure::Refused(_)) => StatusCode::BAD_REQUEST,
            Some(Failure::Forbidden(_)) => StatusCode::FORBIDDEN,
            Some(Failure::Unknown(_)) => StatusCode::NOT_FOUND,
            Some(Failure::Unreachable(_)) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(Problem { error: format!("{:#}", self.0) })).into_response()
    }
}

/// The OpenAPI description gives every route the same default response, which stands for all errors.
impl OperationOutput for ApiError {
    type Inner = Problem;
}

/// Gives axum's own refusals the form of the API's errors. Examples are an unknown route and malformed JSON.
pub(super) async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let error = if body.is_empty() {
        format!("{status}; /v1/openapi.json lists the routes")
    } else {
        String::from_utf8_lossy(&body).into()
    };
    (status, Json(Problem { error })).into_response()
}
