//! Who a request is from, and what that user may do.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use anyhow::Context;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::{ApiError, ConnectionState};
use crate::caller::Caller;
use crate::failure::Failure;

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    /// Another node of the site names a user in each request. Any other connection has one user.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let of_connection =
            || parts.extensions.get::<Arc<ConnectionState>>().map(|connection| &connection.caller);
        Ok(parts.extensions.get::<Self>().or_else(of_connection).context("the request has no user")?.clone())
    }
}

impl OperationInput for Caller {}

/// A route that takes this extractor is only for those who administer the node.
pub(super) struct Admin;

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        if Caller::from_request_parts(parts, state).await?.is_admin {
            return Ok(Self);
        }
        let reason = format!("only the node's own user, {}, may do that; try sudo", Caller::own().user);
        Err(Failure::Forbidden(reason).into())
    }
}

impl OperationInput for Admin {
    fn operation_input(_: &mut GenContext, operation: &mut Operation) {
        operation.description = Some("Only for the node's own user, and root.".into());
    }
}
