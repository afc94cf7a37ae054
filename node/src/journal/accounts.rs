//! The ledger in the journal.

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{NodeId, SiteId};
use troc_scheduler::{Account, Favours};

use super::{execute, number, parsed, rows};

fn account(row: &Row) -> Result<Account> {
    let favours = Favours {
        received: number(row, "received")?,
        repaid: number(row, "repaid")?,
        supplied: number(row, "supplied")?,
    };
    Ok(Account { node: parsed(row, "node")?, site: parsed(row, "site")?, favours })
}

fn stored(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// `book` is the site whose ledger it is.
pub(crate) fn load(db: &Connection, book: SiteId) -> Result<Vec<Account>> {
    rows(db, "SELECT * FROM accounts WHERE book = ?", [book.to_string()], account)
}

pub(crate) fn raise(db: &Connection, book: SiteId, accounts: &[Account]) -> Result<()> {
    let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE \
               SET received = max(received, ?4), repaid = max(repaid, ?5), supplied = max(supplied, ?6)";
    for Account { node, site, favours } in accounts {
        let [received, repaid, supplied] = [favours.received, favours.repaid, favours.supplied].map(stored);
        execute(
            db,
            sql,
            params![book.to_string(), node.to_string(), site.to_string(), received, repaid, supplied],
        )?;
    }
    Ok(())
}

/// Adds to what a node has received from some sites, and gives its accounts with them.
pub(crate) fn credit(
    db: &Connection,
    book: SiteId,
    node: NodeId,
    favours: &[(SiteId, u64)],
) -> Result<Vec<Account>> {
    let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3, ?4, 0, 0) \
               ON CONFLICT DO UPDATE SET received = received + ?4 RETURNING *";
    let mut accounts = Vec::new();
    for &(site, worth) in favours {
        let row = params![book.to_string(), node.to_string(), site.to_string(), stored(worth)];
        accounts.append(&mut rows(db, sql, row, account)?);
    }
    Ok(accounts)
}

pub(crate) fn name_site(db: &Connection, site: SiteId, name: &str) -> Result<()> {
    let sql = "INSERT INTO site_names VALUES (?1, ?2) ON CONFLICT DO UPDATE SET name = ?2 WHERE name != ?2";
    execute(db, sql, [&site.to_string(), name]).map(drop)
}

pub(crate) fn site_names<C: FromIterator<(SiteId, String)>>(db: &Connection) -> Result<C> {
    rows(db, "SELECT * FROM site_names", [], |row| Ok((parsed(row, "site")?, row.get("name")?)))
}
