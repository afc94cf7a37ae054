//! `troc-testnet experiment report`: all plots and tables of a folder of results, in one HTML file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use troc_model::parse_table;

use super::document::{Document, Table};
use super::html::{self, Section};
use super::plan::Name;
use super::report::Report;
use super::simulated_output::read_rows;
use super::{mobility, record, scaling, stabilise};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder that experiments have written their results to. The folders directly in it are read too
    #[arg(default_value = "results")]
    folder: PathBuf,
    /// The file to write, in place of any that is there [default: report.html in the folder]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let page = page_of(&args.folder)?;
    let path = args.out.clone().unwrap_or_else(|| args.folder.join("report.html"));
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}

fn page_of(folder: &Path) -> Result<String> {
    let experiments = files_by_experiment(folder)?;
    let mut sections = Vec::new();
    for (name, files) in &experiments {
        let document = rebuild_document(folder, name)
            .and_then(|document| document.with_context(|| format!("no experiment is named `{name}`")))
            .unwrap_or_else(|error| {
                eprintln!("warning: {error:#}; the report has those results only as their files give them");
                quote_markdown(folder, name)
            });
        sections.push(section(document, files)?);
    }
    for inner_folder in entries_of(folder)?.iter().filter(|path| path.is_dir()) {
        match sections_of_inner_folder(inner_folder) {
            Ok(more) => sections.extend(more),
            Err(error) => eprintln!("warning: {error:#}; the report leaves that folder out"),
        }
    }
    ensure!(
        !sections.is_empty(),
        "{} has no CSV or SVG file; name the folder that an experiment had as its --out",
        folder.display()
    );
    Ok(html::page(sections))
}

/// A folder within that of the results may hold anything, so only the files of known experiments are taken from it.
fn sections_of_inner_folder(folder: &Path) -> Result<Vec<Section>> {
    let mut sections = Vec::new();
    for (name, files) in files_by_experiment(folder)? {
        if let Some(mut document) = rebuild_document(folder, &name)? {
            document.title += &format!(" ({})", file_name(folder));
            sections.push(section(document, &files)?);
        }
    }
    Ok(sections)
}

fn entries_of(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    entries.with_context(|| format!("cannot read {}", folder.display()))
}

