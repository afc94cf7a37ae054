//! Reads the `[quotas]` settings, whose keys name users and sites.

use anyhow::Result;
use toml_edit::Item;
use troc_scheduler::internal::{Quota, Quotas};

use super::location::{ByteRange, Origin, key_range};
use super::values::read_scalar;
use crate::failure::refused;

pub(super) const SECTION: &str = "quotas";
const KEY_FORMS: &str = "the keys are quotas.each_user.LIMIT, quotas.users.LOGIN.LIMIT, quotas.each_site.LIMIT and \
    quotas.sites.ID.LIMIT, where LIMIT is slots, gpus or stored";

/// Applies one setting, or every setting in a table. `range` is where the key is written.
pub(super) fn apply(
    quotas: &mut Quotas,
    key: &str,
    item: &Item,
    range: ByteRange,
    origin: Origin,
) -> Result<()> {
    let key = key.to_lowercase();
    if let Some(table) = item.as_table_like() {
        let apply_inner =
            |(name, item)| apply(quotas, &format!("{key}.{name}"), item, key_range(table, name), origin);
        return table.iter().try_for_each(apply_inner);
    }
    let location = origin.location(range.or(item.span()));
    let unknown_key = |problem: &str| refused(format!("{location}unknown key `{key}`; {problem}"));
    // A login name may have dots.
    let (holder, limit) = key.rsplit_once('.').unwrap_or_default();
    let quota: &mut Quota = match holder.splitn(3, '.').collect::<Vec<_>>()[..] {
        [_, "each_user"] => &mut quotas.each_user,
        [_, "each_site"] => &mut quotas.each_site,
        [_, "users", user] => quotas.users.entry(user.into()).or_default(),
        [_, "sites", site] => {
            let by_id = "any site can take any name, so give its whole id; `troc config set` also takes a live site's name";
            quotas.sites.entry(site.parse().map_err(|_| unknown_key(by_id))?).or_default()
        }
        _ => return Err(unknown_key(KEY_FORMS)),
    };
    let bad_value = |problem: String| refused(format!("{location}bad value for `{key}`: {problem}"));
    let text = read_scalar(item).map_err(bad_value)?;
    let count = || text.parse().map_err(|_| bad_value("it must be a whole number".into()));
    match limit {
        "slots" => quota.slots = Some(count()?),
        "gpus" => quota.gpus = Some(count()?),
        "stored" => quota.stored = Some(text.parse().map_err(bad_value)?),
        _ => return Err(unknown_key(KEY_FORMS)),
    }
    Ok(())
}
