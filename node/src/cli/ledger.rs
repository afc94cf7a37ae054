//! `troc ledger`.

use anyhow::Result;

use super::{Context, Succeeded};

pub(super) fn show(context: &Context) -> Result<Succeeded> {
    let lines = context.connect_or_restart()?.ledger()?;
    let header = ["SITE", "RECEIVED", "SUPPLIED", "OWED TO IT", "SITE ID"];
    context.list(&lines, "this site has not traded with another yet", header, |line| {
        let [received, supplied, owed] =
            [line.received, line.supplied, line.owed].map(|seconds| format!("{seconds:.1}s"));
        [line.site.clone(), received, supplied, owed, format!("{:.12}", line.site_id)]
    })?;
    Ok(true)
}
