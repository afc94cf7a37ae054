//! Matches an output's pattern against places, which are paths relative to the task's folder.

use std::path::{Path, PathBuf};

use troc_model::{Output, OutputMatcher, Text};

pub(crate) struct Glob {
    /// The place of the folder that the pattern is relative to.
    base: PathBuf,
    matcher: OutputMatcher,
    /// A matcher for the name of each folder above a match, outermost first, up to the first `**`.
    /// `None` accepts every name.
    folder_matchers: Vec<Option<OutputMatcher>>,
}

impl Glob {
    /// Compiles an output whose base folder has the place `base`. Returns `None` if the
    /// output is a plain path.
    pub(crate) fn new(output: &Output, base: &Path) -> Result<Option<Self>, String> {
        let Some(matcher) = output.matcher()? else { return Ok(None) };
        let Output::Glob { pattern, .. } = output else { return Ok(None) };
        let mut levels: Vec<&[u8]> = pattern.split(|&byte| byte == b'/').collect();
        let first_double_star = levels.iter().position(|level| level.windows(2).any(|pair| pair == b"**"));
        levels.truncate(first_double_star.unwrap_or(levels.len() - 1));
        // A slash inside brackets leaves two halves that do not compile. Such a level accepts every name.
        let compile = |level: &[u8]| Output::Glob { base: Text::default(), pattern: level.into() }.matcher();
        let folder_matchers = levels.into_iter().map(|level| compile(level).ok().flatten()).collect();
        Ok(Some(Self { base: base.to_owned(), matcher, folder_matchers }))
    }

    pub(crate) fn matches(&self, place: &Path) -> bool {
        place.strip_prefix(&self.base).is_ok_and(|relative| self.matcher.matches(relative))
    }

    /// True if a folder is at or under the base, and a match could lie inside that folder.
    pub(crate) fn may_match_inside(&self, folder: &Path) -> bool {
        let Ok(relative) = folder.strip_prefix(&self.base) else { return false };
        let mut levels = relative.iter().zip(&self.folder_matchers);
        relative.iter().count() < self.matcher.depth()
            && levels.all(|(name, level)| level.as_ref().is_none_or(|level| level.matches(name.as_ref())))
    }
}
