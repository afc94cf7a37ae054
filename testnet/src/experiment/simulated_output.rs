//! The files that a simulated experiment leaves.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub(super) struct Output {
    /// The folder for the CSV file, the plots and the table
    #[arg(long, default_value = "results")]
    out: PathBuf,
    /// Replace the results that are already there
    #[arg(long)]
    overwrite: bool,
}

impl Output {
    /// Checks that they can be written, before anything is simulated.
    pub(super) fn prepare(&self, name: &str) -> Result<()> {
        let Self { out, overwrite } = self;
        let csv = out.join(format!("{name}.csv"));
        ensure!(
            *overwrite || !csv.exists(),
            "{} exists; add --overwrite, or give another --out",
            csv.display()
        );
        fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
        tempfile::tempfile_in(out).with_context(|| format!("cannot write in {}", out.display())).map(drop)
    }

    /// Each plot comes with the end of its file's name. The Markdown is printed too.
    pub(super) fn save(
        &self,
        name: &str,
        csv: String,
        markdown: &str,
        plots: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Result<()> {
        for (suffix, text) in plots.into_iter().chain([(".csv", csv), (".md", markdown.into())]) {
            let path = self.out.join(format!("{name}{suffix}"));
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        print!("{markdown}");
        Ok(())
    }
}
