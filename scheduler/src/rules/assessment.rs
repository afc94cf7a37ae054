//! What all the rules together say of a job on a node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::rules::{MAX_RULES, Name, Rule};

use super::disclosure;
use super::score::{Evaluation, Facts, evaluate};
use crate::internal::Settings;

/// The longest text of a rule, or of its missing context, in an assessment.
pub(super) const MAX_TEXT_CHARS: usize = 600;
/// The most rules in an assessment: those of a node, of its site and of a job.
const MAX_SCORED: usize = 3 * MAX_RULES;
/// The most names of missing context that an assessment gives for one rule.
const MAX_MISSING: usize = 8;

/// Who has stated a rule.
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
    /// The node runs the tasks.
    Run,
    /// The node declines, and the owner turns first to the nodes that meet the job's heaviest rules.
    Forward,
    /// The node declines, and the job's priority there rises.
    Wait,
    /// A hard rule forbids the tasks.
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
    /// Who has stated the rule.
    pub author: Author,
    /// The rule's text, which starts with `require`, `restrict` or `avoid`.
    pub rule: String,
    /// The rule's weight. A hard rule has none.
    pub weight: Option<f64>,
    /// How far the rule's constraints hold, from 0 to 1.
    pub score: f64,
    /// The context that the rule needs and the node cannot observe. If the node cannot read the rule,
    /// this says so.
    pub missing: Vec<String>,
    /// Whether the rule is hard, and forbids the tasks.
    pub bars: bool,
}

/// A rule of a node or site that has no score until there is a job to judge by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unscored {
    /// Who has stated the rule.
    pub author: Author,
    /// The rule's text.
    pub rule: String,
    /// The rule's weight. A hard rule has none.
    pub weight: Option<f64>,
}

/// A node's judgement of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    /// What the node does with the job's tasks.
    pub decision: Decision,
    /// The score of all soft rules together.
    pub score: f64,
    /// The score that a task needs to run.
    pub threshold: f64,
    /// What the job has gained by waiting.
    pub priority: f64,
    /// Whether the node meets the job's heaviest requirement and restriction.
    pub meets_heaviest: bool,
    /// The part of each rule.
    pub rules: Vec<Scored>,
}

/// The soft requirements of an assessment, or else its soft restrictions.
#[derive(Default)]
struct SoftRules {
    sum_of_weighted_scores: f64,
    sum_of_weights: f64,
    /// The greatest weight among the job's own rules.
    heaviest_weight: f64,
    is_heaviest_unmet: bool,
}

impl SoftRules {
    fn add(&mut self, author: Author, rule: &Rule, weight: f64, evaluation: &Evaluation) {
        self.sum_of_weighted_scores += weight * evaluation.score;
        self.sum_of_weights += weight;
        if author == Author::Job && weight > self.heaviest_weight {
            self.heaviest_weight = weight;
            self.is_heaviest_unmet = !evaluation.permits(rule);
        }
    }

    /// The weighted mean of the scores, if there are any rules.
    fn mean(&self) -> Option<f64> {
        (self.sum_of_weights > 0.0).then(|| self.sum_of_weighted_scores / self.sum_of_weights)
    }
}

impl Scored {
    fn new(author: Author, rule: &Rule, evaluation: &Evaluation) -> Self {
        let describe = |name: &&Name| {
            if evaluation.lacking_unit.contains(name) {
                format!("{name} without its unit")
            } else {
                name.to_string()
            }
        };
        Self {
            author,
            rule: rule.to_string(),
            weight: rule.weight,
            score: evaluation.score,
            missing: evaluation.missing.iter().take(MAX_MISSING).map(describe).collect(),
            bars: rule.weight.is_none() && !evaluation.permits(rule),
        }
    }
}

impl Assessment {
    /// Evaluates the rules. A hard rule can only bar the tasks, and has no part in the score. Otherwise even
    /// a hard rule that is obeyed could keep a task waiting.
    pub(super) fn new<'a>(
        rules: impl Iterator<Item = (Author, &'a Rule)>,
        facts: Facts,
        priority: f64,
        settings: &Settings,
    ) -> Self {
        let mut requirements = SoftRules::default();
        let mut restrictions = SoftRules::default();
        let mut scored = Vec::new();
        for (author, rule) in rules {
            let evaluation = evaluate(rule, facts);
            if let Some(weight) = rule.weight {
                let soft_rules = if rule.is_restriction { &mut restrictions } else { &mut requirements };
                soft_rules.add(author, rule, weight, &evaluation);
            }
            scored.push(Scored::new(author, rule, &evaluation));
        }
        let score =
            (1.0 + priority) * requirements.mean().unwrap_or(1.0) - restrictions.mean().unwrap_or(0.0);
        let decision = if scored.iter().any(|rule| rule.bars) {
            Decision::Barred
        } else if score >= settings.run_threshold {
            Decision::Run
        } else if score >= settings.forward_threshold {
            Decision::Forward
        } else {
            Decision::Wait
        };
        let meets_heaviest = !requirements.is_heaviest_unmet && !restrictions.is_heaviest_unmet;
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

    /// Whether one of the job's own rules bars its tasks from the node.
    pub(crate) fn is_barred_by_job(&self) -> bool {
        self.rules.iter().any(|rule| rule.bars && rule.author == Author::Job)
    }

    /// Why the node does not run the job's tasks, if it does not.
    pub(crate) fn why_not(&self) -> Option<String> {
        let Self { decision, score, threshold, rules, .. } = self;
        if *decision == Decision::Run {
            return None;
        }
        let Some(Scored { author, rule, missing, .. }) = rules.iter().rfind(|rule| rule.bars) else {
            let soft_rules = rules.iter().filter(|rule| rule.author != Author::Job && rule.weight.is_some());
            let advice = disclosure::advice(soft_rules.map(|scored| &*scored.rule)).unwrap_or_default();
            return Some(format!(
                "the rules score {score:.2} there, and it takes {threshold} to run a task{advice}"
            ));
        };
        let advice = disclosure::advice([&**rule]).filter(|_| *author != Author::Job);
        if disclosure::is_concealed(rule) {
            let advice = advice
                .as_deref()
                .unwrap_or("; no option of the job changes that, so the job waits or runs elsewhere");
            return Some(format!(
                "a rule of the {author}'s, which strangers are not shown, keeps the job out{advice}"
            ));
        }
        let advice = advice.unwrap_or_default();
        Some(if !missing.is_empty() {
            format!("the {author}'s rule `{rule}` is not met, as it cannot observe {}", missing.join(" or "))
        } else if rule.starts_with("require") {
            format!("the {author}'s rule `{rule}` is not met{advice}")
        } else {
            format!("the {author}'s rule `{rule}` applies{advice}")
        })
    }

    /// Cuts what a peer has sent down to what an honest one could send.
    pub(crate) fn clamped(self) -> Self {
        let finite = |number: f64| if number.is_finite() { number } else { 0.0 };
        let shorten = |text: &String| text.chars().take(MAX_TEXT_CHARS).collect();
        let clamp = |scored: &Scored| Scored {
            rule: shorten(&scored.rule),
            weight: scored.weight.map(finite),
            score: finite(scored.score),
            missing: scored.missing.iter().take(MAX_MISSING).map(shorten).collect(),
            ..*scored
        };
        Self {
            score: finite(self.score),
            threshold: finite(self.threshold),
            priority: finite(self.priority),
            rules: self.rules.iter().take(MAX_SCORED).map(clamp).collect(),
            ..self
        }
    }
}
