//! Applies one layer of an image: a tar archive in which special names remove what lower layers have.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use tar::EntryType;
use troc_cache::internal::{Item, ItemKind, Origin};
use troc_model::internal::bundle::MAX_BUNDLE_BYTES;
use troc_model::{Digest, Hasher, Stamp, Text};

use super::root::Root;

/// An entry `.wh.NAME` removes `NAME`.
const WHITEOUT: &[u8] = b".wh.";
/// An entry of this name removes all that its folder had.
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const NANOSECONDS: i64 = 1_000_000_000;

/// Whether some bytes start as gzip's or zstd's do.
pub(super) fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(&GZIP_MAGIC) || start.starts_with(&ZSTD_MAGIC)
}

/// Undoes gzip or zstd. The first bytes tell which, because `docker save` gives no media type for a layer.
pub(super) fn decompressed<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(ZSTD_MAGIC.len() as u64).read_to_end(&mut start)?;
    let (is_gzip, is_zstd) = (start.starts_with(&GZIP_MAGIC), start == ZSTD_MAGIC);
    let source: Box<dyn BufRead> =
        Box::new(BufReader::with_capacity(64 << 10, io::Cursor::new(start).chain(source)));
    Ok(match (is_gzip, is_zstd) {
        (true, _) => Box::new(MultiGzDecoder::new(source)),
        (_, true) => Box::new(zstd::Decoder::with_buffer(source)?),
        _ => source,
    })
}

struct Hashing<R> {
    source: R,
    hasher: Hasher,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

/// Applies a layer. `digest` is that of its uncompressed bytes.
pub(super) fn apply(layer: impl Read, digest: Digest, root: &mut Root) -> Result<()> {
    let source = decompressed(layer)?.take(2 * MAX_BUNDLE_BYTES);
    let mut archive = tar::Archive::new(Hashing { source, hasher: Hasher::default() });
    // A whiteout hides only what lower layers have, wherever it stands in its own layer.
    let mut of_this_layer = HashSet::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = Text::from(&*entry.path_bytes());
        let applied = apply_entry(&mut entry, path.as_path(), root, &mut of_this_layer);
        applied.with_context(|| format!("{:.200}", path.to_string()))?;
    }
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink())?;
    ensure!(rest.hasher.finish() == digest, "its bytes do not match its digest");
    Ok(())
}

fn apply_entry(
    entry: &mut tar::Entry<impl Read>,
    path: &Path,
    root: &mut Root,
    of_this_layer: &mut HashSet<PathBuf>,
) -> Result<()> {
    let entry_type = entry.header().entry_type();
    if entry_type == EntryType::XGlobalHeader {
        return Ok(());
    }
    let place = root.resolve(path)?;
    let name = Text::from(place.file_name().unwrap_or_default().to_owned());
    if let (Some(hidden), Some(folder)) = (name.strip_prefix(WHITEOUT), place.parent()) {
        if *name == *OPAQUE_WHITEOUT {
            root.remove_under(folder, |path| path == folder || of_this_layer.contains(path));
        } else {
            ensure!(!matches!(hidden, b"" | b"." | b".."), "it is a whiteout of no name");
            root.remove_under(&folder.join(Text::from(hidden).as_path()), |path| {
                of_this_layer.contains(path)
            });
        }
        return Ok(());
    }
    let stamp = stamp_of(entry)?;
    let target = entry.link_name_bytes().map(|target| Text::from(&*target)).unwrap_or_default();
    let item = match entry_type {
        EntryType::Directory => Item { stamp, kind: ItemKind::Folder },
        EntryType::Symlink => Item { stamp, kind: ItemKind::Link(target) },
        EntryType::Link => match root.get(&root.resolve(target.as_path())?) {
            Some(item) if !matches!(item.kind, ItemKind::Folder) => item.clone(),
            _ => bail!("it is a hard link to {:.200}, which is no file of the image", target.to_string()),
        },
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            ensure!(!has_sparse_map(entry)?, "it is a sparse file in a form that cannot be read");
            let size = entry.size();
            Item { stamp, kind: ItemKind::File(root.keep_bytes(entry, size)?) }
        }
        // No image gets to make a device.
        EntryType::Char | EntryType::Block | EntryType::Fifo => {
            Item { stamp, kind: ItemKind::File(Origin::Bytes(Vec::new())) }
        }
        other => bail!("it is of the unknown type {:?}", char::from(other.as_byte())),
    };
    root.insert(&place, item)?;
    for path in place.ancestors() {
        if !of_this_layer.insert(path.into()) {
            break;
        }
    }
    Ok(())
}

/// The value of one of an entry's extended headers.
fn extension(
    entry: &mut tar::Entry<impl Read>,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> io::Result<Option<String>> {
    let mut all = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(all
        .find(|found| is_wanted(found.key_bytes()))
        .map(|found| String::from_utf8_lossy(found.value_bytes()).into()))
}

fn has_sparse_map(entry: &mut tar::Entry<impl Read>) -> io::Result<bool> {
    Ok(extension(entry, |key| key.starts_with(b"GNU.sparse."))?.is_some())
}

fn stamp_of(entry: &mut tar::Entry<impl Read>) -> io::Result<Stamp> {
    let exact = extension(entry, |key| key == b"mtime")?.and_then(|text| {
        let (seconds, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let nanoseconds: i64 = format!("{fraction:0<9.9}").parse().ok()?;
        seconds.parse::<i64>().ok()?.checked_mul(NANOSECONDS)?.checked_add(nanoseconds)
    });
    let header = entry.header();
    let in_seconds = i64::try_from(header.mtime().unwrap_or(0)).unwrap_or(0).saturating_mul(NANOSECONDS);
    Ok(Stamp { mode: header.mode()? & 0o777, modified_ns: exact.unwrap_or(in_seconds) })
}
