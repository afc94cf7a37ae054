//! Writing out a bundle, which may come from anyone.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use troc_model::internal::bundle::{
    DATA_CHUNK, LISTING_CHUNK, Listing, MAX_BUNDLE_BYTES, MAX_CHUNK_BYTES, Member, MemberKind, disk_bytes_for,
};
use troc_model::{
    BlobRef, Content, EntryKind, Input, MAX_TREE_BYTES, MAX_TREE_ENTRIES, Stamp, Tree, TreeError, codec,
};
use zstd::bulk::Decompressor;

use crate::restore::apply;
use crate::{Restorer, Source};

/// Bytes that do not compress grow a little.
const MAX_COMPRESSED_BYTES: u64 = 2 * MAX_CHUNK_BYTES as u64;
/// The node must be able to look into each folder, to check and delete what is in it.
const OWNER_MAY_LIST: u32 = 0o500;

fn malformed(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its bundle is malformed: {problem}"))
}

/// Creates the folder `root` with a bundle's files. `on_created` is told of each, with the disk that it takes.
/// Gives the CRC-32 of each regular file's bytes, by the file's path.
pub(crate) fn unpack(
    source: &impl Source,
    bundle: &Input,
    root: &Path,
    mut on_created: impl FnMut(&Path, u64) -> io::Result<()>,
) -> io::Result<HashMap<PathBuf, u32>> {
    let tree = Restorer::new(source).tree(bundle.content())?;
    let mut reader = ChunkReader::new(source)?;
    let listing = read_listing(&mut reader, &tree)?;
    if listing.disk_bytes() > bundle.bytes().min(MAX_BUNDLE_BYTES) {
        return Err(malformed("it is larger than it is said to be, or than the limit"));
    }
    let members = listing.members();
    let path_of = |member: &Member| root.join(member.path.as_path());
    let folders = || members.iter().filter(|member| member.kind == MemberKind::Folder);
    for folder in folders() {
        fs::create_dir(path_of(folder))?;
    }

    let mut chunks = chunks_named(&tree, DATA_CHUNK);
    let mut chunk: &[u8] = &[];
    let mut checksums = HashMap::new();
    for file in listing.data_order().into_iter().map(|index| &members[index]) {
        let path = path_of(file);
        let mut out = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut lacking = file.size();
        let mut crc = crc32fast::Hasher::new();
        while lacking > 0 {
            if chunk.is_empty() {
                chunk = reader.read(chunks.next().ok_or_else(|| malformed("its data ends early"))?)?;
            }
            let (bytes, rest) = chunk.split_at(lacking.min(chunk.len() as u64) as usize);
            out.write_all(bytes)?;
            crc.update(bytes);
            lacking -= bytes.len() as u64;
            chunk = rest;
        }
        apply(file.stamp, &out)?;
        on_created(&path, disk_bytes_for(file.size()))?;
        checksums.insert(path, crc.finalize());
    }

    for member in members {
        match &member.kind {
            MemberKind::Link(target) => create_link(target.as_path(), &path_of(member), member.stamp)?,
            MemberKind::HardLink(file) => fs::hard_link(root.join(file.as_path()), path_of(member))?,
            MemberKind::Folder => {}
            MemberKind::File(_) => continue,
        }
        on_created(&path_of(member), disk_bytes_for(0))?;
    }
    for folder in folders().rev() {
        apply(
            Stamp { mode: folder.stamp.mode | OWNER_MAY_LIST, ..folder.stamp },
            &fs::File::open(path_of(folder))?,
        )?;
    }
    Ok(checksums)
}

fn create_link(target: &Path, path: &Path, stamp: Stamp) -> io::Result<()> {
    const NANOSECONDS: i64 = 1_000_000_000;
    symlink(target, path)?;
    let time = Timespec {
        tv_sec: stamp.modified_ns.div_euclid(NANOSECONDS),
        tv_nsec: stamp.modified_ns.rem_euclid(NANOSECONDS),
    };
    Ok(utimensat(
        CWD,
        path,
        &Timestamps { last_access: time, last_modification: time },
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

fn chunks_named<'a>(tree: &'a Tree, start: &'a str) -> impl Iterator<Item = BlobRef> + 'a {
    tree.entries().iter().filter_map(move |entry| match entry.kind {
        EntryKind::File(_, Content::Blob(blob)) if entry.path.starts_with(start.as_bytes()) => Some(blob),
        _ => None,
    })
}

/// Decompresses one chunk after another, in the same buffers.
struct ChunkReader<'a, S> {
    source: &'a S,
    decompressor: Decompressor<'static>,
    compressed: Vec<u8>,
    bytes: Vec<u8>,
}

impl<'a, S: Source> ChunkReader<'a, S> {
    fn new(source: &'a S) -> io::Result<Self> {
        // The capacity is the most that a chunk is decompressed to.
        let bytes = Vec::with_capacity(MAX_CHUNK_BYTES);
        Ok(Self { source, decompressor: Decompressor::new()?, compressed: Vec::new(), bytes })
    }

    fn read(&mut self, chunk: BlobRef) -> io::Result<&[u8]> {
        if chunk.size > MAX_COMPRESSED_BYTES {
            return Err(malformed("a chunk is too large"));
        }
        self.compressed.clear();
        self.compressed.reserve(chunk.size as usize);
        self.source.copy_to(chunk, &mut self.compressed)?;
        match self.decompressor.decompress_to_buffer(&self.compressed, &mut self.bytes).map_err(malformed)? {
            0 => Err(malformed("a chunk is empty")),
            _ => Ok(&self.bytes),
        }
    }
}

fn read_listing(reader: &mut ChunkReader<impl Source>, tree: &Tree) -> io::Result<Listing> {
    let mut members = Vec::new();
    let mut bytes = 0;
    for chunk in chunks_named(tree, LISTING_CHUNK) {
        let encoded = reader.read(chunk)?;
        bytes += encoded.len();
        members.append(&mut codec::decode::<Vec<Member>>(encoded).map_err(malformed)?);
        if bytes > MAX_TREE_BYTES || members.len() > MAX_TREE_ENTRIES {
            return Err(malformed(TreeError::TooLarge));
        }
    }
    Listing::new(members).map_err(malformed)
}
