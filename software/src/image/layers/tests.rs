//! What layers do to an image's root, also when they are made to do harm.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::Header;
use troc_cache::internal::Contents;

use super::*;

/// An entry of a layer: its path, its type, and its bytes or target.
type Listed<'a> = (&'a str, EntryType, &'a str);

fn layer(entries: &[Listed]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(path, entry_type, value) in entries {
        let mut header = Header::new_ustar();
        // The builder's own setters refuse `..` and absolute paths.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let bytes = if entry_type == EntryType::Regular { value } else { "" };
        header.as_old_mut().linkname[..value.len() - bytes.len()]
            .copy_from_slice(&value.as_bytes()[bytes.len()..]);
        header.set_entry_type(entry_type);
        header.set_mode(0o4755);
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        builder.append(&header, bytes.as_bytes()).expect("memory can be written");
    }
    builder.into_inner().expect("memory can be written")
}

fn flatten(layers: &[Vec<u8>]) -> Result<Contents> {
    let mut on_read = |_| Ok(());
    let mut root = Root::new(&std::env::temp_dir(), &mut on_read)?;
    layers.iter().try_for_each(|layer| apply(&layer[..], Digest::of(layer), &mut root))?;
    Ok(root.into_contents())
}

fn paths(layers: &[&[Listed]]) -> Vec<String> {
    let contents = flatten(&layers.iter().map(|entries| layer(entries)).collect::<Vec<_>>())
        .expect("the layers are sound");
    contents.keys().skip(1).map(|path| path.display().to_string()).collect()
}

const fn file(path: &str) -> Listed<'_> {
    (path, EntryType::Regular, "bytes")
}

#[test]
fn a_whiteout_hides_only_what_lower_layers_have() {
    let lower = [file("a/old"), file("b/old"), file("b/deep/old"), file("c"), file("kept")];
    let upper = [
        file("a/new"),
        file(".wh.a"),
        file("b/deep/new"),
        file("b/.wh..wh..opq"),
        file("b/new"),
        file(".wh.c"),
    ];
    assert_eq!(paths(&[&lower, &upper]), ["a", "a/new", "b", "b/deep", "b/deep/new", "b/new", "kept"]);
}

#[test]
fn paths_and_links_lead_no_further_than_the_root() {
    let entries = [
        file("../../up"),
        file("/etc/absolute"),
        ("out", EntryType::Symlink, "../../../etc"),
        file("out/through"),
        ("hard", EntryType::Link, "../../up"),
        ("disk", EntryType::Block, ""),
    ];
    assert_eq!(paths(&[&entries]), ["disk", "etc", "etc/absolute", "etc/through", "hard", "out", "up"]);
    let contents = flatten(&[layer(&entries)]).expect("the layer is sound");
    assert!(matches!(&contents[Path::new("disk")].kind, ItemKind::File(origin) if origin.size() == 0));
    assert_eq!(contents[Path::new("up")].stamp.mode, 0o755);
}

#[test]
fn a_layer_that_cannot_be_right_is_refused_with_the_cause() {
    let mut huge = Header::new_gnu();
    huge.set_path("huge").expect("it is a name");
    huge.set_mode(0o644);
    huge.set_size(1 << 40);
    huge.set_cksum();
    for (bytes, cause) in [
        (layer(&[("hard", EntryType::Link, "/etc/passwd")]), "no file of the image"),
        (layer(&[("a", EntryType::Symlink, "a"), file("a/b")]), "loop"),
        (layer(&[file("a"), file("a/b")]), "a is not a folder"),
        (layer(&[file(".wh...")]), "whiteout of no name"),
        (layer(&[("/", EntryType::Symlink, "/etc")]), "root is not a folder"),
        (huge.as_bytes().to_vec(), "more than the limit"),
        (layer(&[file("a")])[..514].to_vec(), "middle of a file"),
    ] {
        let error = format!("{:#}", flatten(&[bytes]).expect_err(cause));
        assert!(error.contains(cause), "{error}");
    }
    let mut on_read = |_| Ok(());
    let mut root = Root::new(&std::env::temp_dir(), &mut on_read).expect("there is a temporary folder");
    let error =
        apply(&layer(&[file("a")])[..], Digest::of(b"another"), &mut root).expect_err("it is another layer");
    assert!(error.to_string().contains("do not match"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_layers_leave_a_tree_in_which_each_parent_is_a_folder(
        layers in prop::collection::vec(prop::collection::vec((PATH, 0..4usize, PATH), 0..6), 1..4),
    ) {
        let types = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link];
        let build = |entries: &Vec<(String, usize, String)>| {
            layer(&entries.iter().map(|(path, kind, target)| (&**path, types[*kind], &**target)).collect::<Vec<_>>())
        };
        if let Ok(contents) = flatten(&layers.iter().map(build).collect::<Vec<_>>()) {
            prop_assert!(contents.contains_key(Path::new("")));
            for path in contents.keys().skip(1) {
                prop_assert!(path.components().all(|part| matches!(part, std::path::Component::Normal(_))));
                let parent = path.parent().and_then(|parent| contents.get(parent));
                let is_in_folder = parent.is_some_and(|parent| matches!(parent.kind, ItemKind::Folder));
                prop_assert!(is_in_folder, "{}", path.display());
            }
        }
    }
}

const PATH: &str = r"/?((a|b|\.\.)/){0,2}(a|b|c|\.wh\.a|\.wh\.\.wh\.\.opq)";
