//! How far a rule holds.

use std::collections::BTreeSet;

use troc_model::rules::{Comparison, Constraint, Expression, Name, Operator, Rule, Unit, Value};

/// What a name stands for.
#[derive(Clone, Debug)]
pub(super) enum Fact {
    /// With its quality.
    Known(Value, f64),
    /// Context that cannot be observed.
    Missing,
    /// A property that is not set, and so equals nothing.
    Unset,
}

pub(super) type Facts<'a> = &'a dyn Fn(&Name) -> Fact;

pub(super) struct Grade<'a> {
    /// From 0 to 1.
    pub(super) score: f64,
    /// Whether all its constraints do, with no tolerance.
    pub(super) holds: bool,
    pub(super) missing: BTreeSet<&'a Name>,
    /// Those of them that are there, but have a unit and are compared with a plain number.
    pub(super) mistaken: BTreeSet<&'a Name>,
}

impl Grade<'_> {
    /// What a hard rule asks. Where context is missing, it fails closed.
    pub(super) fn permits(&self, rule: &Rule) -> bool {
        self.missing.is_empty() && self.holds != rule.is_restriction
    }
}

pub(super) fn grade<'a>(rule: &'a Rule, facts: Facts) -> Grade<'a> {
    let (mut sum, mut holds, mut missing) = (0.0, true, BTreeSet::new());
    let mut mistaken = BTreeSet::new();
    for constraint in &rule.constraints {
        if let Some(name) = lacks_unit(constraint, facts) {
            holds = false;
            mistaken.insert(name);
            continue;
        }
        let mut reader = Reader { facts, quality: 1.0, context: Vec::new(), missing: &mut missing };
        let (degree, is_true) = reader.judge(constraint).unwrap_or((0.0, false));
        (sum, holds) = (sum + degree * reader.quality, holds && is_true);
    }
    let used = rule.names.iter().filter(|name| name.may_be_context()).count().max(1);
    let score = sum / rule.constraints.len() as f64 * (1.0 - missing.len() as f64 / used as f64);
    missing.extend(&mistaken);
    Grade { score, holds, missing, mistaken }
}

/// `gpu.memory > 20` is not meant in bytes, and only the node knows that its label is a size.
fn lacks_unit<'a>(Constraint { left, right, .. }: &'a Constraint, facts: Facts) -> Option<&'a Name> {
    [(left, right), (right, left)].into_iter().find_map(|sides| match sides {
        (Expression::Named(name), Expression::Constant(Value::Amount(number, Unit::Plain)))
            if *number != 0.0 =>
        {
            matches!(facts(name), Fact::Known(Value::Amount(_, unit), _) if unit != Unit::Plain)
                .then_some(name)
        }
        _ => None,
    })
}

/// Reads one constraint.
struct Reader<'a, 'r> {
    facts: Facts<'r>,
    /// That of the worst observation.
    quality: f64,
    context: Vec<&'a Name>,
    missing: &'r mut BTreeSet<&'a Name>,
}

impl<'a> Reader<'a, '_> {
    /// Its degree, and whether it holds. There is none if it cannot be judged.
    fn judge(&mut self, constraint: &'a Constraint) -> Option<(f64, bool)> {
        let Constraint { left, comparison, right, tolerance } = constraint;
        let exactly = |holds: bool| Some((f64::from(u8::from(holds)), holds));
        let (is_equality, wants_equal) =
            (matches!(comparison, Comparison::Equal | Comparison::Unequal), *comparison == Comparison::Equal);
        let (left, right) = match (self.value(left), self.value(right)) {
            (Fact::Missing, _) | (_, Fact::Missing) => return None,
            (Fact::Known(Value::Text(one), _), Fact::Known(Value::Text(other), _)) if is_equality => {
                return exactly(one.eq_ignore_ascii_case(&other) == wants_equal);
            }
            (Fact::Known(left, _), Fact::Known(right, _)) => (literal(left), literal(right)),
            _ => return exactly(*comparison == Comparison::Unequal),
        };
        let (left, right) = match (left, right) {
            (Value::Amount(left, _), Value::Amount(right, _)) => (left, right),
            (Value::Flag(one), Value::Flag(other)) if is_equality => {
                return exactly((one == other) == wants_equal);
            }
            _ if self.reject() => return None,
            _ => return exactly(*comparison == Comparison::Unequal),
        };
        let holds = match comparison {
            Comparison::Equal => left == right,
            Comparison::Unequal => return exactly(left != right),
            Comparison::Less => left < right,
            Comparison::AtMost => left <= right,
            Comparison::Greater => left > right,
            Comparison::AtLeast => left >= right,
        };
        match holds || *tolerance == 0.0 {
            true => exactly(holds),
            false => Some(((1.0 - (left - right).abs() / tolerance).max(0.0), false)),
        }
    }

    /// An observation that is of no use to the constraint is as good as missing. It says whether there was one.
    fn reject(&mut self) -> bool {
        self.missing.extend(&self.context);
        !self.context.is_empty()
    }

    fn value(&mut self, expression: &'a Expression) -> Fact {
        match expression {
            Expression::Constant(value) => Fact::Known(value.clone(), 1.0),
            Expression::Named(name) => {
                let fact = (self.facts)(name);
                self.context.extend(name.may_be_context().then_some(name));
                match fact {
                    Fact::Known(_, quality) => self.quality = self.quality.min(quality),
                    Fact::Missing => _ = self.missing.insert(name),
                    Fact::Unset => {}
                }
                fact
            }
            Expression::Combined(parts) => match (self.value(&parts.0), self.value(&parts.2)) {
                (Fact::Missing, _) | (_, Fact::Missing) => Fact::Missing,
                (Fact::Known(left, _), Fact::Known(right, _)) => {
                    let amounts = left.amount().zip(right.amount());
                    let result = amounts.map(|(left, right)| match parts.1 {
                        Operator::Add => left + right,
                        Operator::Subtract => left - right,
                        Operator::Multiply => left * right,
                        Operator::Divide => left / right,
                    });
                    match result.filter(|result| result.is_finite()) {
                        Some(result) => Fact::Known(Value::number(result), 1.0),
                        None if self.reject() => Fact::Missing,
                        None => Fact::Unset,
                    }
                }
                _ => Fact::Unset,
            },
        }
    }
}

/// `'12'` in quotes equals the label 12.
fn literal(value: Value) -> Value {
    match &value {
        Value::Text(text) => text.parse().unwrap_or(value),
        _ => value,
    }
}
