//! Opening the journal and the cache together, so that a fault of the journal deletes nothing in the cache.

use anyhow::{Context, Result, bail};
use troc_cache::{Limits, Store};

use super::unclaimed;
use crate::blocking::blocking;
use crate::home::Home;
use crate::journal::{self, Continuity, Journal, damage, published};

pub(crate) async fn open(home: &Home, limits: Limits) -> Result<(Journal, Store)> {
    if let Some(loss) = loss_of_journal(home) {
        bail!("{loss}; {}", damage::REMEDY);
    }
    let has_run_before = troc_cache::internal::exists(&home.cache());
    if has_run_before && home.saved_credentials()?.is_none() {
        tracing::warn!(
            "{} is missing, so this node keeps its jobs but gets a new identity, in no grid; stop it and \
             restore that file, or join the grid again",
            home.root().join("state/credentials.json").display()
        );
    }
    let journal = Journal::open(&home.journal(), &home.cache().join("journal-mark"))?;
    if !has_run_before {
        // The folders of a new home must be as durable as what is stored in them.
        for folder in home.journal().ancestors().skip(1).take(3) {
            _ = std::fs::File::open(folder).and_then(|folder| folder.sync_all());
        }
    }

    let (mut owned, offered) =
        journal.call(|db| Ok((journal::owned_blobs(db)?, published::offered(db)?))).await?;
    let home = home.clone();
    // If the blobs have been moved away, a mark that was left behind says nothing.
    let continuity = if has_run_before { journal.continuity } else { Continuity::Whole };
    let store = blocking(move || {
        let unclaimed = unclaimed::find(&home, &owned, continuity)?;
        owned.extend(unclaimed);
        let store = Store::open(&home.cache(), limits, owned)?;
        // The journal says what is published. The cache's markers only repeat that, and may have been lost.
        for (blob, scope) in offered {
            if !store.levels(|levels| levels.scopes(blob).contains(&scope)) {
                store.share(blob, scope)?;
            }
        }
        Ok(store)
    });
    let store = store.await.context("cannot open the cache")?;
    journal.renew_mark().await?;
    journal.keep_spare_room();
    Ok((journal, store))
}

/// Describes the loss if a home's journal is missing or empty. A node makes its journal before its cache, so a
/// home that has a cache must have had a journal.
pub(crate) fn loss_of_journal(home: &Home) -> Option<String> {
    let path = home.journal();
    let state = match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "missing",
        // SQLite takes a file of up to one byte for a new database, and deletes its write-ahead log.
        Ok(metadata) if metadata.len() <= 1 => "empty",
        _ => return None,
    };
    troc_cache::internal::exists(&home.cache())
        .then(|| format!("the journal {}, which lists this node's jobs, is {state}", path.display()))
}
