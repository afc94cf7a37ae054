//! What all the rules together say of a job on a node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::rules::{MAX_RULES, Name, Rule};

use super::score::{Facts, grade};
use crate::internal::Settings;

pub(super) const MAX_TEXT_CHARS: usize = 600;
const MAX_MISSING: usize = 8;

/// Whose rule it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Author {
    Node,
    Site,
    Job,
}

impl std::fmt::Display for Author {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a node does with a job's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It runs them.
    Run,
    /// It declines, and the owner turns first to the nodes that meet the job's heaviest rules.
    Forward,
    /// It declines, and their priority there rises.
    Wait,
    /// A hard rule forbids them.
    Barred,
}

impl std::fmt::Display for Decision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One rule's part in an assessment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    /// Whose it is.
    pub author: Author,
    /// Its text, which starts with `require`, `restrict` or `avoid`.
    pub rule: String,
    /// A hard rule has none.
    pub weight: Option<f64>,
    /// How far its constraints hold, from 0 to 1.
    pub score: f64,
    /// The context that it needs, and that the node cannot observe.
    pub missing: Vec<String>,
    /// Whether it is hard, and forbids the tasks.
    pub bars: bool,
}

/// A rule of a node or site that has no score until there is a job to hold to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unscored {
    /// Whose it is.
    pub author: Author,
    /// Its text.
    pub rule: String,
    /// A hard rule has none.
    pub weight: Option<f64>,
}

/// A node's judgement of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    /// What comes of it.
    pub decision: Decision,
    /// That of the soft rules together.
    pub score: f64,
    /// The score that it takes to run.
    pub threshold: f64,
    /// What the job has gained by waiting.
    pub priority: f64,
    /// Whether the node meets the job's heaviest requirement and restriction.
    pub meets_heaviest: bool,
    /// Each rule.
    pub rules: Vec<Scored>,
}

impl Assessment {
    /// Hard rules only bar. They have no part in the score, or one that is obeyed could keep a task waiting.
    pub(super) fn new<'a>(
        rules: impl Iterator<Item = (Author, &'a Rule)>,
        facts: Facts,
        priority: f64,
        settings: &Settings,
    ) -> Self {
        // For requirements and for restrictions: the weighted sum and the weight, and the job's heaviest.
        let (mut sums, mut heaviest, mut scored) = ([(0.0, 0.0); 2], [(0.0, true); 2], Vec::new());
        for (author, rule) in rules {
            let (grade, side) = (grade(rule, facts), usize::from(rule.is_restriction));
            if let Some(weight) = rule.weight {
                sums[side] = (sums[side].0 + weight * grade.score, sums[side].1 + weight);
                if author == Author::Job && weight > heaviest[side].0 {
                    heaviest[side] = (weight, grade.permits(rule));
                }
            }
            let missing = |name: &&Name| match grade.mistaken.contains(name) {
                true => format!("{name} without its unit"),
                false => name.to_string(),
            };
            scored.push(Scored {
                author,
                rule: rule.to_string(),
                weight: rule.weight,
                score: grade.score,
                missing: grade.missing.iter().take(MAX_MISSING).map(missing).collect(),
                bars: rule.weight.is_none() && !grade.permits(rule),
            });
        }
        let mean = |(sum, weight): (f64, f64), otherwise| if weight > 0.0 { sum / weight } else { otherwise };
        let score = (1.0 + priority) * mean(sums[0], 1.0) - mean(sums[1], 0.0);
        let decision = match score {
            _ if scored.iter().any(|rule| rule.bars) => Decision::Barred,
            _ if score >= settings.run_threshold => Decision::Run,
            _ if score >= settings.forward_threshold => Decision::Forward,
            _ => Decision::Wait,
        };
        let meets_heaviest = heaviest.iter().all(|(_, is_met)| *is_met);
        Self { decision, score, threshold: settings.run_threshold, priority, meets_heaviest, rules: scored }
    }

    /// Adds the site's hard rules that the node cannot read, each of which bars the tasks.
    pub(super) fn barred_by(mut self, unreadable: &[Scored]) -> Self {
        for rule in unreadable {
            let before_those_of_job = self.rules.partition_point(|rule| rule.author != Author::Job);
            self.rules.insert(before_those_of_job, rule.clone());
            self.decision = Decision::Barred;
        }
        self
    }

    /// Whether the job itself rules the node out.
    pub(crate) fn is_barred_by_job(&self) -> bool {
        self.rules.iter().any(|rule| rule.bars && rule.author == Author::Job)
    }

    /// Why the tasks do not run, unless they do.
    pub(crate) fn objection(&self) -> Option<String> {
        let Self { score, threshold, .. } = self;
        Some(match self.rules.iter().rfind(|rule| rule.bars) {
            _ if self.decision == Decision::Run => return None,
            Some(Scored { author, rule, missing, .. }) if missing.is_empty() => {
                let verdict = if rule.starts_with("require") { "is not met" } else { "applies" };
                format!("the {author}'s rule `{rule}` {verdict}")
            }
            Some(Scored { author, rule, missing, .. }) => {
                format!(
                    "the {author}'s rule `{rule}` is not met, as it cannot observe {}",
                    missing.join(" or ")
                )
            }
            None => format!("the rules score {score:.2} there, and it takes {threshold} to run a task"),
        })
    }

    /// For a stranger, who need not know when the machine's user is away.
    pub(crate) fn conceal(&mut self) {
        for scored in self.rules.iter_mut().filter(|scored| scored.author != Author::Job) {
            (scored.rule, scored.missing) = ("not shown to strangers".into(), Vec::new());
        }
    }

    /// Cuts what a peer has sent down to what an honest one could.
    pub(crate) fn trimmed(mut self) -> Self {
        let tame = |number: &mut f64| *number = if number.is_finite() { *number } else { 0.0 };
        let cut = |text: &mut String| *text = text.chars().take(MAX_TEXT_CHARS).collect();
        [&mut self.score, &mut self.threshold, &mut self.priority].into_iter().for_each(tame);
        self.rules = self.rules.drain(..).take(3 * MAX_RULES).collect();
        for scored in &mut self.rules {
            scored.missing = scored.missing.drain(..).take(MAX_MISSING).collect();
            scored.weight.iter_mut().chain([&mut scored.score]).for_each(tame);
            scored.missing.iter_mut().chain([&mut scored.rule]).for_each(cut);
        }
        self
    }
}
