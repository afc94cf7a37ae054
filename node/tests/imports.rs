//! Reads the node's sources, and checks that their imports go one way.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module may import only from its own layer and from the layers after it. A module that is not named
/// here is below all of these, and may import none of them.
const LAYERS: [&str; 7] = ["internal", "cli", "daemon", "dashboard", "server", "services", "journal"];

/// A module's names from the crate's root, as in `["services", "jobs", "queries"]`.
type ModulePath = Vec<String>;

struct SourceFile {
    module: ModulePath,
    /// The text without comments, and without the file's inline test module.
    code: String,
}

fn source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&root) {
        let path = entry.expect("the sources can be listed").into_path();
        let relative = path.strip_prefix(&root).expect("a source is in the folder").to_string_lossy();
        let Some(name) = relative.strip_suffix(".rs").filter(|name| !["lib", "main"].contains(name)) else {
            continue;
        };
        let text = std::fs::read_to_string(&path).expect("a source can be read");
        files.push(SourceFile::new(name, &text));
    }
    files
}

impl SourceFile {
    fn new(name: &str, text: &str) -> Self {
        let module = name.split('/').filter(|&part| part != "mod").map(String::from).collect();
        let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        Self { module, code: lines.join("\n") }
    }

    /// Every path in the code that starts with `crate::` or `super::`, from the crate's root.
    fn imports(&self) -> Vec<ModulePath> {
        let mut imports = Vec::new();
        for keyword in ["crate::", "super::"] {
            for (start, _) in self.code.match_indices(keyword) {
                let continues_a_path =
                    self.code[..start].ends_with(|c: char| c == ':' || is_name_character(c));
                if !continues_a_path {
                    read_paths(&mut &self.code[start..], self.module.clone(), &mut imports);
                }
            }
        }
        imports
    }
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Reads a path such as `super::{a, b::c}` from the start of `text`. It is relative to `path`.
fn read_paths(text: &mut &str, mut path: ModulePath, found: &mut Vec<ModulePath>) {
    loop {
        *text = text.trim_start();
        if let Some(list) = text.strip_prefix('{') {
            *text = list;
            while !text.trim_start().starts_with('}') {
                read_paths(text, path.clone(), found);
                let end_of_item = text.find([',', '}']).expect("a list of imports ends");
                *text = text[end_of_item..].trim_start_matches(',');
            }
            *text = &text.trim_start()[1..];
            return;
        }
        let (name, rest) = text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()));
        match name {
            "crate" => path.clear(),
            "super" => path.truncate(path.len() - 1),
            "self" => {}
            _ => path.push(name.into()),
        }
        *text = rest.strip_prefix("::").unwrap_or(rest);
        if !rest.starts_with("::") {
            return found.push(path);
        }
    }
}

fn layer_of(module: &ModulePath) -> usize {
    LAYERS.iter().position(|layer| *layer == module[0]).unwrap_or(LAYERS.len())
}

/// The children of a module that import each other in a cycle, or that import such a cycle.
fn children_with_cycles(files: &[SourceFile], parent: &[&str]) -> BTreeMap<String, BTreeSet<String>> {
    let child_of = |path: &ModulePath| {
        let is_inside = path.len() > parent.len() && path[..parent.len()] == *parent;
        is_inside.then(|| path[parent.len()].clone())
    };
    let mut imported_by_child: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for file in files {
        if let Some(child) = child_of(&file.module) {
            let others: Vec<String> =
                file.imports().iter().filter_map(child_of).filter(|other| *other != child).collect();
            imported_by_child.entry(child).or_default().extend(others);
        }
    }
    // A child that imports none of the remaining children is in no cycle.
    loop {
        let remaining: BTreeSet<String> = imported_by_child.keys().cloned().collect();
        imported_by_child.retain(|_, imported| !imported.is_disjoint(&remaining));
        if imported_by_child.len() == remaining.len() {
            return imported_by_child;
        }
    }
}

#[test]
fn no_module_imports_from_a_layer_above_it() {
    let files = source_files();
    for layer in &LAYERS[1..] {
        assert!(files.iter().any(|file| file.module[0] == *layer), "there is no module {layer}");
    }
    for file in &files {
        for import in file.imports() {
            let is_downward = layer_of(&import) >= layer_of(&file.module);
            assert!(is_downward, "{} imports {}", file.module.join("::"), import.join("::"));
        }
    }
}

#[test]
fn neither_the_top_modules_nor_the_services_import_each_other_in_a_cycle() {
    let files = source_files();
    assert_eq!(children_with_cycles(&files, &[]), BTreeMap::new());
    assert_eq!(children_with_cycles(&files, &["services"]), BTreeMap::new());
}

#[test]
fn the_journal_knows_no_type_of_the_api() {
    for file in source_files().iter().filter(|file| file.module[0] == "journal") {
        assert!(!file.code.contains("troc_client"), "{} uses the API's types", file.module.join("::"));
    }
}

#[test]
fn relative_and_nested_imports_are_found_and_so_is_a_cycle_of_them() {
    let files = [
        SourceFile::new(
            "services/a/mod",
            "use super::{b::{self, B as C}, c};\n// crate::d\nfn f() { crate::e::g() }",
        ),
        SourceFile::new("services/b/inner", "use super::super::a::A;"),
        SourceFile::new("services/c", "use crate::journal::Journal;"),
    ];
    let imports: Vec<String> = files[0].imports().iter().map(|path| path.join("::")).collect();
    assert_eq!(imports, ["e::g", "services::b", "services::b::B", "services::c"]);
    assert_eq!(Vec::from_iter(children_with_cycles(&files, &["services"]).into_keys()), ["a", "b"]);
}
