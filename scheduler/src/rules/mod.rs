//! A node's properties, context and rules, and what they say of a job.

mod assessment;
mod score;
mod site;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::internal::Request;
use troc_model::rules::{BUILT_IN_CONTEXT, Name, Realm, Rule, Value};

pub use self::assessment::{Assessment, Author, Decision, Scored, Unscored};
use self::score::{Fact, grade};
pub(crate) use self::site::ParsedSiteRules;
pub use self::site::SiteRules;
use crate::context::Context;
use crate::internal::{Action, Peer};

/// An observation is whole for two of its sensor's periods, but at least for this long.
const LEAST_FRESH_TIME: Duration = Duration::from_secs(2);
/// What a task uses up by running, so that its job's rules on these only say where it may start.
const USED_UP: [&str; 2] = ["free_memory", "free_disk"];

fn reads_job(rule: &Rule) -> bool {
    rule.names.iter().any(|name| name.realm == Realm::Job)
}

/// What a node's administrator has said of it.
#[derive(Clone, Debug, Default)]
pub struct Rulebook {
    /// The node's own rules.
    pub rules: Vec<Rule>,
    /// The built-in ones too.
    pub properties: BTreeMap<String, Value>,
    /// The names of its command sensors, which take the place of any built-in ones.
    pub sensors: BTreeSet<String>,
}

/// One reading of a sensor.
#[derive(Clone, Debug)]
pub struct Observation {
    /// There is none if the sensor failed.
    pub value: Option<Value>,
    /// How often the sensor is read.
    pub period: Duration,
}

impl Observation {
    /// It is 1 until the next reading is well overdue, and then falls to 0 in twice that time again.
    fn quality(&self, age: Duration) -> f64 {
        let fresh = LEAST_FRESH_TIME.max(2 * self.period);
        (1.0 - age.saturating_sub(fresh).div_duration_f64(2 * fresh)).max(0.0)
    }
}

/// A job, as the node that judges it knows it.
pub(crate) struct Candidate<'a> {
    pub(crate) owner: Peer,
    pub(crate) request: &'a Request,
    pub(crate) rules: &'a [Rule],
}

/// What other tasks take of the node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) slots: u32,
    pub(crate) guests: u32,
}

#[derive(Default)]
pub(crate) struct Conditions {
    pub(crate) book: Rulebook,
    pub(crate) site_rules: ParsedSiteRules,
    /// With their times.
    observed: BTreeMap<String, (Observation, Duration)>,
    watched: BTreeSet<String>,
}

impl Conditions {
    pub(crate) fn is_ruled(&self) -> bool {
        !self.book.rules.is_empty()
            || !self.site_rules.readable.is_empty()
            || !self.site_rules.unreadable.is_empty()
    }

    pub(crate) fn observe(
        &mut self,
        sensor: String,
        observation: Observation,
        now: troc_model::internal::Instant,
    ) {
        self.observed.insert(sensor, (observation, now.reading()));
    }

    fn own_rules(&self) -> impl Iterator<Item = (Author, &Rule)> + Clone {
        let node = self.book.rules.iter().map(|rule| (Author::Node, rule));
        node.chain(self.site_rules.readable.iter().map(|rule| (Author::Site, rule)))
    }

    /// The hard rules of the site that bind a job, and that this version cannot read.
    fn unreadable_rules_for(&self, job: &Candidate, cx: &Context) -> &[Scored] {
        if job.was_submitted_here(cx) { &[] } else { &self.site_rules.unreadable }
    }

