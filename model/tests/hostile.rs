//! Trees and tasks from a peer that means harm.
#![cfg(test)]

use std::path::Component;

use troc_hostile::{fuzz_decoder, fuzz_type, peak_bytes};
use troc_model::codec::{self, MAX_MESSAGE_BYTES};
use troc_model::{BlobRef, Content, Entry, EntryKind, MAX_TREE_BYTES, Report, Stamp, Task, Text, Tree};

fn tree() -> Tree {
    let (stamp, pack) = (Stamp { mode: 0o755, modified_ns: 1 << 60 }, BlobRef::of(&[0; 5000]));
    let entries = [
        ("", EntryKind::Folder(stamp)),
        ("a", EntryKind::Folder(stamp)),
        ("a/..x", EntryKind::File(stamp, Content::Inline("text".into()))),
        ("a/b", EntryKind::File(stamp, Content::Blob(pack))),
        ("a/c", EntryKind::File(stamp, Content::Packed { pack, offset: 1000, size: 4000 })),
        ("e", EntryKind::Link("/etc".into())),
    ];
    Tree::new(entries.map(|(path, kind)| Entry { path: path.into(), kind }).into()).unwrap()
}

#[test]
fn any_bytes_are_a_safe_tree_or_an_error() {
    fuzz_decoder(&[tree().encode()], MAX_TREE_BYTES, |bytes| {
        let Ok(tree) = Tree::decode(bytes) else { return false };
        let mut parts = tree.entries().iter().flat_map(|entry| entry.path.as_path().components());
        assert!(parts.all(|part| matches!(part, Component::Normal(_))));
        std::hint::black_box((tree.blobs(), tree.bytes()));
        true
    });
}

#[test]
fn any_bytes_are_a_task_a_report_or_an_error() {
    fuzz_type::<Task>(MAX_MESSAGE_BYTES);
    fuzz_type::<Report>(MAX_MESSAGE_BYTES);
}

#[test]
fn the_longest_list_that_is_accepted_takes_under_24_mib() {
    let words = |count: usize| [codec::encode(&count), vec![0; count]].concat();
    let most = (8 << 20) / size_of::<Text>();
    let (longest, longer) = (words(most), words(most + 1));
    let (peak, decoded) = peak_bytes(|| codec::decode::<Vec<Text>>(&longest));
    assert_eq!(decoded.unwrap().len(), most);
    assert!(peak < 24 << 20, "{peak}");
    assert!(codec::decode::<Vec<Text>>(&longer).is_err());
}

#[test]
fn lists_within_a_list_share_one_limit() {
    let list = codec::encode(&vec![Text::default(); 10]);
    let many = [codec::encode(&100_000u64), list.repeat(100_000)].concat();
    let (peak, decoded) = peak_bytes(|| codec::decode::<Vec<Vec<Text>>>(&many).is_ok());
    assert!(!decoded && peak < 24 << 20, "{peak}");
}
