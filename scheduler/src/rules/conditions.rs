//! The conditions on a node: the rules that hold there, and the properties and context that they read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::internal::{Instant, Request};
use troc_model::rules::{BUILT_IN_CONTEXT, Name, Realm, Rule, Value};

use super::disclosure;
use super::score::{Fact, evaluate};
use super::{Assessment, Author, ParsedSiteRules, Scored, Unscored};
use crate::context::Context;
use crate::internal::{Action, Peer};

/// An observation has full quality for two of its sensor's periods, but at least for this long.
const MIN_FRESH_TIME: Duration = Duration::from_secs(2);
/// The context that a task uses up by running. A job's own rules on it only say where a task may start.
const USED_UP_BY_TASKS: [&str; 2] = ["free_memory", "free_disk"];

/// What a node's administrator has said of the node.
#[derive(Clone, Debug, Default)]
pub struct Rulebook {
    /// The node's own rules.
    pub rules: Vec<Rule>,
    /// The node's properties, including the built-in ones.
    pub properties: BTreeMap<String, Value>,
    /// The names of the node's command sensors. One that has the name of a built-in sensor replaces it.
    pub sensors: BTreeSet<String>,
}

/// One reading of a sensor.
#[derive(Clone, Debug)]
pub struct Observation {
    /// What the sensor read, unless it failed.
    pub value: Option<Value>,
    /// How often the sensor is read.
    pub period: Duration,
}

impl Observation {
    /// The quality is 1 until the next reading is well overdue, and then falls to 0 in twice that time.
    pub(super) fn quality(&self, age: Duration) -> f64 {
        let fresh_time = MIN_FRESH_TIME.max(2 * self.period);
        (1.0 - age.saturating_sub(fresh_time).div_duration_f64(2 * fresh_time)).max(0.0)
    }
}

/// A sensor's latest observation.
struct Latest {
    observation: Observation,
    observed_at: Instant,
}

impl Latest {
    fn quality(&self, now: Instant) -> f64 {
        self.observation.quality(now - self.observed_at)
    }
}

/// A job that would run on this node, as far as the node knows it.
pub(crate) struct Candidate<'a> {
    pub(crate) owner: Peer,
    pub(crate) request: &'a Request,
    /// The job's own rules.
    pub(crate) rules: &'a [Rule],
}

/// What the tasks take of the node, apart from the task that is being judged.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) slots: u32,
    /// How many of the tasks are of other sites.
    pub(crate) guests: u32,
}

#[derive(Default)]
pub(crate) struct Conditions {
    pub(crate) book: Rulebook,
    pub(crate) site_rules: ParsedSiteRules,
    /// The latest observation of each sensor, by the sensor's name.
    observed: BTreeMap<String, Latest>,
    /// The sensors that the node has been asked to read.
    watched: BTreeSet<String>,
}

impl Conditions {
    /// Whether the node or its site has any rule that bears on tasks.
    pub(crate) fn has_rules(&self) -> bool {
        !self.book.rules.is_empty()
            || !self.site_rules.readable.is_empty()
            || !self.site_rules.unreadable.is_empty()
    }

    pub(crate) fn observe(&mut self, sensor: String, observation: Observation, now: Instant) {
        self.observed.insert(sensor, Latest { observation, observed_at: now });
    }