    /// The readable rules that bind a job.
    fn rules_for<'a>(
        &'a self,
        job: &Candidate<'a>,
        cx: &Context,
    ) -> impl Iterator<Item = (Author, &'a Rule)> + Clone + use<'a> {
        let is_bound = !job.was_submitted_here(cx);
        self.own_rules().filter(move |_| is_bound).chain(job.rules.iter().map(|rule| (Author::Job, rule)))
    }

    /// The sensor that some context comes from, if this node has one.
    fn sensor<'a>(&self, key: &'a str) -> Option<&'a str> {
        match key {
            _ if self.book.sensors.contains(key) => Some(key),
            "free_cores" => Some("load"),
            "guests" => None,
            _ => BUILT_IN_CONTEXT.iter().any(|(name, _)| *name == key).then_some(key),
        }
    }

    fn sensors<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> impl Iterator<Item = &'a str> {
        let names = rules.flat_map(|rule| &rule.names).filter(|name| name.may_be_context());
        names.filter_map(|name| self.sensor(&name.key))
    }

    /// Has those sensors read, and no others, that the node's rules and these jobs' need.
    pub(crate) fn watch<'a>(&mut self, of_jobs: impl Iterator<Item = &'a Rule>, cx: &mut Context) {
        let mut wanted: BTreeSet<String> = self.sensors(of_jobs).map(String::from).collect();
        wanted.extend(self.sensors(self.own_rules().map(|(_, rule)| rule)).map(String::from));
        if wanted != self.watched {
            let is_current =
                |(observation, time): &(Observation, Duration)| observation.quality(cx.now - *time) == 1.0;
            self.observed.retain(|sensor, entry| self.watched.contains(sensor) || is_current(entry));
            self.watched.clone_from(&wanted);
            cx.act(Action::WatchSensors(wanted));
        }
    }

    /// There is none until each sensor that it needs has been tried.
    pub(crate) fn assess(
        &self,
        job: &Candidate,
        usage: Usage,
        priority: f64,
        cx: &Context,
    ) -> Option<Assessment> {
        let rules = self.rules_for(job, cx);
        let is_ready =
            self.sensors(rules.clone().map(|(_, rule)| rule)).all(|name| self.observed.contains_key(name));
        let facts = |name: &Name| self.fact(name, Some(job), usage, cx);
        is_ready.then(|| {
            Assessment::new(rules, &facts, priority, &cx.settings)
                .barred_by(self.unreadable_rules_for(job, cx))
        })
    }

    /// Whether a hard rule forbids a task that has begun to go on.
    pub(crate) fn bars(&self, job: &Candidate, usage: Usage, cx: &Context) -> bool {
        if !self.unreadable_rules_for(job, cx).is_empty() {
            return true;
        }
        let facts = |name: &Name| self.fact(name, Some(job), usage, cx);
        self.rules_for(job, cx).any(|(author, rule)| {
            let only_admits = author == Author::Job && USED_UP.iter().any(|context| rule.reads(context));
            rule.weight.is_none() && !only_admits && !grade(rule, &facts).permits(rule)
        })
    }

    /// What the rules that are the same for every job say of a new one.
    pub(crate) fn assess_any(&self, usage: Usage, cx: &Context) -> Assessment {
        let rules = self.own_rules().filter(|(_, rule)| !reads_job(rule));
        Assessment::new(rules, &|name| self.fact(name, None, usage, cx), 0.0, &cx.settings)
            .barred_by(&self.site_rules.unreadable)
    }

    /// The rules that `assess_any` leaves out.
    pub(crate) fn per_job(&self) -> Vec<Unscored> {
        let unscored = |(author, rule): (Author, &Rule)| Unscored {
            author,
            rule: rule.to_string(),
            weight: rule.weight,
        };
        self.own_rules().filter(|(_, rule)| reads_job(rule)).map(unscored).collect()
    }

    /// All context by name, each with its value and quality unless it is missing.
    pub(crate) fn list(&self, usage: Usage, cx: &Context) -> Vec<(String, Option<(Value, f64)>)> {
        let built_in = BUILT_IN_CONTEXT.map(|(name, _)| name);
        let added = self.book.sensors.iter().map(String::as_str).filter(|name| !built_in.contains(name));
        built_in
            .into_iter()
            .chain(added)
            .map(|name| (name.into(), self.context(name, usage, cx.now)))
            .collect()
    }

    fn context(&self, key: &str, usage: Usage, now: Duration) -> Option<(Value, f64)> {
        let Some(sensor) = self.sensor(key) else {
            return (key == "guests").then(|| (Value::number(usage.guests), 1.0));
        };
        let (observation, time) = self.observed.get(sensor)?;
        let (mut value, quality) = (observation.value.clone()?, observation.quality(now - *time));
        if sensor != key {
            let cores = self.book.properties.get("cores")?.amount()?;
            value = Value::number((cores - value.amount()? - f64::from(usage.slots)).max(0.0));
        }
        (quality > 0.0).then_some((value, quality))
    }

    fn fact(&self, Name { realm, key }: &Name, job: Option<&Candidate>, usage: Usage, cx: &Context) -> Fact {
        let property = match realm {
            Realm::Job => job.and_then(|job| job.property(key, cx)),
            Realm::Either if self.book.sensors.contains(key) => None,
            Realm::Node | Realm::Either => self.book.properties.get(key).cloned(),
            Realm::Context => None,
        };
        match (property, realm) {
            (Some(value), _) => Fact::Known(value, 1.0),
            (None, Realm::Node | Realm::Job) => Fact::Unset,
            (None, _) => self
                .context(key, usage, cx.now)
                .map_or(Fact::Missing, |(value, quality)| Fact::Known(value, quality)),
        }
    }
}

impl Candidate<'_> {
    /// The rules of a node and of its site spare the jobs that were submitted on that node.
    fn was_submitted_here(&self, cx: &Context) -> bool {
        self.owner.node == cx.own.node && self.request.is_from_here
    }

    fn property(&self, key: &str, cx: &Context) -> Option<Value> {
        let Request { name, needs, time, network, checkpoints, labels, .. } = self.request;
        match key {
            "name" => name.clone().map(Value::Text),
            "site_id" => Some(Value::Text(self.owner.site.to_string())),
            "guest" => Some(Value::Flag(self.owner.site != cx.own.site)),
            "cpus" => Some(Value::number(needs.cpus)),
            "memory" => (needs.memory > 0).then(|| Value::bytes(needs.memory)),
            "disk" => (needs.disk > 0).then(|| Value::bytes(needs.disk)),
            "time" => time.map(Value::time),
            "network" => Some(Value::Flag(*network)),
            "checkpoints" => Some(Value::Flag(*checkpoints)),
            _ => labels.get(key)?.parse().ok(),
        }
    }
}
