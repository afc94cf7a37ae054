//! The errors that have an exit status of their own. Any other error exits with 1.

/// An error whose cause is neither a fault in troc nor a failed task.
#[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub(crate) enum Failure {
    /// Wrong usage or input. Nothing was done.
    #[error("{0}")]
    Refused(String),
    /// There is no such job, task or blob, or it is another user's.
    #[error("{0}")]
    Unknown(String),
    /// Only the node's own user may do that.
    #[error("{0}")]
    Forbidden(String),
    /// The node cannot be reached or started.
    #[error("{0}")]
    Unreachable(String),
    /// Another node has the home folder.
    #[error("{0}")]
    Occupied(String),
    #[error("interrupted")]
    Interrupted,
}

impl Failure {
    pub(crate) fn exit_status(&self) -> u8 {
        match self {
            Self::Refused(_) | Self::Unknown(_) | Self::Forbidden(_) => 2,
            Self::Unreachable(_) | Self::Occupied(_) => 3,
            Self::Interrupted => 130,
        }
    }
}

pub(crate) fn refused(reason: impl std::fmt::Display) -> anyhow::Error {
    Failure::Refused(format!("{reason:#}")).into()
}

pub(crate) fn unknown(what: String) -> anyhow::Error {
    Failure::Unknown(what).into()
}

pub(crate) fn cannot_reach(reason: impl std::fmt::Display) -> anyhow::Error {
    Failure::Unreachable(format!("{reason:#}")).into()
}

/// Returns [`Failure::Refused`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::failure::refused(format!($($message)*))) };
}
pub(crate) use refuse;
