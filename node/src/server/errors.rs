//! How the API says no.

use aide::OperationOutput;
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use crate::api::Problem;
use crate::failure::Failure;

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

/// The description gives every route the same default response.
impl OperationOutput for ApiError {
    type Inner = Problem;
}

/// Puts axum's own refusals, as of an unknown route or malformed JSON, in the API's form.
pub(super) async fn as_json(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let said = axum::body::to_bytes(response.into_body(), 1 << 20).await.unwrap_or_default();
    let error = match said.is_empty() {
        true => format!("{status}; /v1/openapi.json lists the routes"),
        false => String::from_utf8_lossy(&said).into(),
    };
    (status, Json(Problem { error })).into_response()
}
