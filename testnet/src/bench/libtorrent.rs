//! libtorrent: a seed at the origin, and a peer on every receiver.

use anyhow::Result;

use super::race::{FILE_NAME, Outcome, Race};
use crate::libtorrent::{Peer, python};

pub(super) fn run(race: &Race) -> Result<Outcome> {
    let (scratch, python) = (race.scratch()?, python()?);
    let torrent = scratch.path().join("payload.torrent");
    let mut seed = Peer::start(&python, race.origin)?;
    seed.order_to_seed(&torrent, &race.source.join(FILE_NAME))?;
    seed.wait_until_done(race.timeout)?;

    let folder = |index: usize| scratch.path().join(index.to_string());
    let mut fetchers = Vec::new();
    for (index, &host) in race.receivers.iter().enumerate() {
        let mut fetcher = Peer::start(&python, host)?;
        fetcher.order_to_add(&torrent, &folder(index))?;
        fetchers.push(fetcher);
    }
    fetchers.iter_mut().try_for_each(|fetcher| fetcher.wait_until_done(race.timeout))?;

    // Each dials those before it, so that every pair has one connection.
    let hosts = [&[race.origin], race.receivers].concat();
    let start = race.start()?;
    for (index, fetcher) in fetchers.iter_mut().enumerate() {
        fetcher.order_to_fetch(&torrent, &hosts[..=index])?;
    }
    let processes = fetchers.into_iter().map(|fetcher| fetcher.process).collect();
    race.time(&start, processes, |index| folder(index).join(FILE_NAME))
}
