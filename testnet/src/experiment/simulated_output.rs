//! The files that a simulated experiment leaves.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) struct Output<'a> {
    folder: &'a Path,
    name: &'a str,
}

impl<'a> Output<'a> {
    /// Checks that they can be written, before anything is simulated.
    pub(crate) fn new(folder: &'a Path, name: &'a str, overwrite: bool) -> Result<Self> {
        let output = Self { folder, name };
        let csv = output.path(".csv");
        ensure!(
            overwrite || !csv.exists(),
            "{} exists; add --overwrite, or give another --out",
            csv.display()
        );
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        tempfile::tempfile_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(output)
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{}{suffix}", self.name))
    }

    /// Each file comes with the end of its name. The Markdown is printed too.
    pub(crate) fn write(
        &self,
        files: impl IntoIterator<Item = (&'a str, String)>,
        markdown: &str,
    ) -> Result<()> {
        for (suffix, text) in files.into_iter().chain([(".md", markdown.into())]) {
            let path = self.path(suffix);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        print!("{markdown}");
        Ok(())
    }
}
