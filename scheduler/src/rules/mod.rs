//! A node's properties, context and rules, and what they say of a job.

mod assessment;
mod conditions;
mod disclosure;
mod score;
mod site;
#[cfg(test)]
mod tests;

pub use self::assessment::{Assessment, Author, Decision, Scored, Unscored};
pub(crate) use self::conditions::{Candidate, Conditions, Usage};
pub use self::conditions::{Observation, Rulebook};
pub(crate) use self::site::ParsedSiteRules;
pub use self::site::SiteRules;
