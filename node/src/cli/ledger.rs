//! `troc ledger`.

use anyhow::Result;

use super::{Context, Succeeded};
use crate::api::LedgerLine;

pub(super) fn show(context: &Context) -> Result<Succeeded> {
    let lines: Vec<LedgerLine> = context.node()?.get("/ledger")?;
    let header = ["SITE", "RECEIVED", "SUPPLIED", "OWED TO IT", "SITE ID"];
    context.list(&lines, "this site has not traded with another yet", header, |line| {
        let [received, supplied, owed] =
            [line.received, line.supplied, line.owed].map(|time| format!("{time:.1}s"));
        [line.site.clone(), received, supplied, owed, format!("{:.12}", line.site_id)]
    })?;
    Ok(true)
}
