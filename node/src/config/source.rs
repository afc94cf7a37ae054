//! Loads a node's settings from its file and its flags, and changes a setting in the file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use troc_model::units::Size;

use super::builder::ConfigBuilder;
use super::{Config, Override, StartOptions, edit_file};
use crate::failure::{cannot_reach, refused};
use crate::home::{self, Home};
use crate::toml_file;

const MAX_FILE_SIZE: Size = Size::mib(1);

/// Where a node's settings come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) file: PathBuf,
    options: StartOptions,
    /// The file in which the home records the options of its last start.
    record: PathBuf,
}

impl Source {
    /// Uses the options with which `troc node` last started a node on this home.
    pub(crate) fn of_last_start(home: &Home) -> Result<Self> {
        const REMEDY: &str = "start the node with new options, or with `troc node --detach --forget-options`";
        let record = home.start_options();
        let options = StartOptions::read(&record).map_err(|error| {
            cannot_reach(format!(
                "cannot read the last start's options in {}: {error}; {REMEDY}",
                record.display()
            ))
        })?;
        Self::new(home, options.config, options.overrides).map_err(|error| {
            refused(format!("{error}; the last start had it as --config, so restore it, or {REMEDY}"))
        })
    }

    /// Uses the chosen file, which must exist. Without one it uses the home's own file, which need not exist.
    pub(crate) fn new(home: &Home, chosen: Option<PathBuf>, overrides: Vec<Override>) -> Result<Self> {
        let resolve = |file: PathBuf| {
            file.canonicalize().map_err(|error| refused(format!("cannot read {}: {error}", file.display())))
        };
        let config = chosen.map(resolve).transpose()?;
        let file = config.clone().unwrap_or_else(|| home.config());
        Ok(Self { file, options: StartOptions { config, overrides }, record: home.start_options() })
    }

    pub(crate) fn options(&self) -> &StartOptions {
        &self.options
    }

    /// The options of the last start that this source does not have. A damaged record has none.
    pub(crate) fn dropped_options(&self) -> StartOptions {
        StartOptions::read(&self.record).unwrap_or_default().dropped_by(&self.options)
    }

    /// Makes these the options of the last start. The caller must have the home's lock.
    pub(crate) fn record_options(&self) -> Result<()> {
        self.options.write(&self.record)
    }

    pub(crate) fn load(&self) -> Result<Config> {
        self.build(&self.read()?)
    }

    /// Writes one setting into the file, drops any override of that key, also for later starts, and returns
    /// the new settings. If the new settings would not work, nothing changes.
    pub(crate) fn set(&mut self, change: &Override) -> Result<Config> {
        let old_text = self.read()?;
        let mut document = toml_file::parse(&self.file, &old_text)?.into_mut();
        edit_file::write_setting(&mut document, change, &self.file)?;
        let new_text = document.to_string();
        let mut changed = self.clone();
        changed.options.drop_key(&change.key);
        let config = changed.build(&new_text)?;
        home::replace(&self.file, new_text.as_bytes())
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        if changed.options != self.options {
            changed.record_options()?;
        }
        *self = changed;
        Ok(config)
    }

    /// A file that does not exist reads as empty.
    fn read(&self) -> Result<String> {
        Ok(toml_file::read(&self.file, MAX_FILE_SIZE)?.unwrap_or_default())
    }

