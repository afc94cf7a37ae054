//! From text to constraints. It also checks that what is compared is of one kind.
//!
//! ```text
//! rule       = constraint { ("and" | ",") constraint } [ [","] "weight" ["="] number ]
//! constraint = sum [ comparison sum [ "~" amount ] ]
//! sum        = product { ("+" | "-") product }
//! product    = atom { ("*" | "/") atom }
//! atom       = amount | flag | quoted text | name | "-" atom | "(" sum ")"
//! ```

use super::{
    Comparison, Constraint, Expression, Kind, Name, Operator, Rule, RuleError, Unit, Value, Vocabulary,
    check_weight,
};

const MAX_DEPTH: usize = 16;
const COMPARISONS: [(&str, Comparison); 7] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::Unequal),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];
const LEVELS: [[(&str, Operator); 2]; 2] =
    [[("+", Operator::Add), ("-", Operator::Subtract)], [("*", Operator::Multiply), ("/", Operator::Divide)]];

pub(super) struct Parser<'a> {
    text: &'a str,
    /// What is left of it. It never starts with a space.
    rest: &'a str,
    vocabulary: Vocabulary<'a>,
    names: Vec<Name>,
}

/// An expression, with its kind if that is known.
struct Typed(Expression, Option<Kind>);

impl Typed {
    fn constant(value: Value) -> Self {
        // Zero needs no unit.
        let kind = (value != Value::number(0)).then(|| value.kind());
        Self(Expression::Constant(value), kind)
    }
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str, vocabulary: Vocabulary<'a>) -> Self {
        Self { text, rest: text.trim_start(), vocabulary, names: Vec::new() }
    }

    /// Gives the text without its weight.
    pub(super) fn read_into(mut self, rule: &mut Rule, may_weigh: bool) -> Result<&'a str, RuleError> {
        let constraints = loop {
            rule.constraints.push(self.constraint()?);
            let so_far = &self.text[..self.text.len() - self.rest.len()];
            let goes_on = self.take(",") || self.take("&&") || self.take_word("and");
            let start = self.rest;
            if self.is_at_weight() {
                if !may_weigh {
                    return self.fail(start, "here a weight is a key of its own, like `weight = 2`");
                }
                rule.weight = Some(self.weight()?);
                break so_far;
            } else if !goes_on {
                break so_far;
            }
        };
        if !self.rest.is_empty() {
            let is_or = self.word().eq_ignore_ascii_case("or") || self.rest.starts_with("||");
            let or = "there is no `or`; restrict the opposite, or make soft rules of the parts";
            return self.fail(self.rest, if is_or { or } else { "expected `and`, or the end" });
        }
        rule.names.append(&mut self.names);
        rule.names.sort();
        rule.names.dedup();
        Ok(constraints)
    }

    fn fail<T>(&self, at: &str, problem: impl Into<String>) -> Result<T, RuleError> {
        let column = self.text[..self.text.len() - at.len()].chars().count() + 1;
        Err(RuleError { place: Some((self.text.into(), column)), problem: problem.into() })
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn take(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign).then(|| self.skip(sign.len())).is_some()
    }

    fn take_one_of<T: Copy>(&mut self, signs: &[(&str, T)]) -> Option<T> {
        signs.iter().find(|(sign, _)| self.take(sign)).map(|(_, meaning)| *meaning)
    }

    /// The letters and digits that come next, with any of these signs among them.
    fn run_of(&self, signs: &str) -> &'a str {
        let end = self.rest.find(|next: char| !next.is_alphanumeric() && !signs.contains(next));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    fn word(&self) -> &'a str {
        self.run_of("_.")
    }

    fn take_word(&mut self, word: &str) -> bool {
        self.word().eq_ignore_ascii_case(word).then(|| self.skip(word.len())).is_some()
    }

    fn is_at_weight(&self) -> bool {
        self.word().eq_ignore_ascii_case("weight")
    }

    fn weight(&mut self) -> Result<f64, RuleError> {
        self.take_word("weight");
        _ = self.take("=") || self.take(":");
        let (start, number) = (self.rest, self.word());
        let weight = number.parse().unwrap_or(0.0);
        self.skip(number.len());
        check_weight(weight).map(|()| weight).or_else(|problem| self.fail(start, problem))
    }

    fn constraint(&mut self) -> Result<Constraint, RuleError> {
        let (start, Typed(left, kind)) = (self.rest, self.sum(0, 0)?);
        let sign = self.rest;
        let Some(comparison) = self.take_one_of(&COMPARISONS) else {
            if kind != Some(Kind::Flag) {
                return self.fail(sign, "expected a comparison: =, !=, <, <=, > or >=");
            }
            let right = Expression::Constant(Value::Flag(true));
            return self
                .finish(start, Constraint { left, comparison: Comparison::Equal, right, tolerance: 0.0 });
        };
        let (after, is_order) = (self.rest, !matches!(comparison, Comparison::Equal | Comparison::Unequal));
        let Typed(right, other) = match self.bare_text().filter(|_| !is_order) {
            Some(text) => {
                self.skip(text.len());
                Typed::constant(Value::read_flag(text).unwrap_or_else(|| Value::Text(text.into())))
            }
            None => self.sum(0, 0)?,
        };
        if let Some((kind, other)) = kind.zip(other).filter(|(kind, other)| kind != other) {
            return self.fail(after, format!("expected {kind}, and this is {other}"));
        }
        let kind = kind.or(other);
        let is_amount = matches!(kind, None | Some(Kind::Amount(_)));
        if is_order && !is_amount {
            return self.fail(sign, "only numbers have an order; use = or !=");
        }
        let (tilde, mut tolerance) = (self.rest, 0.0);
        if self.take("~") {
            if !is_amount {
                return self.fail(tilde, "only numbers have a tolerance");
            }
            let (start, value) = (self.rest, self.amount()?);
            let span = kind.map(|kind| if kind == CLOCK { SECONDS } else { kind });
            tolerance = value.amount().unwrap_or(0.0);
            if let Some(span) = span.filter(|&span| span != value.kind() && tolerance > 0.0) {
                return self.fail(start, format!("expected {span}, and this is {}", value.kind()));
            }
        }
        self.finish(start, Constraint { left, comparison, right, tolerance })
    }

    fn finish(&self, start: &str, constraint: Constraint) -> Result<Constraint, RuleError> {
        match [&constraint.left, &constraint.right] {
            [Expression::Constant(_), Expression::Constant(_)] => {
                self.fail(start, "it compares two constants; name context or a property, like context.load")
            }
            _ => Ok(constraint),
        }
    }

    /// After `=` or `!=`, a word with no prefix is text, so that it needs no quotes.
    fn bare_text(&self) -> Option<&'a str> {
        let word = self.run_of("_.-");
        let is_prefix = |start: &str| ["context", "node", "job"].contains(&&*start.to_lowercase());
        let has_prefix = word.split_once('.').is_some_and(|(start, _)| is_prefix(start));
        let is_operand = self.rest[word.len()..].trim_start().starts_with(['+', '-', '*', '/']);
        (word.starts_with(char::is_alphabetic) && !has_prefix && !is_operand).then_some(word)
    }

    /// At level 0 a sum, and at level 1 a product.
    fn sum(&mut self, level: usize, depth: usize) -> Result<Typed, RuleError> {
        let Some(signs) = LEVELS.get(level) else { return self.atom(depth) };
        let mut left = self.sum(level + 1, depth)?;
        loop {
            let sign = self.rest;
            let Some(operator) = self.take_one_of(signs) else { return Ok(left) };
            let right = self.sum(level + 1, depth)?;
            left = combine(left, operator, right).or_else(|problem| self.fail(sign, problem))?;
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Typed, RuleError> {
        let (start, word) = (self.rest, self.word());
        if depth > MAX_DEPTH {
            self.fail(start, format!("it is nested more than {MAX_DEPTH} deep"))
        } else if self.take("(") {
            let inner = self.sum(0, depth + 1)?;
            if self.take(")") { Ok(inner) } else { self.fail(self.rest, "expected `)`") }
        } else if self.take("-") {
            let (zero, inner) = (Typed::constant(Value::number(0)), self.atom(depth + 1)?);
            combine(zero, Operator::Subtract, inner).or_else(|problem| self.fail(start, problem))
        } else if let Some(quote) = start.chars().next().filter(|first| "'\"".contains(*first)) {
            let Some((text, _)) = start[1..].split_once(quote) else {
                return self.fail(start, "this quote is not closed");
            };
            self.skip(text.len() + 2);
            Ok(Typed::constant(Value::Text(text.into())))
        } else if !word.starts_with(char::is_alphabetic) {
            self.amount().map(Typed::constant)
        } else if let Some(flag) = Value::read_flag(word) {
            self.skip(word.len());
            Ok(Typed::constant(flag))
        } else {
            let name = Name::read(word).or_else(|problem| self.fail(start, problem))?;
            let kind = name.built_in_kind().map_or_else(|| (self.vocabulary)(&name), |kind| Ok(Some(kind)));
            let kind = kind.or_else(|problem| self.fail(start, problem))?;
            self.skip(word.len());
            self.names.push(name.clone());
            Ok(Typed(Expression::Named(name), kind))
        }
    }

    fn amount(&mut self) -> Result<Value, RuleError> {
        let (start, number) = (self.rest, self.run_of(".:%"));
        if !number.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return self.fail(start, "expected a value, such as context.load, 40, 512MiB or 10min");
        }
        self.skip(number.len());
        if number.len() + 1 + self.rest.len() > start.len()
            && self.rest.strip_prefix(',').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            return self.fail(self.rest, "write a number with a point and no commas, like 1500.5");
        }
        // Its unit may stand apart.
        let unit = self.run_of("%");
        let joined = (!unit.is_empty()).then(|| Value::read_amount(&format!("{number} {unit}"))).flatten();
        self.skip(joined.as_ref().map_or(0, |_| unit.len()));
        let remedy = "write it like 40, 512MiB, 10min or 22:30, or put text in quotes";
        let value = joined.or_else(|| Value::read_amount(number));
        value.map_or_else(|| self.fail(start, format!("`{number}` is not a number; {remedy}")), Ok)
    }
}