    /// Asks the node to read just those sensors that are needed by its own rules, its
    /// site's, or `rules_of_jobs`.
    pub(crate) fn watch<'a>(&mut self, rules_of_jobs: impl Iterator<Item = &'a Rule>, cx: &mut Context) {
        let mut wanted: BTreeSet<String> = self.sensors_read_by(rules_of_jobs).map(String::from).collect();
        wanted
            .extend(self.sensors_read_by(self.node_and_site_rules().map(|(_, rule)| rule)).map(String::from));
        if wanted != self.watched {
            // A sensor that has an observation counts as tried. So a stale observation of a sensor that was
            // not being read is dropped, and assessments wait for a new one.
            self.observed
                .retain(|sensor, latest| self.watched.contains(sensor) || latest.quality(cx.now()) == 1.0);
            self.watched.clone_from(&wanted);
            cx.act(Action::WatchSensors(wanted));
        }
    }

    /// What the rules say of one more task of a job. There is no assessment until each sensor that the
    /// rules need has been tried.
    pub(crate) fn assess(
        &self,
        job: &Candidate,
        usage: Usage,
        priority: f64,
        cx: &Context,
    ) -> Option<Assessment> {
        let rules = self.readable_rules_for(job, cx);
        if !self
            .sensors_read_by(rules.clone().map(|(_, rule)| rule))
            .all(|name| self.observed.contains_key(name))
        {
            return None;
        }
        let facts = |name: &Name| self.fact(name, Some(job), usage, cx);
        Some(
            Assessment::new(rules, &facts, priority, &cx.settings)
                .barred_by(self.unreadable_rules_for(job, cx)),
        )
    }

    /// Whether a hard rule forbids a task that has begun to go on.
    pub(crate) fn bars(&self, job: &Candidate, usage: Usage, cx: &Context) -> bool {
        if !self.unreadable_rules_for(job, cx).is_empty() {
            return true;
        }
        let facts = |name: &Name| self.fact(name, Some(job), usage, cx);
        self.readable_rules_for(job, cx).any(|(author, rule)| {
            let is_hard = rule.weight.is_none();
            let is_only_for_start =
                author == Author::Job && USED_UP_BY_TASKS.iter().any(|key| rule.reads(key));
            is_hard && !is_only_for_start && !evaluate(rule, &facts).permits(rule)
        })
    }

    /// What the rules of the node and its site say of any new job. Rules that depend on the job are left out.
    pub(crate) fn assess_any(&self, usage: Usage, cx: &Context) -> Assessment {
        let rules = self.node_and_site_rules().filter(|(_, rule)| !depends_on_job(rule));
        let facts = |name: &Name| self.fact(name, None, usage, cx);
        Assessment::new(rules, &facts, 0.0, &cx.settings).barred_by(&self.site_rules.unreadable)
    }

    /// The rules that [`Self::assess_any`] leaves out.
    pub(crate) fn rules_per_job(&self) -> Vec<Unscored> {
        let rules = self.node_and_site_rules().filter(|(_, rule)| depends_on_job(rule));
        rules.map(|(author, rule)| Unscored { author, rule: rule.to_string(), weight: rule.weight }).collect()
    }

    /// Replaces the rules of the node and its site in an assessment by what a stranger may see of them.
    pub(crate) fn conceal(&self, assessment: &mut Assessment) {
        for scored in assessment.rules.iter_mut().filter(|scored| scored.author != Author::Job) {
            let rule =
                self.node_and_site_rules().map(|(_, rule)| rule).find(|rule| rule.to_string() == scored.rule);
            scored.rule = disclosure::for_stranger(rule);
            scored.missing = Vec::new();
        }
    }

    /// All context by name, each with its value and quality unless it is missing.
    pub(crate) fn list_context(&self, usage: Usage, cx: &Context) -> Vec<(String, Option<(Value, f64)>)> {
        let built_in = BUILT_IN_CONTEXT.map(|(name, _)| name);
        let added = self.book.sensors.iter().map(String::as_str).filter(|name| !built_in.contains(name));
        let names = built_in.into_iter().chain(added);
        names.map(|name| (name.into(), self.read_context(name, usage, cx.now()))).collect()
    }

    fn node_and_site_rules(&self) -> impl Iterator<Item = (Author, &Rule)> + Clone {
        let of_node = self.book.rules.iter().map(|rule| (Author::Node, rule));
        of_node.chain(self.site_rules.readable.iter().map(|rule| (Author::Site, rule)))
    }

    /// The rules that bind a job here and that this version can read, including the job's own.
    fn readable_rules_for<'a>(
        &'a self,
        job: &Candidate<'a>,
        cx: &Context,
    ) -> impl Iterator<Item = (Author, &'a Rule)> + Clone + use<'a> {
        let is_bound = !job.was_submitted_here(cx);
        let of_job = job.rules.iter().map(|rule| (Author::Job, rule));
        self.node_and_site_rules().filter(move |_| is_bound).chain(of_job)
    }

    /// The hard rules of the site that bind a job here, and that this version cannot read.
    fn unreadable_rules_for(&self, job: &Candidate, cx: &Context) -> &[Scored] {
        if job.was_submitted_here(cx) { &[] } else { &self.site_rules.unreadable }
    }

    /// The sensor that the context of this name comes from, if this node has one.
    fn sensor_of<'a>(&self, key: &'a str) -> Option<&'a str> {
        match key {
            _ if self.book.sensors.contains(key) => Some(key),
            "free_cores" => Some("load"),
            "guests" => None,
            _ => BUILT_IN_CONTEXT.iter().any(|(name, _)| *name == key).then_some(key),
        }
    }

    fn sensors_read_by<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> impl Iterator<Item = &'a str> {
        let names = rules.flat_map(|rule| &rule.names).filter(|name| name.may_be_context());
        names.filter_map(|name| self.sensor_of(&name.key))
    }

    /// The value and the quality of the context of this name, unless it is missing.
    fn read_context(&self, key: &str, usage: Usage, now: Instant) -> Option<(Value, f64)> {
        let Some(sensor) = self.sensor_of(key) else {
            return (key == "guests").then(|| (Value::number(usage.guests), 1.0));
        };
        let latest = self.observed.get(sensor)?;
        let mut value = latest.observation.value.clone()?;
        if key == "free_cores" && sensor == "load" {
            let cores = self.book.properties.get("cores")?.amount()?;
            value = Value::number((cores - value.amount()? - f64::from(usage.slots)).max(0.0));
        }
        let quality = latest.quality(now);
        (quality > 0.0).then_some((value, quality))
    }

    /// What a name in a rule stands for. A name with no realm is a command sensor if there is one, else a
    /// property of the node if that is set, and else built-in context.
    fn fact(&self, Name { realm, key }: &Name, job: Option<&Candidate>, usage: Usage, cx: &Context) -> Fact {
        let property = match realm {
            Realm::Job => job.and_then(|job| job.property(key, cx)),
            Realm::Either if self.book.sensors.contains(key) => None,
            Realm::Node | Realm::Either => self.book.properties.get(key).cloned(),
            Realm::Context => None,
        };
        match (property, realm) {
            (Some(value), _) => Fact::certain(value),
            (None, Realm::Node | Realm::Job) => Fact::Unset,
            (None, Realm::Context | Realm::Either) => match self.read_context(key, usage, cx.now()) {
                Some((value, quality)) => Fact::Known { value, quality },
                None => Fact::Missing,
            },
        }
    }
}

fn depends_on_job(rule: &Rule) -> bool {
    rule.names.iter().any(|name| name.realm == Realm::Job)
}

impl Candidate<'_> {
    /// The rules of a node and of its site spare the jobs that were submitted on that node.
    fn was_submitted_here(&self, cx: &Context) -> bool {
        self.owner.node == cx.own.node && self.request.is_from_here
    }

    /// The value of `job.KEY` in a rule, if that is set.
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
