//! `troc tree`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::print::{count, note, out, plain};
use super::{Context, Succeeded};
use crate::api::{RoleKind, TreeRow};

pub(super) fn show(context: &Context) -> Result<Succeeded> {
    let rows: Vec<TreeRow> = context.node()?.get("/tree")?;
    context.report(&rows, || draw(&rows))?;
    let unstable: HashSet<_> = rows.iter().filter(|row| !row.stable).map(|row| row.node_id).collect();
    if !unstable.is_empty() && !context.json {
        note!("the tree is healing, with {} out of place", count(unstable.len() as u64, "node"));
    }
    Ok(true)
}

fn draw(rows: &[TreeRow]) -> Result<()> {
    let mut children = HashMap::<&str, Vec<&TreeRow>>::new();
    for row in rows {
        children.entry(row.parent.as_deref().unwrap_or_default()).or_default().push(row);
    }
    // Masters come first, and then any agent whose parent is lost.
    let mut drawn = HashSet::new();
    let ids: HashSet<&str> = rows.iter().map(|row| &*row.id).collect();
    let is_top = |row: &&TreeRow| row.parent.as_deref().is_none_or(|parent| !ids.contains(parent));
    for top in rows.iter().filter(is_top).chain(rows) {
        let mut waiting = vec![(top, String::new(), String::new())];
        while let Some((row, branch, indent)) = waiting.pop().filter(|(row, ..)| drawn.insert(&row.id)) {
            let role = match row.role {
                RoleKind::Master => "master on ",
                RoleKind::Agent => "agent on ",
                RoleKind::Worker => "",
            };
            let guests = if row.guests > 0 { format!(", {} lent", row.guests) } else { String::new() };
            out!(
                "{branch}{role}{}: {} of {} free{guests}",
                plain(&row.node),
                row.free,
                count(row.slots.into(), "slot")
            )?;
            for (place, &child) in children.get(&*row.id).into_iter().flatten().rev().enumerate() {
                let (branch, below) = if place == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                waiting.push((child, format!("{indent}{branch}"), format!("{indent}{below}")));
            }
        }
    }
    Ok(())
}
