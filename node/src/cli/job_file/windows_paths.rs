//! Paths as Windows writes them. In double quotes, `data\new.txt` is valid TOML for a name with a line end.

use toml_edit::visit::{Visit, visit_table_like_kv};
use toml_edit::{Formatted, Item, Table};

use super::entry::SourceText;
use crate::cli::print::note;
use crate::toml_file;

/// The keys whose values are paths, in the singular.
const PATH_KEYS: [&str; 10] = [
    "input",
    "writable-input",
    "output",
    "temporary",
    "use",
    "table",
    "line",
    "file",
    "result",
    "checkpoint",
];

/// Warns of the first path that has a backslash as Windows writes between folders.
pub(super) fn warn_of_escapes(source: SourceText, table: &Table) {
    PathChecker { source, is_in_path: false, has_warned: false }.visit_table(table);
}

struct PathChecker<'a> {
    source: SourceText<'a>,
    is_in_path: bool,
    has_warned: bool,
}

impl<'doc> Visit<'doc> for PathChecker<'_> {
    fn visit_table_like_kv(&mut self, key: &'doc str, item: &'doc Item) {
        self.is_in_path = PATH_KEYS.contains(&key.to_lowercase().replace('_', "-").trim_end_matches('s'));
        visit_table_like_kv(self, key, item);
    }

    fn visit_string(&mut self, string: &'doc Formatted<String>) {
        let SourceText { path, text } = self.source;
        let typed = &text[string.span().unwrap_or_default()];
        let has_escape = typed.contains('\\') && string.value().contains(char::is_control);
        let has_folder =
            string.value().split('\\').skip(1).any(|name| name.starts_with(char::is_alphanumeric));
        if self.is_in_path && (has_escape || has_folder) && !self.has_warned {
            self.has_warned = true;
            let location = toml_file::place(path, text, string.span());
            note!("warning: {location}that path has a backslash; write / between folders");
        }
    }
}
