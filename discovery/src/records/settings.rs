//! The settings for a whole site. The key is `setting/KEY`, and the value is null once the setting is withdrawn.

use std::collections::BTreeMap;

use super::{RecordsFull, SiteRecords};

/// The key of the one setting that a site can turn on but never off. Any entry for it means `true`, whatever its value.
pub const ENCRYPTION_SETTING: &str = "transfer.require_encryption";
const PREFIX: &str = "setting/";

impl SiteRecords {
    /// Gives a setting a value, as it would be typed, or withdraws the setting.
    pub fn set(&mut self, key: &str, value: Option<&str>, date_ms: u64) -> Result<(), RecordsFull> {
        self.0.overwrite(format!("{PREFIX}{key}"), &value, date_ms)
    }

    /// The values of the settings, by their keys. A node must check that each is one that a site may set.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let values = self.0.values_under::<Option<String>>(PREFIX.into());
        let mut settings: BTreeMap<String, String> =
            values.filter_map(|(key, value)| Some((key.into(), value?))).collect();
        if self.0.contains(&format!("{PREFIX}{ENCRYPTION_SETTING}")) {
            settings.insert(ENCRYPTION_SETTING.into(), "true".into());
        }
        settings
    }
}
