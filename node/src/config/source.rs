//! Loads a node's settings from its site, its file and its flags, and changes a setting in the file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use troc_client::internal::api::{SettingSource, SettingSources};
use troc_discovery::internal::records_of;
use troc_model::units::Size;

use super::{Config, Override, SiteSettings, StartOptions, edit_file, site};
use crate::failure::{cannot_reach, refuse, refused};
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
    #[serde(skip)]
    site: SiteSettings,
    /// The file's text as it was last read. When the site's settings change, the new settings are built from this text,
    /// so that edits made by hand since then do not take effect by surprise.
    #[serde(skip)]
    text: String,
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
        Ok(Self {
            file,
            options: StartOptions { config, overrides },
            record: home.start_options(),
            site: SiteSettings::new(),
            text: String::new(),
        })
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

    /// The settings without those of the site.
    pub(crate) fn load(&self) -> Result<Config> {
        self.clone().reread()
    }

    /// Loads the settings with which a node would start on `home`. They include the site's settings as that home last
    /// saved them.
    pub(crate) fn load_for(&mut self, home: &Home) -> Result<Config> {
        // Damaged credentials are reported where they are needed.
        let credentials = home.saved_credentials().ok().flatten();
        self.site = credentials.map(|own| records_of(&own).settings()).unwrap_or_default();
        self.reread()
    }

    fn reread(&mut self) -> Result<Config> {
        self.text = self.read()?;
        Ok(self.build()?.0)
    }

    /// Replaces the site's settings. Gives the node's new settings, or `None` if the site's have not changed.
    pub(crate) fn follow_site(&mut self, site: SiteSettings) -> Result<Option<Config>> {
        if site == self.site {
            return Ok(None);
        }
        self.site = site;
        Ok(Some(self.build()?.0))
    }

    pub(crate) fn sources(&self) -> Result<SettingSources> {
        Ok(self.build()?.1)
    }

    /// Writes one setting into the file, or without a value removes it. This drops any override of that key, also for
    /// later starts, and returns the new settings. If the new settings would not work, nothing changes.
    pub(crate) fn set(&mut self, key: &str, value: Option<&str>) -> Result<Config> {
        let mut document = toml_file::parse(&self.file, &self.read()?)?.into_mut();
        let mut changed = self.clone();
        changed.options.drop_key(key);
        if let Some(value) = value {
            edit_file::write_setting(
                &mut document,
                &Override { key: key.into(), value: value.into() },
                &self.file,
            )?;
        } else if !edit_file::remove_setting(document.as_table_mut(), key) && changed.options == self.options
        {
            refuse!(
                "{} does not set `{key}`; `troc config show` says where each value comes from",
                self.file.display()
            );
        }
        changed.text = document.to_string();
        let (config, _) = changed.build()?;

        home::replace(&self.file, changed.text.as_bytes())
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

    /// Builds the settings. Any setting of the site that does not work on this node is left out, and is listed as
    /// ignored.
    fn build(&self) -> Result<(Config, SettingSources)> {
        let described = |(config, sources), ignored| {
            (config, SettingSources { sources, site: self.site.clone(), ignored })
        };
        if let Ok(built) = self.build_with(&self.site) {
            return Ok(described(built, BTreeMap::new()));
        }
        let mut used = SiteSettings::new();
        let mut built = self.build_with(&used)?;
        let mut ignored = BTreeMap::new();
        // A value may work only together with a later one, so each has two tries.
        for (key, value) in self.site.iter().chain(&self.site) {
            used.insert(key.clone(), value.clone());
            match self.build_with(&used) {
                Ok(with_key) => {
                    built = with_key;
                    ignored.remove(key);
                }
                Err(error) => {
                    used.remove(key);
                    ignored.insert(key.clone(), error.to_string());
                }
            }
        }
        Ok(described(built, ignored))
    }

    /// Lays settings of the site, then the file's text, and then the overrides, over the defaults.
    fn build_with(&self, site: &SiteSettings) -> Result<(Config, BTreeMap<String, SettingSource>)> {
        let mut builder = site::builder_with(site)?;
        builder.source = SettingSource::File;
        builder.apply_file(&self.file, &self.text)?;
        builder.source = SettingSource::Option;
        builder.apply_overrides(&self.options.overrides)?;
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source_of(file: PathBuf) -> Source {
        Source {
            record: file.with_extension("json"),
            file,
            options: StartOptions::default(),
            site: SiteSettings::new(),
            text: String::new(),
        }
    }

    fn load(text: &str) -> Result<Config, String> {
        let source = Source { text: text.into(), ..source_of("c.toml".into()) };
        source.build().map(|(config, _)| config).map_err(|error| error.to_string())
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
        source.set("transfer.prefer", Some("FTP")).unwrap();
        source.set("transfer.small", Some("1TiB")).unwrap_err();
        assert_eq!(source.read().unwrap(), "# ours\n[transfer]\nprefer = \"ftp\" # why\n");
    }

    #[test]
    fn a_machines_own_file_wins_and_a_site_value_that_cannot_work_is_left_out() {
        let mut source = Source { text: "[transfer]\nprefer = \"ftp\"".into(), ..source_of("c.toml".into()) };
        let site = [
            ("sandbox.mode", "none"),
            ("transfer.large", "1MiB"),
            ("transfer.prefer", "bittorrent"),
            ("transfer.small", "1KiB"),
            ("transfer.unknown", "1"),
        ];
        let config =
            source.follow_site(site.map(|(key, value)| (key.into(), value.into())).into()).unwrap().unwrap();
        assert_eq!(config, load("[transfer]\nprefer = \"ftp\"\nsmall = \"1KiB\"\nlarge = \"1MiB\"").unwrap());
        let SettingSources { sources, ignored, .. } = source.sources().unwrap();
        assert_eq!(
            [sources["transfer.prefer"], sources["transfer.large"]],
            [SettingSource::File, SettingSource::Site]
        );
        assert_eq!(Vec::from_iter(ignored.keys()), ["sandbox.mode", "transfer.unknown"]);
    }

    #[test]
    fn a_users_quota_is_found_however_its_key_is_written_and_can_be_removed() {
        let clean = load("[quotas.users.\"j.doe\"]\nslots = 4\nstored = \"1GiB\"").unwrap();
        assert_eq!(clean.quotas.of_user("J.Doe").slots, Some(4));
        let typed = "[Quotas]\nusers.J.Doe = { Slots = \"4\", stored = \"1 gib\" }";
        assert_eq!(load(typed).unwrap(), clean);
        assert_eq!(
            r#"Quotas.users."J.Doe".slots=4"#.parse::<Override>().unwrap().key,
            "quotas.users.j.doe.slots"
        );
        assert!(load("[quotas.sites.physics]\nslots = 1").unwrap_err().contains("give its whole id"));

        let folder = tempfile::tempdir().unwrap();
        let mut source = source_of(folder.path().join("c.toml"));
        std::fs::write(&source.file, typed).unwrap();
        assert_eq!(source.set("quotas.users.j.doe.slots", None).unwrap().quotas.of_user("j.doe").slots, None);
    }
}
