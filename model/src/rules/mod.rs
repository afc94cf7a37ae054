//! Rules: what an owner asks of the tasks on a machine, and a job of its machines.
//!
//! This is their language. The scheduler evaluates them.

mod names;
mod parser;
mod value;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::names::JOB_PROPERTIES;
pub use self::names::{BUILT_IN_CONTEXT, BUILT_IN_PROPERTIES, MAX_LABELS, Name, Realm, check_name};
use self::parser::Parser;
pub use self::value::{Kind, Unit, Value};

/// How many rules a node, a site or a job may have, each.
pub const MAX_RULES: usize = 32;
const MAX_CONSTRAINTS: usize = 16;
const MAX_TEXT_BYTES: usize = 500;
const MAX_WEIGHT: f64 = 1000.0;

/// One side of a constraint.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// A value as written.
    Constant(Value),
    /// Context or a property.
    Named(Name),
    /// Arithmetic on two others.
    Combined(Box<(Expression, Operator, Expression)>),
}

/// `+`, `-`, `*` or `/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// `=`, `!=`, `<`, `<=`, `>` or `>=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// A comparison, such as `context.battery < 40 ~ 10`.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    /// What is before the comparison.
    pub left: Expression,
    /// How the two must compare.
    pub comparison: Comparison,
    /// What is after it.
    pub right: Expression,
    /// How far past its limit it still counts for something.
    pub tolerance: f64,
}

const REQUIRE: &str = "require";

/// A requirement or a restriction.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Whether it speaks against a task, rather than for it.
    pub is_restriction: bool,
    /// A hard rule has none.
    pub weight: Option<f64>,
    /// At least one.
    pub constraints: Vec<Constraint>,
    /// All that they read.
    pub names: Vec<Name>,
    /// The key or flag that it was written with.
    verb: &'static str,
    text: String,
}

/// A rule as a configuration has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSpec {
    /// Constraints that speak for a task.
    pub require: Vec<String>,
    /// Constraints that speak against it. A rule has these or the others.
    pub restrict: Vec<String>,
    /// How much it counts among the soft rules. The default is 1.
    pub weight: Option<f64>,
    /// Whether nothing overrides it.
    pub hard: bool,
}

/// What is wrong with a rule, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct RuleError {
    /// The text at fault, and the character in it, from 1. There is none if it is the rule as a whole.
    pub place: Option<(String, usize)>,
    /// The fault, and perhaps its remedy.
    pub problem: String,
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((text, column)) = &self.place {
            write!(f, "column {column} of `{}`: ", text.replace(char::is_control, " "))?;
        }
        f.write_str(&self.problem)
    }
}

fn whole<T>(problem: impl Into<String>) -> Result<T, RuleError> {
    Err(RuleError { place: None, problem: problem.into() })
}

/// Says what kind of value a name has, if that is known, or why there is no such name. It is not
/// asked about built-in names.
pub type Vocabulary<'a> = &'a dyn Fn(&Name) -> Result<Option<Kind>, String>;

/// For the rules that are meant for other nodes, whose sensors and labels may be any.
pub const ANY_NAME: Vocabulary = &|_| Ok(None);

impl RuleSpec {
    /// Reads its constraints.
    pub fn parse(&self, vocabulary: Vocabulary) -> Result<Rule, RuleError> {
        let texts = match (&self.require[..], &self.restrict[..]) {
            ([], []) => return whole("it needs `require` or `restrict`, with at least one constraint"),
            (texts, []) | ([], texts) => texts,
            _ => return whole("it has both `require` and `restrict`; make two rules of it"),
        };
        let weight = self.weight.unwrap_or(1.0);
        check_weight(weight).or_else(whole)?;
        let verb = if self.require.is_empty() { "restrict" } else { REQUIRE };
        let mut rule = Rule::empty(verb, (!self.hard).then_some(weight));
        for text in texts {
            rule.read(text, false, vocabulary)?;
        }
        Ok(rule)
    }
}

fn check_weight(weight: f64) -> Result<(), String> {
    match weight > 0.0 && weight <= MAX_WEIGHT {
        true => Ok(()),
        false => Err(format!("a weight is above 0, and at most {MAX_WEIGHT}")),
    }
}

impl Rule {
    fn empty(verb: &'static str, weight: Option<f64>) -> Self {
        Self {
            is_restriction: verb != REQUIRE,
            verb,
            weight,
            constraints: Vec::new(),
            names: Vec::new(),
            text: String::new(),
        }
    }

    /// Reads a job's `--require` and `--avoid`, each of which is hard unless it ends in a weight.
    pub fn of_job(require: &[String], avoid: &[String]) -> Result<Vec<Self>, String> {
        if require.len() + avoid.len() > MAX_RULES {
            return Err(format!("a job may have at most {MAX_RULES} of --require and --avoid"));
        }
        let read = |(text, verb): (&String, &'static str)| {
            let mut rule = Self::empty(verb, None);
            let read = rule.read(text, true, ANY_NAME);
            read.map(|()| rule).map_err(|error| format!("--{verb}: {error}"))
        };
        let texts =
            require.iter().map(|text| (text, REQUIRE)).chain(avoid.iter().map(|text| (text, "avoid")));
        texts.map(read).collect()
    }

    fn read(&mut self, text: &str, may_weigh: bool, vocabulary: Vocabulary) -> Result<(), RuleError> {
        let before = self.text.len();
        if before + text.len() > MAX_TEXT_BYTES {
            return whole(format!("a rule may be at most {MAX_TEXT_BYTES} bytes long"));
        }
        let constraints = Parser::new(text, vocabulary).read_into(self, may_weigh)?;
        if self.constraints.len() > MAX_CONSTRAINTS {
            return whole(format!("a rule may have at most {MAX_CONSTRAINTS} constraints"));
        }
        self.text += if before > 0 { " and " } else { "" };
        self.text += &constraints.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(())
    }

    /// Whether it reads this context.
    pub fn reads(&self, context: &str) -> bool {
        self.names.iter().any(|name| name.may_be_context() && name.key == context)
    }
}

/// Its kind and its constraints.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.text)
    }
}
