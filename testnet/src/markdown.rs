//! Reports that read well both in a terminal and as Markdown.

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    Table::new().load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows).to_string()
}

/// Lines as an indented block, in which nothing is markup.
pub(crate) fn verbatim(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("    {}\n", crate::provenance::one_line(line))).collect()
}
