//! The rules of a whole site, which a later version of troc may have written.
//!
//! A node keeps and passes on even the rules that it cannot read. It skips such a rule if it is soft.
//! If it is hard, the node cannot tell whether it is met, and so runs no task that the rule binds.

use serde::{Deserialize, Serialize};
use troc_model::internal::Build;
use troc_model::rules::{ANY_NAME, MAX_RULES, Rule, RuleSpec};

use super::assessment::{Author, MAX_TEXT_CHARS, Scored};

/// The most rules of a site that a node keeps. A later version may allow more than this one reads.
const MAX_KEPT_RULES: usize = 8 * MAX_RULES;
/// The most memory that the texts of those rules may take.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// An assessment names at most this many rules that the node cannot read.
const MAX_UNREADABLE_NAMED: usize = 8;
/// The text of the rule that stands for hard rules which were not kept. No version may be able to read it.
const PLACEHOLDER_TEXT: &str = "(hard rules that are too many or too long to keep)";

/// The rules of a whole site. Its nodes pass them on, and the highest version wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteRules {
    /// The version of the rules, which is 0 until a node has stated any.
    pub version: u64,
    /// The rules.
    pub rules: Vec<RuleSpec>,
}

/// What this version of troc makes of its site's rules.
#[derive(Default)]
pub(crate) struct ParsedSiteRules {
    pub(super) readable: Vec<Rule>,
    /// The hard rules that cannot be read, as an assessment shows them.
    pub(super) unreadable: Vec<Scored>,
}

impl SiteRules {
    pub(crate) fn parse(&self) -> ParsedSiteRules {
        let mut parsed = ParsedSiteRules::default();
        for (spec, rule) in self.read_each() {
            if let Some(rule) = rule {
                parsed.readable.push(rule);
            } else if spec.hard && parsed.unreadable.len() < MAX_UNREADABLE_NAMED {
                parsed.unreadable.push(score_unreadable(spec));
            }
        }
        parsed
    }

    /// Pairs each rule with its meaning, if this version can read it. It reads only the first [`MAX_RULES`].
    fn read_each(&self) -> impl Iterator<Item = (&RuleSpec, Option<Rule>)> {
        self.rules.iter().enumerate().map(|(index, spec)| {
            let rule = if index < MAX_RULES { spec.parse(ANY_NAME).ok() } else { None };
            (spec, rule)
        })
    }

    /// Returns the rules as a node keeps them and passes them on, which is whole unless they are too large.
    ///
    /// If the rules are too large, only the readable ones are kept, with one placeholder for all
    /// other hard ones. That excerpt's version is one lower, so that the whole rules replace it on
    /// any node that can keep them.
    pub(crate) fn bounded(self) -> Self {
        if self.rules.len() <= MAX_KEPT_RULES && self.text_bytes() <= MAX_KEPT_BYTES {
            return self;
        }
        let mut rules = Vec::new();
        let mut drops_hard_rule = false;
        for (spec, rule) in self.read_each() {
            if rule.is_some() {
                rules.push(spec.clone());
            } else {
                drops_hard_rule |= spec.hard;
            }
        }
        if drops_hard_rule {
            rules.push(RuleSpec {
                require: vec![PLACEHOLDER_TEXT.into()],
                hard: true,
                ..RuleSpec::default()
            });
        }
        Self { version: self.version.saturating_sub(1), rules }
    }

    fn text_bytes(&self) -> usize {
        self.rules.iter().flat_map(texts).map(|text| size_of::<String>() + text.len()).sum()
    }
}

fn texts(spec: &RuleSpec) -> impl Iterator<Item = &String> {
    spec.require.iter().chain(&spec.restrict)
}

/// Describes a hard rule that this version cannot read, as one that bars tasks. Owners of the first release
/// get assessments too, so [`Scored`] cannot gain a field for the cause. The cause is worded as missing
/// context, which every version shows after "cannot observe" or "missing:".
fn score_unreadable(spec: &RuleSpec) -> Scored {
    let verb = if spec.require.is_empty() { "restrict" } else { "require" };
    let constraints: Vec<&str> = texts(spec).map(String::as_str).collect();
    let text = format!("{verb} {}", constraints.join(" and ")).replace(char::is_control, " ");
    let cause = format!(
        "what the rule asks, since troc {} cannot read it; upgrading the node mends that",
        Build::CURRENT.version
    );
    Scored {
        author: Author::Site,
        rule: text.chars().take(MAX_TEXT_CHARS).collect(),
        weight: None,
        score: 0.0,
        missing: vec![cause],
        bars: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str, hard: bool) -> RuleSpec {
        RuleSpec { require: vec![text.into()], hard, ..RuleSpec::default() }
    }

    #[test]
    fn rules_that_cannot_be_read_are_kept_whole_and_only_the_hard_ones_bar() {
        let rules = vec![rule("load < 1", false), rule("gpu in [a]", false), rule("gpu in\n[b]", true)];
        let site = SiteRules { version: 7, rules };
        assert_eq!(site.clone().bounded(), site);
        let parsed = site.parse();
        assert_eq!(Vec::from_iter(parsed.readable.iter().map(Rule::to_string)), ["require load < 1"]);
        assert_eq!(Vec::from_iter(parsed.unreadable.iter().map(|rule| &rule.rule)), ["require gpu in [b]"]);
    }

    #[test]
    fn a_rule_beyond_the_most_that_are_read_bars_only_if_it_is_hard() {
        for hard in [false, true] {
            let parsed = SiteRules { version: 7, rules: vec![rule("load < 1", hard); MAX_RULES + 1] }.parse();
            assert_eq!((parsed.readable.len(), parsed.unreadable.len()), (MAX_RULES, usize::from(hard)));
        }
    }

    #[test]
    fn rules_that_are_too_large_shrink_to_an_older_excerpt_that_still_bars() {
        for hard in [false, true] {
            let too_many = vec![rule("gpu in [a]", hard); MAX_KEPT_RULES];
            let too_long = vec![rule(&"x".repeat(MAX_KEPT_BYTES), hard)];
            for mut rules in [too_many, too_long] {
                rules.insert(0, rule("load < 1", true));
                let kept = SiteRules { version: 7, rules }.bounded();
                assert_eq!((kept.version, kept.rules.len()), (6, 1 + usize::from(hard)));
                assert_eq!(kept.clone().bounded(), kept);
                let parsed = kept.parse();
                assert_eq!((parsed.readable.len(), parsed.unreadable.len()), (1, usize::from(hard)));
            }
        }
    }
}
