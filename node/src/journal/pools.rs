//! Each pool's book, with the settings that it takes to give its nodes back.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_scheduler::pool::Book;

use super::{execute, json, rows};
use crate::config::PoolConfig;

pub(crate) fn save(db: &Connection, name: &str, config: &PoolConfig, book: &Book) -> Result<()> {
    let (config, book) = (serde_json::to_string(config)?, serde_json::to_string(book)?);
    execute(db, "REPLACE INTO pools (name, config, book) VALUES (?, ?, ?)", params![name, config, book])
        .map(drop)
}

pub(crate) fn all(db: &Connection) -> Result<Vec<(String, PoolConfig, Book)>> {
    rows(db, "SELECT name, config, book FROM pools", [], |row| {
        Ok((row.get("name")?, json(row, "config")?, json(row, "book")?))
    })
}
