//! The JSON that the node's HTTP API takes and gives, and that `--json` prints.
//!
//! A type's name is the name of its schema in the OpenAPI description, and its doc comments are the
//! descriptions there. No type, field or variant may be renamed. A new field needs a default, because a
//! command line may be newer than the node that is running.

/// Implements `Display` for enums without data, so that a variant prints as it is written in JSON.
macro_rules! display_as_in_json {
    ($($name:ident),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

mod batches;
mod data;
mod grids;
mod guests;
mod jobs;
mod node;
mod pools;
mod rules;
mod site;
mod steering;
mod tasks;
mod transfers;
mod uploads;
mod usage;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::batches::*;
pub use self::data::*;
pub use self::grids::*;
pub use self::guests::*;
pub use self::jobs::*;
pub use self::node::*;
pub use self::pools::*;
pub use self::rules::*;
pub use self::site::*;
pub use self::steering::*;
pub use self::tasks::*;
pub use self::transfers::*;
pub use self::uploads::*;
pub use self::usage::*;

/// The most items that a page may have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
pub struct Limit(#[schemars(range(max = Limit::MOST))] u32);

impl Limit {
    /// The highest limit that a node accepts.
    pub const MOST: u32 = 5000;

    /// The limit for pages that are as large as a node allows.
    pub const LARGEST: Self = Self(Self::MOST);

    /// The limit for a page without items.
    pub const ZERO: Self = Self(0);

    /// The limit that a query gives, or else the route's default.
    pub fn or(limit: Option<Self>, default: u32) -> usize {
        limit.map_or(default, |limit| limit.0) as usize
    }
}

impl TryFrom<u32> for Limit {
    type Error = String;

    fn try_from(limit: u32) -> Result<Self, String> {
        if limit > Self::MOST {
            return Err(format!("a page has at most {} items", Self::MOST));
        }
        Ok(Self(limit))
    }
}

/// The body of every answer whose status is not one of success.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// What went wrong, for people.
    pub error: String,
}
