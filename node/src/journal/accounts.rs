//! The ledger's accounts, and the names of the sites in them.
//!
//! A node may change its site, so each account is kept under `own_site`, the site whose ledger has it. The
//! column for that site is named `book`.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{NodeId, SiteId};
use troc_scheduler::{Account, Favours};

use super::{execute, number, parsed, rows, signed};

fn read_account(row: &Row) -> Result<Account> {
    let favours = Favours {
        received: number(row, "received")?,
        repaid: number(row, "repaid")?,
        supplied: number(row, "supplied")?,
    };
    Ok(Account { node: parsed(row, "node")?, site: parsed(row, "site")?, favours })
}

pub(crate) fn load(db: &Connection, own_site: SiteId) -> Result<Vec<Account>> {
    rows(db, "SELECT * FROM accounts WHERE book = ?", [own_site.to_string()], read_account)
}

/// Raises the recorded accounts to at least these amounts.
pub(crate) fn raise(db: &Connection, own_site: SiteId, accounts: &[Account]) -> Result<()> {
    let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE \
               SET received = max(received, ?4), repaid = max(repaid, ?5), supplied = max(supplied, ?6)";
    for Account { node, site, favours } in accounts {
        let row = params![
            own_site.to_string(),
            node.to_string(),
            site.to_string(),
            signed(favours.received),
            signed(favours.repaid),
            signed(favours.supplied),
        ];
        execute(db, sql, row)?;
    }
    Ok(())
}

/// Adds slot-milliseconds to what a node has received from some sites, and gives the changed accounts.
pub(crate) fn add_received(
    db: &Connection,
    own_site: SiteId,
    node: NodeId,
    favours: &[(SiteId, u64)],
) -> Result<Vec<Account>> {
    let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3, ?4, 0, 0) \
               ON CONFLICT DO UPDATE SET received = received + ?4 RETURNING *";
    let mut accounts = Vec::new();
    for &(site, slot_ms) in favours {
        let row = params![own_site.to_string(), node.to_string(), site.to_string(), signed(slot_ms)];
        accounts.append(&mut rows(db, sql, row, read_account)?);
    }
    Ok(accounts)
}

pub(crate) fn name_sites(db: &Connection, names: &[(SiteId, String)]) -> Result<()> {
    let sql = "INSERT INTO site_names VALUES (?1, ?2) ON CONFLICT DO UPDATE SET name = ?2 WHERE name != ?2";
    for (site, name) in names {
        execute(db, sql, params![site.to_string(), name])?;
    }
    Ok(())
}

pub(crate) fn site_names(db: &Connection) -> Result<BTreeMap<SiteId, String>> {
    rows(db, "SELECT * FROM site_names", [], |row| Ok((parsed(row, "site")?, row.get("name")?)))
}
