//! Evaluating one rule: whether it holds, and how far.

use std::collections::BTreeSet;

use troc_model::rules::{Comparison, Constraint, Expression, Name, Operator, Rule, Unit, Value};

/// What a name or an expression in a rule stands for.
#[derive(Clone, Debug)]
pub(super) enum Fact {
    /// The quality is from 0 to 1, and falls as an observation ages.
    Known { value: Value, quality: f64 },
    /// Context that cannot be observed.
    Missing,
    /// A property that is not set, and so equals nothing.
    Unset,
}

impl Fact {
    pub(super) fn certain(value: Value) -> Self {
        Self::Known { value, quality: 1.0 }
    }
}

pub(super) type Facts<'a> = &'a dyn Fn(&Name) -> Fact;

/// What has come of evaluating a rule.
pub(super) struct Evaluation<'a> {
    /// How far the rule's constraints hold, from 0 to 1.
    pub(super) score: f64,
    /// Whether all the constraints hold, with no tolerance.
    holds: bool,
    /// The names that the rule needs and cannot use, including those in `lacking_unit`.
    pub(super) missing: BTreeSet<&'a Name>,
    /// The names whose values have a unit, and which the rule compares with a plain number.
    pub(super) lacking_unit: BTreeSet<&'a Name>,
}

impl Evaluation<'_> {
    /// Whether the rule, taken as hard, lets a task run. It never does while context is missing.
    pub(super) fn permits(&self, rule: &Rule) -> bool {
        self.missing.is_empty() && self.holds != rule.is_restriction
    }
}

pub(super) fn evaluate<'a>(rule: &'a Rule, facts: Facts) -> Evaluation<'a> {
    let mut sum_of_scores = 0.0;
    let mut holds = true;
    let mut missing = BTreeSet::new();
    let mut lacking_unit = BTreeSet::new();
    for constraint in &rule.constraints {
        if let Some(name) = compared_without_unit(constraint, facts) {
            holds = false;
            lacking_unit.insert(name);
            continue;
        }
        let mut evaluator =
            ConstraintEvaluator { facts, quality: 1.0, context_read: Vec::new(), missing: &mut missing };
        let truth = evaluator.evaluate(constraint).unwrap_or(Truth::exactly(false));
        sum_of_scores += truth.degree * evaluator.quality;
        holds &= truth.holds;
    }
    let context_names = rule.names.iter().filter(|name| name.may_be_context()).count().max(1);
    let share_observed = 1.0 - missing.len() as f64 / context_names as f64;
    let score = sum_of_scores / rule.constraints.len() as f64 * share_observed;
    missing.extend(&lacking_unit);
    Evaluation { score, holds, missing, lacking_unit }
}

/// Finds a name that has a unit and is compared with a plain number. `gpu.memory > 20` is not meant in
/// bytes, and the parser cannot refuse it, as only the node knows that its property is a size.
fn compared_without_unit<'a>(constraint: &'a Constraint, facts: Facts) -> Option<&'a Name> {
    let Constraint { left, right, .. } = constraint;
    let has_unit = |name| matches!(facts(name), Fact::Known { value: Value::Amount(_, unit), .. } if unit != Unit::Plain);
    [(left, right), (right, left)].into_iter().find_map(|sides| match sides {
        (Expression::Named(name), Expression::Constant(Value::Amount(number, Unit::Plain)))
            if *number != 0.0 && has_unit(name) =>
        {
            Some(name)
        }
        _ => None,
    })
}

/// How true one constraint is.
struct Truth {
    holds: bool,
    /// The degree is 1 where the constraint holds, and falls to 0 across its tolerance.
    degree: f64,
}

impl Truth {
    fn exactly(holds: bool) -> Self {
        Self { holds, degree: if holds { 1.0 } else { 0.0 } }
    }
}

struct ConstraintEvaluator<'a, 'r> {
    facts: Facts<'r>,
    /// The quality of the worst observation that the constraint has read.
    quality: f64,
    /// The names that the constraint has read, and that may be context.
    context_read: Vec<&'a Name>,
    missing: &'r mut BTreeSet<&'a Name>,
}