/// The CSV and SVG files. A file's name begins with that of its experiment, which ends at a dot or a hyphen.
fn files_by_experiment(folder: &Path) -> Result<BTreeMap<String, Vec<PathBuf>>> {
    let mut experiments: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
    for path in entries_of(folder)? {
        if path.is_file() && (has_extension(&path, "csv") || has_extension(&path, "svg")) {
            let experiment = file_name(&path).split(['.', '-']).next().unwrap_or_default().to_owned();
            experiments.entry(experiment).or_default().push(path);
        }
    }
    Ok(experiments)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn section(document: Document, files: &[PathBuf]) -> Result<Section> {
    let mut section = Section { document, plots: BTreeMap::new(), data: BTreeMap::new() };
    for path in files {
        let failure = || format!("cannot read {}", path.display());
        let bytes = fs::read(path).with_context(failure)?;
        if has_extension(path, "svg") {
            section.plots.insert(file_name(path), bytes);
        } else {
            let table = parse_table(&bytes, |_| true).with_context(failure)?;
            let rows = table.rows.iter().map(|cells| cells.iter().map(ToString::to_string).collect());
            section.data.insert(file_name(path), Table::new(&table.columns, rows));
        }
    }
    Ok(section)
}

/// Works out an experiment's tables from its CSV file, as the experiment itself does. Gives `None` if no experiment has
/// that name.
fn rebuild_document(folder: &Path, name: &str) -> Result<Option<Document>> {
    let csv = folder.join(format!("{name}.csv"));
    Ok(Some(match name {
        "mobility" => mobility::document(&read_rows(&csv)?),
        "scaling" => scaling::document(&read_rows(&csv)?),
        "stabilise" => stabilise::document(&read_rows(&csv)?),
        _ => {
            let Ok(name) = Name::from_str(name, false) else { return Ok(None) };
            let rows = record::read(&csv)?;
            ensure!(!rows.is_empty(), "{} has no rows", csv.display());
            Report::new(name, &rows).document()
        }
    }))
}

/// For results that this version cannot work out, such as an earlier version's: their Markdown file as plain text.
fn quote_markdown(folder: &Path, name: &str) -> Document {
    let mut document = Document::new(name);
    if let Ok(text) = fs::read_to_string(folder.join(format!("{name}.md"))) {
        document.add_verbatim(&text.lines().collect::<Vec<_>>());
    }
    document
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64;

    use super::*;
    use crate::experiment::{Curve, Row, Setup};

    const MARKUP: &str = "\"><script>&amp;";
    const ESCAPED: &str = "&quot;&gt;&lt;script&gt;&amp;amp;";

    fn page_with(files: &[(&str, &[u8])]) -> Result<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        page_of(folder.path())
    }

    #[test]
    fn the_page_has_the_tables_and_plots_and_all_text_from_files_stays_text() {
        let row = Row { command: MARKUP.into(), ..Row::example(Setup::example(), Curve::Ftp, 12_340) };
        let csv = record::to_csv(&[row]).unwrap();
        let odd_name = format!("{MARKUP}.svg");
        let page =
            page_with(&[("sdr.csv", &csv), ("sdr.svg", MARKUP.as_bytes()), (&odd_name, b"<svg/>")]).unwrap();
        assert!(page.contains("<th>classic FTP</th>") && page.contains("<td>12.34</td>"), "{page}");
        for svg in [MARKUP, "<svg/>"] {
            assert_eq!(page.matches(&BASE64.encode(svg.as_bytes())).count(), 1, "{page}");
        }
        assert!(
            page.contains(&format!("<pre>{ESCAPED}")) && page.contains(&format!("alt=\"{ESCAPED}.svg\""))
        );
        assert!(!page.contains("<script") && !page.contains("<svg"), "{page}");
    }

    #[test]
    fn results_of_an_earlier_version_are_shown_as_their_files_give_them() {
        let page =
            page_with(&[("scaling.csv", b"policy,cost\nnewest,606\n"), ("scaling.md", MARKUP.as_bytes())]);
        let page = page.unwrap();
        assert!(page.contains("<td>606</td>") && page.contains(&format!("<pre>{ESCAPED}")), "{page}");
    }

    #[test]
    fn results_in_an_inner_folder_get_a_section_with_its_name() {
        let csv = |millis| record::to_csv(&[Row::example(Setup::example(), Curve::Ftp, millis)]).unwrap();
        let page = page_with(&[("sdr.csv", &csv(1_110)), ("sites/sdr.csv", &csv(2_220))]).unwrap();
        let (outer, inner) = page.split_once("<h2>The sdr experiment (sites)</h2>").unwrap();
        assert!(outer.contains("<td>1.11</td>") && inner.contains("<td>2.22</td>"), "{page}");
    }

    #[test]
    fn other_files_in_inner_folders_are_left_out() {
        let csv = record::to_csv(&[Row::example(Setup::example(), Curve::Ftp, 1_110)]).unwrap();
        let others: [(&str, &[u8]); 3] =
            [("a/budget.csv", b"x\nprivate"), ("a/logo.svg", b"<svg/>"), ("b/size.csv", b"")];
        let alone = page_with(&[("sdr.csv", &csv)]).unwrap();
        assert_eq!(page_with(&[&others[..], &[("sdr.csv", &csv)]].concat()).unwrap(), alone);
    }

    #[test]
    fn a_folder_without_results_is_refused() {
        let error = page_with(&[("notes.md", b"text")]).unwrap_err().to_string();
        assert!(error.contains("has no CSV or SVG file"), "{error}");
    }
}
