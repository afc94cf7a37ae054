//! The JSON that the node's HTTP API takes and gives, and that `--json` prints.

mod data;
mod jobs;
mod node;
mod pools;
mod rules;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::data::*;
pub(crate) use self::jobs::*;
pub(crate) use self::node::*;
pub(crate) use self::pools::*;
pub(crate) use self::rules::*;
use crate::failure::{Failure, refused, unreachable};

/// How many items a page may have at most.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
pub(crate) struct Limit(#[schemars(range(max = Limit::MOST))] u32);

impl Limit {
    pub(crate) const MOST: u32 = 5000;

    pub(crate) fn or(limit: Option<Self>, default: u32) -> usize {
        limit.map_or(default, |limit| limit.0) as usize
    }
}

impl TryFrom<u32> for Limit {
    type Error = String;

    fn try_from(limit: u32) -> Result<Self, String> {
        (limit <= Self::MOST).then_some(Self(limit)).ok_or(format!("a page has at most {} items", Self::MOST))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Problem {
    pub(crate) error: String,
}

impl Problem {
    /// The error that a node's answer stands for.
    pub(crate) fn read(status: StatusCode, body: &[u8]) -> anyhow::Error {
        let problem = serde_json::from_slice::<Self>(body).map(|problem| problem.error);
        let problem =
            problem.unwrap_or_else(|_| format!("the node says {status} {}", String::from_utf8_lossy(body)));
        match status {
            StatusCode::SERVICE_UNAVAILABLE => unreachable(problem),
            StatusCode::NOT_FOUND => Failure::Unknown(problem).into(),
            _ if status.is_client_error() => refused(problem),
            _ => anyhow::anyhow!(problem),
        }
    }
}