impl<'a> ConstraintEvaluator<'a, '_> {
    /// Returns nothing if context that the constraint needs is missing.
    fn evaluate(&mut self, constraint: &'a Constraint) -> Option<Truth> {
        let Constraint { left, comparison, right, tolerance } = constraint;
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
        let wants_equal = *comparison == Comparison::Equal;
        // Values that cannot be compared are unequal, and nothing else.
        let incomparable = Truth::exactly(*comparison == Comparison::Unequal);
        let (left, right) = match (self.fact_of(left), self.fact_of(right)) {
            (Fact::Missing, _) | (_, Fact::Missing) => return None,
            (Fact::Unset, _) | (_, Fact::Unset) => return Some(incomparable),
            (Fact::Known { value: left, .. }, Fact::Known { value: right, .. }) => (left, right),
        };
        if let (Value::Text(left), Value::Text(right)) = (&left, &right)
            && is_equality
        {
            return Some(Truth::exactly(left.eq_ignore_ascii_case(right) == wants_equal));
        }
        match (unquote(left), unquote(right)) {
            (Value::Amount(left, _), Value::Amount(right, _)) => {
                Some(compare_amounts(left, *comparison, right, *tolerance))
            }
            (Value::Flag(left), Value::Flag(right)) if is_equality => {
                Some(Truth::exactly((left == right) == wants_equal))
            }
            _ if self.context_read.is_empty() => Some(incomparable),
            _ => {
                self.take_context_as_missing();
                None
            }
        }
    }

    /// An observation that is of no use to the constraint is as good as missing.
    fn take_context_as_missing(&mut self) {
        self.missing.extend(&self.context_read);
    }

    fn fact_of(&mut self, expression: &'a Expression) -> Fact {
        match expression {
            Expression::Constant(value) => Fact::certain(value.clone()),
            Expression::Named(name) => self.look_up(name),
            Expression::Combined(parts) => {
                let (left, operator, right) = &**parts;
                match (self.fact_of(left), self.fact_of(right)) {
                    (Fact::Missing, _) | (_, Fact::Missing) => Fact::Missing,
                    (Fact::Unset, _) | (_, Fact::Unset) => Fact::Unset,
                    (Fact::Known { value: left, .. }, Fact::Known { value: right, .. }) => {
                        self.combine(&left, *operator, &right)
                    }
                }
            }
        }
    }

    fn look_up(&mut self, name: &'a Name) -> Fact {
        if name.may_be_context() {
            self.context_read.push(name);
        }
        let fact = (self.facts)(name);
        match fact {
            Fact::Known { quality, .. } => self.quality = self.quality.min(quality),
            Fact::Missing => {
                self.missing.insert(name);
            }
            Fact::Unset => {}
        }
        fact
    }

    fn combine(&mut self, left: &Value, operator: Operator, right: &Value) -> Fact {
        let result = left.amount().zip(right.amount()).map(|(left, right)| match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
        });
        match result.filter(|result| result.is_finite()) {
            Some(result) => Fact::certain(Value::number(result)),
            None if self.context_read.is_empty() => Fact::Unset,
            None => {
                self.take_context_as_missing();
                Fact::Missing
            }
        }
    }
}

fn compare_amounts(left: f64, comparison: Comparison, right: f64, tolerance: f64) -> Truth {
    let holds = match comparison {
        Comparison::Equal => left == right,
        Comparison::Unequal => left != right,
        Comparison::Less => left < right,
        Comparison::AtMost => left <= right,
        Comparison::Greater => left > right,
        Comparison::AtLeast => left >= right,
    };
    if holds || tolerance == 0.0 || comparison == Comparison::Unequal {
        Truth::exactly(holds)
    } else {
        Truth { holds, degree: (1.0 - (left - right).abs() / tolerance).max(0.0) }
    }
}

/// Reads a text as the value that it spells, so that `'12'` in quotes equals a property of 12.
fn unquote(value: Value) -> Value {
    match &value {
        Value::Text(text) => text.parse().unwrap_or(value),
        _ => value,
    }
}
