//! An output's pattern, anchored in the task's folder.

use std::path::{Path, PathBuf};

use troc_model::{Output, OutputMatcher, Text};

pub(crate) struct Glob {
    base: PathBuf,
    whole: OutputMatcher,
    /// The patterns of the folders above a match, shallowest first, as far as any `**`.
    folders: Vec<Option<OutputMatcher>>,
}

impl Glob {
    /// Compiles an output whose base lies at `base`. A plain path has no pattern.
    pub(crate) fn new(output: &Output, base: &Path) -> Result<Option<Self>, String> {
        let (Output::Glob { pattern, .. }, Some(whole)) = (output, output.matcher()?) else {
            return Ok(None);
        };
        let mut names: Vec<&[u8]> = pattern.split(|&byte| byte == b'/').collect();
        let any_depth = names.iter().position(|name| name.windows(2).any(|pair| pair == b"**"));
        names.truncate(any_depth.unwrap_or(names.len() - 1));
        // A slash inside brackets leaves halves that do not compile. Such a level admits every name.
        let compile = |name: &[u8]| Output::Glob { base: Text::default(), pattern: name.into() }.matcher();
        let folders = names.into_iter().map(|name| compile(name).ok().flatten()).collect();
        Ok(Some(Self { base: base.to_owned(), whole, folders }))
    }

    pub(crate) fn matches(&self, place: &Path) -> bool {
        place.strip_prefix(&self.base).is_ok_and(|relative| self.whole.matches(relative))
    }

    /// Whether a match could lie inside a folder at or under the base.
    pub(crate) fn reaches_into(&self, folder: &Path) -> bool {
        let Ok(relative) = folder.strip_prefix(&self.base) else { return false };
        let mut levels = relative.iter().zip(&self.folders);
        relative.iter().count() < self.whole.depth()
            && levels.all(|(name, level)| level.as_ref().is_none_or(|level| level.matches(name.as_ref())))
    }
}
