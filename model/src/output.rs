//! What a task brings back.

use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

/// One `-o` of one task.
///
/// A task's outputs return as one tree. The entry `N` in it is the file or folder at the
/// [`base`](Self::base) of output number N, counted from 0; under a glob's base only matches are listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Output {
    /// A file or folder.
    Path(Text),
    /// Whatever matches a pattern under a folder.
    Glob {
        /// The folder. It is empty for the task's own.
        base: Text,
        /// Relative to the folder, with `\` before characters that stand for themselves.
        pattern: Text,
    },
}

const WILDCARDS: &[u8] = b"*?[";

impl Output {
    /// Whether a user who typed this meant a glob.
    pub(crate) fn is_glob(literal: &[u8]) -> bool {
        literal.find_byteset(WILDCARDS).is_some()
    }

    /// Makes a value stand for itself within a glob.
    pub(crate) fn escape(value: Text) -> Text {
        let escaped = value.iter().flat_map(|&byte| [b"*?[]\\".contains(&byte).then_some(b'\\'), Some(byte)]);
        Text(escaped.flatten().collect())
    }

    /// Splits a glob after the last folder that has no wildcard.
    pub(crate) fn glob(text: &[u8]) -> Self {
        let (mut base, mut base_len, mut pattern_start) = (Vec::new(), 0, 0);
        let mut bytes = text.iter().enumerate();
        while let Some((position, &byte)) = bytes.next() {
            match byte {
                b'\\' => base.extend(bytes.next().map(|(_, byte)| byte)),
                _ if WILDCARDS.contains(&byte) => break,
                _ => base.push(byte),
            }
            if byte == b'/' {
                (base_len, pattern_start) = (base.len(), position + 1);
            }
        }
        let pattern = text[pattern_start..].trim_end_with(|last| last == '/');
        Self::Glob { base: base[..base_len].into(), pattern: pattern.into() }
    }

    /// The path itself, or the folder that the glob is matched under.
    pub fn base(&self) -> &Path {
        let (Self::Path(base) | Self::Glob { base, .. }) = self;
        if base.is_empty() { Path::new(".") } else { base.as_path() }
    }

    /// The same output within another folder. Each `..` becomes `_up`, so that it stays there.
    pub fn under(&self, folder: &Path) -> Self {
        let names = self.base().components().filter_map(|part| match part {
            Component::Normal(name) => Some(name),
            Component::ParentDir => Some("_up".as_ref()),
            _ => None,
        });
        let base: PathBuf = folder.iter().chain(names).collect();
        match self {
            Self::Path(_) => Self::Path(base.as_path().into()),
            Self::Glob { pattern, .. } => {
                Self::Glob { base: base.join("").as_path().into(), pattern: pattern.clone() }
            }
        }
    }

    /// Which output an entry of a task's tree belongs to, and its path under that one's base.
    pub fn locate<'a>(outputs: &[Self], entry: &'a Path) -> Option<(usize, &'a Path)> {
        let mut parts = entry.components();
        let index: usize = parts.next()?.as_os_str().to_str()?.parse().ok()?;
        (index < outputs.len()).then_some((index, parts.as_path()))
    }

    /// The folder that must exist before the task starts.
    pub fn folder(&self) -> &Path {
        match self {
            Self::Path(path) => path.as_path().parent().unwrap_or(self.base()),
            Self::Glob { .. } => self.base(),
        }
    }

    /// Where something under the base is.
    pub fn join(&self, relative: &Path) -> PathBuf {
        self.base().components().chain(relative.components()).collect()
    }

    /// Compiles the pattern of a glob. A path has none.
    pub fn matcher(&self) -> Result<Option<OutputMatcher>, String> {
        let Self::Glob { pattern, .. } = self else { return Ok(None) };
        let text = pattern.to_str().map_err(|_| format!("the glob `{self}` is not UTF-8"))?;
        // Braces are placeholders or plain text, never alternatives.
        let text = text.replace('{', r"\{").replace('}', r"\}");
        let glob = GlobBuilder::new(&text).literal_separator(true).backslash_escape(true).build();
        let glob = glob.map_err(|error| format!("`{self}` is not a glob: {}", error.kind()))?;
        let depth = if text.contains("**") { usize::MAX } else { text.split('/').count() };
        Ok(Some(OutputMatcher { glob: glob.compile_matcher(), depth }))
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Glob { base, pattern } => write!(f, "{base}{pattern}"),
        }
    }
}

/// The compiled pattern of an [`Output::Glob`].
pub struct OutputMatcher {
    glob: GlobMatcher,
    depth: usize,
}

impl OutputMatcher {
    /// Whether a path under the base matches.
    pub fn matches(&self, relative: &Path) -> bool {
        !relative.as_os_str().is_empty() && self.glob.is_match(relative)
    }

    /// How many folders deep a match can be.
    pub fn depth(&self) -> usize {
        self.depth
    }
}