    /// Lays the file's text, and then the overrides, over the defaults.
    fn build(&self, text: &str) -> Result<Config> {
        let mut builder = ConfigBuilder::new()?;
        builder.apply_file(&self.file, text)?;
        builder.apply_overrides(&self.options.overrides)?;
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source_of(file: PathBuf) -> Source {
        Source { record: file.with_extension("json"), file, options: StartOptions::default() }
    }

    fn load(text: &str) -> Result<Config, String> {
        source_of("c.toml".into()).build(text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_as_people_type_it_means_the_same_as_a_clean_one() {
        let clean = load("[transfer]\nprefer = \"bittorrent\"\nrelay = false\n[node]\nslots = 3").unwrap();
        assert_ne!(clean, Config::default());
        let typed =
            "\u{feff}[Transfer]\r\nPrefer = 'BitTorrent'\r\nrelay = \"False\"\r\n\r\n[node]\r\nslots = \"3\"";
        assert_eq!(load(typed).unwrap(), clean);
    }

    #[test]
    fn an_error_names_the_key_and_the_line() {
        for (text, expected) in [
            (
                "\n[cache]\nmax_byte = 1",
                "line 3: unknown key `cache.max_byte`; did you mean `cache.max_bytes`?",
            ),
            (
                "[tranfser]\nrelay = true",
                "line 2: unknown key `tranfser.relay`; did you mean `transfer.relay`?",
            ),
            ("[cache]\nsize = 1", "line 2: unknown key `cache.size`; [cache] has max_bytes, max_files"),
            ("[node]\nname = \u{201c}a\u{201d}", "curly quotes"),
            ("slots = 2", "line 1: unknown key `slots`; did you mean `node.slots`?"),
            ("[cache]\nmax_bytes = 'big'", "line 2: bad value for `cache.max_bytes`: `big` is not a size"),
            (
                "[transfer]\n\nsmall = '1GiB'",
                "line 3: bad value for `transfer.small`: it is above transfer.large",
            ),
            ("[node]\nslots = -1", "line 2: bad value for `node.slots`"),
            ("[node\n", "line 1"),
        ] {
            let error = load(text).unwrap_err();
            assert!(error.starts_with("c.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn rules_as_people_type_them_mean_the_same_as_clean_ones() {
        let clean = "[properties.gpu]\ncount = 2\n[sensors.seen]\ncommand = ['sh', '-c', 'who']\n\
            [[rules]]\nrequire = ['context.seen > 1']\nweight = 2.0\nhard = false";
        let typed = "Rules = [{ Require = 'context.seen > 1', Weight = '2', hard = 'False' }]\n\
            Properties.GPU.count = '2'\nSensors.Seen = { Command = 'who', every = '5s' }";
        let config = load(clean).unwrap();
        assert_eq!((config.rules.len(), &*config.properties["gpu.count"]), (1, "2"));
        assert_eq!(load(typed).unwrap(), config);
        assert_eq!(load(&toml::to_string(&config).unwrap()).unwrap(), config);
        for (profile, rules) in [("desktop", 2), ("laptop", 4), ("server", 2)] {
            assert_eq!(load(&format!("node.profile = '{profile}'")).unwrap().node_rules().len(), rules);
        }
    }

    #[test]
    fn a_wrong_rule_or_sensor_is_refused_with_its_place() {
        for (text, expected) in [
            (
                "[[rules]]\nrequire = [\n'load < 1',\n'load << 2']",
                "line 4: bad rule: column 7 of `load << 2`",
            ),
            ("[[rules]]\nrestrict = ['context.batery < 4']", "line 2: bad rule: column 1 of"),
            ("[[rules]]\nrestrict = ['batery < 4']", "did you mean context.battery?"),
            ("[[rules]]\nrequire = ['context.presence > 4']", "add [sensors.presence]"),
            ("\n[[site_rules]]\nhard = true", "line 2: bad rule: it needs `require` or `restrict`"),
            ("[[rules]]\nrequire = ['load < 1']\nweight = 0", "line 1: bad rule: a weight is above 0"),
            ("[[rules]]\nrequire = ['load < 1']\nhardd = true", "line 3: bad `hardd` in a rule"),
            ("rules = ['load < 1']", "line 1: bad rules: each is a table"),
            ("\n[sensors.seen]\nevery = '1s'", "line 2: bad sensor `seen`: it needs a command"),
            ("[sensors.seen]\ncommand = 'who'\nevery = 5", "line 3: bad value for `sensors.seen.every`"),
            ("[properties]\ncores = 99", "line 2: bad value for `properties.cores`: every node has"),
        ] {
            let error = load(text).unwrap_err();
            assert!(error.starts_with("c.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn setting_a_key_keeps_comments_and_a_wrong_value_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut source = source_of(folder.path().join("c.toml"));
        std::fs::write(&source.file, "# ours\n[transfer]\nprefer = \"oops\" # why\n").unwrap();
        source.set(&"transfer.prefer=FTP".parse().unwrap()).unwrap();
        source.set(&"transfer.small=1TiB".parse().unwrap()).unwrap_err();
        assert_eq!(source.read().unwrap(), "# ours\n[transfer]\nprefer = \"ftp\" # why\n");
    }
}
