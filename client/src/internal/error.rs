//! What can go wrong for a client.

use hyper::StatusCode;

use super::api::Problem;

/// The result of something that a client does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a client could not do what it was asked to. Each text is a whole message for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request or its input is wrong. Nothing was done.
    #[error("{0}")]
    Refused(String),
    /// There is no such job, task or blob, or it is another user's.
    #[error("{0}")]
    NotFound(String),
    /// Only the node's own user may do that.
    #[error("{0}")]
    Forbidden(String),
    /// The node cannot be reached, or it cannot reach another node that the request needs.
    #[error("{0}")]
    Unreachable(String),
    /// The node failed, or gave an answer that makes no sense.
    #[error("{0}")]
    Node(String),
}

impl Error {
    /// The error that an answer stands for, if its status is not one of success.
    pub fn from_answer(status: StatusCode, body: &[u8]) -> Self {
        let message = match serde_json::from_slice::<Problem>(body) {
            Ok(problem) => problem.error,
            Err(_) => format!("the node says {status} {}", String::from_utf8_lossy(body)),
        };
        match status {
            StatusCode::SERVICE_UNAVAILABLE => Self::Unreachable(message),
            StatusCode::NOT_FOUND => Self::NotFound(message),
            StatusCode::FORBIDDEN => Self::Forbidden(message),
            _ if status.is_client_error() => Self::Refused(message),
            _ => Self::Node(message),
        }
    }
}
