//! An image in the Singularity Image Format, as Apptainer builds it: a header, a table of descriptors, and a
//! SquashFS file system.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use backhand::{FilesystemReader, InnerNode};
use troc_cache::internal::{Item, ItemKind, Origin};
use troc_model::Stamp;

use super::ImageSettings;
use super::root::{Root, without_dots};

const HEADER_BYTES: usize = 128;
const MAGIC: &[u8] = b"SIF_MAGIC";
// Where the header has its fields. All numbers are little-endian.
const MAGIC_AT: usize = 32;
const DESCRIPTOR_COUNT_AT: usize = 88;
const DESCRIPTORS_OFFSET_AT: usize = 96;

const DESCRIPTOR_BYTES: usize = 585;
const MAX_DESCRIPTORS: u64 = 4096;
// Where a descriptor has its fields. Its type comes first.
const IS_USED_AT: usize = 4;
const DATA_OFFSET_AT: usize = 17;
const FILE_SYSTEM_AT: usize = 201;
const PARTITION_ROLE_AT: usize = 205;
const ARCH_AT: usize = 209;

const TYPE_PARTITION: u64 = 0x4004;
const ROLE_PRIMARY_SYSTEM: u64 = 2;
const FILE_SYSTEM_SQUASHFS: u64 = 1;
const ARCHITECTURES: [(&[u8], &str); 6] = [
    (b"01", "x86"),
    (b"02", "x86_64"),
    (b"04", "aarch64"),
    (b"06", "powerpc64"),
    (b"11", "s390x"),
    (b"12", "riscv64"),
];

fn number_at(bytes: &[u8], offset: usize, length: usize) -> u64 {
    bytes[offset..][..length].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub(super) fn read(path: &Path, root: &mut Root) -> Result<ImageSettings> {
    let file = File::open(path)?;
    let partition = find_system_partition(&file)?;
    ensure!(
        number_at(&partition, FILE_SYSTEM_AT, 4) == FILE_SYSTEM_SQUASHFS,
        "it is encrypted, or holds no SquashFS"
    );
    let offset = number_at(&partition, DATA_OFFSET_AT, 8);
    let system = FilesystemReader::from_reader_with_offset(BufReader::new(file), offset)
        .context("its file system is cut short, or is not compressed with gzip or zstd")?;
    // Files with the same blocks, mode and time are treated as hard links of one file.
    let mut kept = HashMap::new();
    for node in system.files() {
        let stamp = Stamp {
            mode: u32::from(node.header.permissions) & 0o777,
            modified_ns: i64::from(node.header.mtime) * 1_000_000_000,
        };
        let kind = match &node.inner {
            InnerNode::Dir(_) => ItemKind::Folder,
            InnerNode::Symlink(link) => ItemKind::Link(link.link.as_path().into()),
            InnerNode::File(file) => {
                let size = file.file_len() as u64;
                let blocks: Vec<u32> = file.block_sizes().iter().map(|block| block.size()).collect();
                let identity = (
                    file.blocks_start(),
                    blocks,
                    file.frag_index(),
                    file.block_offset(),
                    size,
                    stamp.mode,
                    stamp.modified_ns,
                );
                let origin = match kept.get(&identity) {
                    Some(origin) => Origin::clone(origin),
                    None => root
                        .keep_bytes(system.file(file).reader_checked()?, size)
                        .with_context(|| node.fullpath.display().to_string())?,
                };
                kept.insert(identity, origin.clone());
                ItemKind::File(origin)
            }
            _ => ItemKind::File(Origin::Bytes(Vec::new())),
        };
        root.insert(&without_dots(&node.fullpath), Item { stamp, kind })
            .with_context(|| node.fullpath.display().to_string())?;
    }
    let arch = ARCHITECTURES.iter().find(|(code, _)| partition[ARCH_AT..].starts_with(code));
    Ok(ImageSettings { arch: arch.map(|(_, name)| (*name).into()), ..ImageSettings::default() })
}

/// Gives the descriptor of the partition that is the image's root.
fn find_system_partition(file: &File) -> Result<[u8; DESCRIPTOR_BYTES]> {
    let mut header = [0; HEADER_BYTES];
    if file.read_exact_at(&mut header, 0).is_err() || !header[MAGIC_AT..].starts_with(MAGIC) {
        bail!("that file is no SIF image; for a file from `docker save`, write docker-archive:FILE");
    }
    let table_offset = number_at(&header, DESCRIPTORS_OFFSET_AT, 8);
    for index in 0..number_at(&header, DESCRIPTOR_COUNT_AT, 8).min(MAX_DESCRIPTORS) {
        let mut descriptor = [0; DESCRIPTOR_BYTES];
        let offset = table_offset.saturating_add(index * DESCRIPTOR_BYTES as u64);
        file.read_exact_at(&mut descriptor, offset).context("the file is cut short")?;
        if descriptor[IS_USED_AT] != 0
            && number_at(&descriptor, 0, 4) == TYPE_PARTITION
            && number_at(&descriptor, PARTITION_ROLE_AT, 4) == ROLE_PRIMARY_SYSTEM
        {
            return Ok(descriptor);
        }
    }
    bail!(
        "it has no root file system; for an image that was built with --oci, name the image that it was built from"
    )
}
