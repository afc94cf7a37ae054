//! Plain BitTorrent through librqbit, for exports and for released nodes.

mod announce;
mod engine;
#[cfg(test)]
mod golden;
#[cfg(test)]
mod hostile;
mod metainfo;
mod storage;

pub(crate) use engine::Engine;
pub(crate) use metainfo::Metainfo;

/// How long an exported address or torrent works.
pub(crate) const EXPORT_TIME: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

/// 128 bits that nobody can guess.
pub(crate) fn random_hex() -> String {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    data_encoding::HEXLOWER.encode(&bytes)
}
