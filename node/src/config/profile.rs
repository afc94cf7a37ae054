//! Ready-made rules for the common kinds of machine.

use serde::{Deserialize, Serialize};
use troc_model::rules::RuleSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
    #[default]
    None,
    Desktop,
    Laptop,
    Server,
}

impl Profile {
    pub(super) fn rules(self) -> Vec<RuleSpec> {
        let hard = |text: &str| RuleSpec { require: vec![text.into()], hard: true, ..RuleSpec::default() };
        let soft = |text: &str| RuleSpec { restrict: vec![text.into()], ..RuleSpec::default() };
        let (user_is_away, is_quiet) =
            (hard("context.user_idle > 5min"), hard("context.load < node.cores / 2"));
        match self {
            Self::None => Vec::new(),
            Self::Desktop => vec![user_is_away, is_quiet],
            Self::Laptop => {
                vec![user_is_away, is_quiet, hard("context.mains = true"), soft("context.battery < 40 ~ 10")]
            }
            Self::Server => {
                vec![hard("context.load < node.cores * 0.75"), soft("context.free_memory < node.memory / 10")]
            }
        }
    }
}