const PLAIN: Kind = Kind::Amount(Unit::Plain);
const SECONDS: Kind = Kind::Amount(Unit::Seconds);
const CLOCK: Kind = Kind::Amount(Unit::Clock);

fn combine(Typed(left, one): Typed, operator: Operator, Typed(right, other): Typed) -> Result<Typed, String> {
    use Operator::{Add, Divide, Multiply, Subtract};
    if let Some(kind) = one.into_iter().chain(other).find(|kind| !matches!(kind, Kind::Amount(_))) {
        return Err(format!("only numbers have arithmetic, and one side is {kind}"));
    }
    let kind = match (one, operator, other) {
        (_, Divide, None) if matches!(right, Expression::Constant(_)) => return Err("it divides by 0".into()),
        (Some(CLOCK), Add | Subtract, Some(SECONDS)) => one,
        (Some(CLOCK), Subtract, Some(CLOCK)) => Some(SECONDS),
        (Some(one), Add | Subtract, Some(other)) if one != other => {
            return Err(format!("one side is {one}, and the other {other}"));
        }
        (_, Add | Subtract, _) => one.or(other),
        (kind, Multiply | Divide, Some(PLAIN)) | (Some(PLAIN), Multiply, kind) => kind,
        (Some(one), Divide, Some(other)) if one == other => Some(PLAIN),
        _ => None,
    };
    Ok(Typed(Expression::Combined(Box::new((left, operator, right))), kind))
}
