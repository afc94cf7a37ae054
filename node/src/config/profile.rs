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
        let hard_requirement =
            |text: &str| RuleSpec { require: vec![text.into()], hard: true, ..RuleSpec::default() };
        let soft_restriction = |text: &str| RuleSpec { restrict: vec![text.into()], ..RuleSpec::default() };
        let user_is_away = hard_requirement("context.user_idle > 5min");
        let load_is_low = hard_requirement("context.load < node.cores / 2");
        match self {
            Self::None => Vec::new(),
            Self::Desktop => vec![user_is_away, load_is_low],
            Self::Laptop => {
                vec![
                    user_is_away,
                    load_is_low,
                    hard_requirement("context.mains = true"),
                    soft_restriction("context.battery < 40 ~ 10"),
                ]
            }
            Self::Server => {
                vec![
                    hard_requirement("context.load < node.cores * 0.75"),
                    soft_restriction("context.free_memory < node.memory / 10"),
                ]
            }
        }
    }
}
