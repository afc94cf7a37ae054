//! The dynamic loader's cache, `/etc/ld.so.cache`, with the system libraries that a task's software has brought.
//!
//! The loader asks its cache only after a program's own `RUNPATH`. So these libraries have the rank that they had
//! on the submitter's machine, which a folder in `LD_LIBRARY_PATH` would not give them.
//!
//! The format is glibc's: a header, a table of entries, and their strings. Offsets count from the header's start.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::PathBuf;

use bstr::ByteSlice;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
/// An entry has its kind, the offsets of its name and its path, and then the processor features that it needs.
const ENTRY_BYTES: usize = 24;
const FEATURES_AT: usize = 16;
/// The kind of a 64-bit library, for each architecture.
const KINDS: [(&str, u32); 6] = [
    ("x86_64", 0x0303),
    ("s390x", 0x0403),
    ("powerpc64", 0x0503),
    ("aarch64", 0x0a03),
    ("riscv64", 0x1003),
    ("loongarch64", 0x1203),
];
/// No more entries are read of a cache, and no longer strings. An image may have any bytes there.
const MAX_ENTRIES: usize = 20_000;
const MAX_STRING_BYTES: usize = 512;

struct Entry<'a> {
    kind: u32,
    name: &'a [u8],
    path: &'a [u8],
}

/// Gives a cache in which `libraries` take the place of those with the same names in the `original` cache.
pub(super) fn with_libraries(original: &[u8], libraries: &[PathBuf]) -> Vec<u8> {
    let kind = KINDS.iter().find(|(arch, _)| *arch == std::env::consts::ARCH).map_or(0, |(_, kind)| *kind);
    let mut entries: Vec<Entry> = libraries
        .iter()
        .map(|path| Entry {
            kind,
            name: path.file_name().unwrap_or_default().as_encoded_bytes(),
            path: path.as_os_str().as_encoded_bytes(),
        })
        .collect();
    let names: HashSet<&[u8]> = entries.iter().map(|entry| entry.name).collect();
    entries.extend(decode(original).filter(|entry| entry.kind != kind || !names.contains(entry.name)));
    entries.sort_by_cached_key(|entry| Reverse(sort_key(entry.name)));
    encode(&entries)
}

/// Gives the entries that suit every processor. Before glibc 2.32, a cache starts with a table in an older format.
fn decode(bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let cache = bytes.find(MAGIC).map_or(&[][..], |start| &bytes[start..]);
    let number = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let string = move |offset: u32| {
        let rest = cache.get(offset as usize..)?;
        Some(&rest[..rest.iter().take(MAX_STRING_BYTES).position(|&byte| byte == 0)?])
    };
    let count = number(cache, MAGIC.len()).map_or(0, |count| MAX_ENTRIES.min(count as usize));
    let table = cache.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES).take(count);
    table.filter(|entry| entry[FEATURES_AT..] == [0; 8]).filter_map(move |entry| {
        Some(Entry {
            kind: number(entry, 0)?,
            name: string(number(entry, 4)?)?,
            path: string(number(entry, 8)?)?,
        })
    })
}

fn encode(entries: &[Entry]) -> Vec<u8> {
    let strings_at = HEADER_BYTES + entries.len() * ENTRY_BYTES;
    let (mut table, mut strings) = (Vec::new(), Vec::new());
    for Entry { kind, name, path } in entries {
        let [name_at, path_at] = [name, path].map(|string| {
            let offset = (strings_at + strings.len()) as u32;
            strings.extend(string.iter().chain(&[0]));
            offset
        });
        table.extend([*kind, name_at, path_at, 0, 0, 0].map(u32::to_ne_bytes).as_flattened());
    }
    let mut header = MAGIC.to_vec();
    header.extend([entries.len() as u32, strings.len() as u32].map(u32::to_ne_bytes).as_flattened());
    header.resize(HEADER_BYTES, 0);
    [header, table, strings].concat()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    Byte(u8),
    Number(u64),
}

/// The loader searches the entries by halves, and compares the digits in their names as numbers.
fn sort_key(name: &[u8]) -> Vec<Piece> {
    let pieces = name.chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit());
    pieces.map(|piece| piece.to_str_lossy().parse().map_or(Piece::Byte(piece[0]), Piece::Number)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(cache: &[u8]) -> Vec<String> {
        decode(cache).map(|entry| entry.name.to_str_lossy().into_owned()).collect()
    }

    #[test]
    fn the_entries_keep_the_order_that_ldconfig_gave_them() {
        let original = std::fs::read("/etc/ld.so.cache").unwrap();
        assert!(names(&original).contains(&"libc.so.6".into()));
        assert_eq!(names(&with_libraries(&original, &[])), names(&original));
    }

    #[test]
    fn a_library_replaces_the_one_with_its_name_even_in_a_cache_that_is_cut_short() {
        let first = with_libraries(&[], &["/old/libz.so.9", "/old/libz.so.10"].map(PathBuf::from));
        let second = with_libraries(&first, &["/new/libz.so.9".into()]);
        let paths: Vec<_> = decode(&second).map(|entry| entry.path).collect();
        assert_eq!(paths, [&b"/old/libz.so.10"[..], b"/new/libz.so.9"]);
        for length in 0..first.len() {
            assert!(
                names(&with_libraries(&first[..length], &["/liba.so".into()])).contains(&"liba.so".into())
            );
        }
    }
}
