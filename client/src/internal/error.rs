//! What can go wrong for a client.

use std::fmt::Display;
use std::io;
use std::path::Path;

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
    /// The caller interrupted the request.
    #[error("interrupted")]
    Interrupted,
    /// A task's output or log was not written.
    #[error("{0}")]
    NotWritten(String),
    /// A reader or a writer that the caller gave has failed.
    #[error(transparent)]
    Io(io::Error),
}

/// Readers and writers can only fail with an `io::Error`, so a request's error may come wrapped in one.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            other => Self::other(other),
        }
    }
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

    pub(super) fn refused(reason: impl Display) -> Self {
        Self::Refused(reason.to_string())
    }

    pub(super) fn node_has_stopped() -> Self {
        Self::Unreachable("the node has stopped; its jobs go on when it starts again".into())
    }

    /// Adds what could not be done, such as "cannot write a.txt", to its cause. An interruption is passed
    /// on unchanged.
    pub(super) fn not_written(what: impl Display, cause: io::Error) -> Self {
        match Self::from(cause) {
            Self::Interrupted => Self::Interrupted,
            cause => Self::NotWritten(format!("{what}: {cause}")),
        }
    }

    pub(super) fn cannot_write(path: &Path, cause: io::Error) -> Self {
        Self::not_written(format_args!("cannot write {}", path.display()), cause)
    }
}

/// Escapes the control characters in text from users or peers, so that a message stays on one line and is
/// safe to show.
pub fn printable(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
