//! `troc tree`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use troc_client::internal::api::{RoleKind, TreeRow};
use troc_client::internal::printable;

use super::print::{count, note, out};
use super::{Context, Succeeded};

pub(super) fn show(context: &Context) -> Result<Succeeded> {
    let rows = context.connect_or_restart()?.tree()?;
    context.report(&rows, || draw(&rows))?;
    let unstable: HashSet<_> = rows.iter().filter(|row| !row.stable).map(|row| row.node_id).collect();
    if !unstable.is_empty() && !context.json {
        note!("the tree is healing, with {} out of place", count(unstable.len() as u64, "node"));
    }
    Ok(true)
}

/// A role that is yet to be drawn.
struct Pending<'a> {
    row: &'a TreeRow,
    /// What is drawn before the role on its own line.
    prefix: String,
    /// What is drawn before the branches to the role's children.
    children_prefix: String,
}

fn draw(rows: &[TreeRow]) -> Result<()> {
    let mut children_of = HashMap::<&str, Vec<&TreeRow>>::new();
    for row in rows {
        if let Some(parent) = &row.parent {
            children_of.entry(parent).or_default().push(row);
        }
    }
    // A root is a master, or a role whose parent is lost. While the tree heals, roles may also form a cycle
    // with no root, so every row is tried after the roots.
    let ids: HashSet<&str> = rows.iter().map(|row| &*row.id).collect();
    let is_root = |row: &&TreeRow| row.parent.as_deref().is_none_or(|parent| !ids.contains(parent));
    let mut drawn = HashSet::new();
    for root in rows.iter().filter(is_root).chain(rows) {
        let mut stack = vec![Pending { row: root, prefix: String::new(), children_prefix: String::new() }];
        while let Some(Pending { row, prefix, children_prefix }) = stack.pop() {
            if !drawn.insert(&row.id) {
                continue;
            }
            out!("{prefix}{}", describe(row))?;
            // The children are pushed from last to first, so that the first is drawn next.
            for (from_end, &child) in children_of.get(&*row.id).into_iter().flatten().rev().enumerate() {
                let is_last = from_end == 0;
                let branch = if is_last { "└─ " } else { "├─ " };
                let below_branch = if is_last { "   " } else { "│  " };
                stack.push(Pending {
                    row: child,
                    prefix: format!("{children_prefix}{branch}"),
                    children_prefix: format!("{children_prefix}{below_branch}"),
                });
            }
        }
    }
    Ok(())
}

fn describe(row: &TreeRow) -> String {
    let role = match row.role {
        RoleKind::Master => "master on ",
        RoleKind::Agent => "agent on ",
        RoleKind::Worker => "",
    };
    let slots = count(row.slots.into(), "slot");
    let lent = if row.guests > 0 { format!(", {} lent", row.guests) } else { String::new() };
    format!("{role}{}: {} of {slots} free{lent}", printable(&row.node), row.free)
}
