//! Topologies as people give them: by a built-in name, or as a TOML file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use troc_model::units::Span;

use super::{Link, Machine, Topology};
use crate::lab::rate::WrittenRate;

const BUILT_IN: [(&str, &str); 5] = [
    ("even", include_str!("../../topologies/even.toml")),
    ("uneven", include_str!("../../topologies/uneven.toml")),
    ("homes", include_str!("../../topologies/homes.toml")),
    ("far", include_str!("../../topologies/far.toml")),
    ("sites", include_str!("../../topologies/sites.toml")),
];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NODES: usize = 10_000;
const MAX_SITES: usize = 250;
/// Nodes give up on a dial after 5 s, which takes several round trips over up to four links.
const MAX_DELAY: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    nodes: Vec<Table>,
    #[serde(default)]
    sites: BTreeMap<String, Table>,
}

/// A table of nodes, or a site's table, which has neither `count` nor `site`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    count: Option<usize>,
    site: Option<String>,
    rate: Option<WrittenRate>,
    up: Option<WrittenRate>,
    down: Option<WrittenRate>,
    #[serde(default)]
    delay: Span,
}

impl Table {
    fn link(&self) -> Result<Link> {
        ensure!(self.delay.0 <= MAX_DELAY, "`delay` must be at most {MAX_DELAY:?}, like \"20ms\"");
        let [up, down] = [self.up, self.down].map(|own| own.or(self.rate).map(|rate| rate.0));
        Ok(Link { up, down, delay: self.delay.0 })
    }

    fn site_link(&self) -> Result<Link> {
        ensure!(self.count.is_none() && self.site.is_none(), "`count` and `site` belong in a table of nodes");
        self.link()
    }

    fn machine(&self, site_names: &[&String]) -> Result<Machine> {
        let index_of = |name: &String| {
            let index = site_names.iter().position(|&known| known == name);
            index.with_context(|| format!("there is no site `{name}`; describe its link under [sites]"))
        };
        ensure!(self.count != Some(0), "`count` must be at least 1");
        Ok(Machine { link: self.link()?, site: self.site.as_ref().map(index_of).transpose()? })
    }
}

impl Topology {
    pub(crate) fn parse(name: &str, text: &str) -> Result<Self> {
        let written: Written =
            toml::from_str(text).map_err(|error| anyhow!("{}", error.to_string().trim()))?;
        ensure!(written.sites.len() <= MAX_SITES, "a topology has at most {MAX_SITES} sites");
        let site_names: Vec<&String> = written.sites.keys().collect();
        let mut nodes = Vec::new();
        for (table, number) in written.nodes.iter().zip(1..) {
            let machine = table.machine(&site_names).with_context(|| format!("table {number} of `nodes`"))?;
            let count = table.count.unwrap_or(1);
            ensure!(count <= MAX_NODES - nodes.len(), "a topology has at most {MAX_NODES} nodes");
            nodes.extend(std::iter::repeat_n(machine, count));
        }
        ensure!(!nodes.is_empty(), "it has no node; add a [[nodes]] table");
        let mut sites = Vec::new();
        for (index, (name, table)) in written.sites.iter().enumerate() {
            sites.push(table.site_link().with_context(|| format!("site `{name}`"))?);
            let is_used = nodes.iter().any(|node| node.site == Some(index));
            ensure!(is_used, "site `{name}` has no node; give a table of nodes `site = \"{name}\"`");
        }
        Ok(Self { name: name.into(), nodes, sites })
    }

    /// The built-in topology of this name, or else the one in the file at this path.
    pub(crate) fn find(name: &str) -> Result<Self> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Self::parse(name, text);
        }
        let mut text = String::new();
        match File::open(name).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!(
                    "there is no such file; the built-in topologies are {}",
                    BUILT_IN.map(|(name, _)| name).join(", ")
                )
            }
            read => {
                ensure!((read.context("cannot read it")? as u64) < MAX_FILE_BYTES, "it is larger than 1 MiB")
            }
        }
        Self::parse(name, &text)
    }
}

impl FromStr for Topology {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::find(name).map_err(|error| format!("{error:#}"))
    }
}
