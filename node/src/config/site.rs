//! The settings of a whole site, which the administrator of any of its nodes can change.
//!
//! Each node checks these settings itself, whoever has written them. So no node can make another run a command, widen
//! its sandbox or give up encryption.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_client::internal::api::SettingSource;
use troc_discovery::internal::records::ENCRYPTION_SETTING;

use super::Override;
use super::builder::ConfigBuilder;
use crate::failure::refuse;

const SECTIONS: [&str; 4] = ["transfer", "cache", "scheduler", "quotas"];
const MAX_SETTING_BYTES: usize = 16 << 10;

/// The values as they were typed, by their keys.
pub(crate) type SiteSettings = BTreeMap<String, String>;

fn check_key(key: &str) -> Result<()> {
    if !key.split_once('.').is_some_and(|(section, _)| SECTIONS.contains(&section)) {
        refuse!(
            "`{key}` cannot be set for a whole site, as only the keys in transfer, cache, scheduler and quotas can; set it \
             on each machine"
        );
    }
    Ok(())
}

/// Lays the site's settings over the defaults.
pub(super) fn builder_with<'a>(
    settings: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Result<ConfigBuilder> {
    let mut builder = ConfigBuilder::new()?;
    builder.source = SettingSource::Site;
    for (key, value) in settings {
        check_key(key)?;
        builder.apply_overrides(&[Override { key: key.clone(), value: value.clone() }])?;
    }
    Ok(builder)
}

/// Checks a change to the site's settings. Without a value, the setting is withdrawn.
pub(crate) fn check_site_setting(current: &SiteSettings, key: &str, value: Option<&str>) -> Result<()> {
    if key.len() + value.map_or(0, str::len) > MAX_SETTING_BYTES {
        refuse!("a setting for a whole site may be 16 KiB long");
    }
    // A table would overlap the keys in it, and the later of the two would not win.
    if value.is_some_and(|value| Override { key: key.into(), value: value.into() }.to_item().is_table_like())
    {
        refuse!("a site takes one value for each key; set `{key}.NAME` for each name in this table");
    }
    let mut changed = current.clone();
    match value {
        Some(value) => _ = changed.insert(key.into(), value.into()),
        None if changed.remove(key).is_none() => {
            refuse!("the site does not set `{key}`; `troc config show` says what it sets")
        }
        None => {}
    }
    // A newer version may have set keys that this one does not know.
    changed.retain(|other, value| other == key || builder_with([(other, &*value)]).is_ok());
    let (config, _) = builder_with(&changed)?.finish()?;
    if key == ENCRYPTION_SETTING && !config.transfer.require_encryption {
        refuse!(
            "encryption cannot be turned off from afar; run `troc config set {key} false` on each machine"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: Option<&str>) -> String {
        let current = [
            (ENCRYPTION_SETTING.into(), "true".into()),
            ("transfer.from_a_later_version".into(), "1".into()),
        ];
        check_site_setting(&current.into(), key, value)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn only_policies_can_be_set_from_afar() {
        for (key, value) in
            [("transfer.prefer", "FTP"), ("cache.max_bytes", "1GiB"), ("quotas.users.j.doe.slots", "4")]
        {
            assert_eq!(refusal(key, Some(value)), "");
        }
        for key in [
            "sandbox.mode",
            "sandbox.expose",
            "sensors.x.command",
            "pools.p.start",
            "node.keep_jobs",
            "transfer",
        ] {
            assert!(refusal(key, Some("none")).contains("cannot be set for a whole site"), "{key}");
        }
        for value in [Some("false"), None] {
            assert!(refusal(ENCRYPTION_SETTING, value).contains("cannot be turned off from afar"));
        }
        assert!(refusal("quotas.users.bob", Some("{ slots = 3 }")).contains("one value for each key"));
        assert!(refusal("transfer.small", Some("1GiB")).contains("above transfer.large"));
    }
}
