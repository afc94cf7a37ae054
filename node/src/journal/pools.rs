//! Each pool's nodes and bills, with the settings that are needed to give the nodes back.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_scheduler::pool::Book;

use super::{execute, json, rows};
use crate::config::PoolConfig;

pub(crate) struct PoolRecord {
    pub(crate) name: String,
    pub(crate) config: PoolConfig,
    pub(crate) book: Book,
}

pub(crate) fn save(db: &Connection, pool: &PoolRecord) -> Result<()> {
    let config = serde_json::to_string(&pool.config)?;
    let book = serde_json::to_string(&pool.book)?;
    execute(
        db,
        "REPLACE INTO pools (name, config, book) VALUES (?, ?, ?)",
        params![pool.name, config, book],
    )?;
    Ok(())
}

pub(crate) fn all(db: &Connection) -> Result<Vec<PoolRecord>> {
    rows(db, "SELECT name, config, book FROM pools", [], |row| {
        Ok(PoolRecord { name: row.get("name")?, config: json(row, "config")?, book: json(row, "book")? })
    })
}
