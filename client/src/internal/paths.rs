//! The names that outputs get on the caller's disk.

use std::path::{Component, Path, PathBuf};

use troc_model::TaskNumber;

/// Spells a path with no `.` component and no doubled `/`, so that paths can be compared.
pub fn normalize_path(path: &Path) -> PathBuf {
    let normal: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if normal.as_os_str().is_empty() { ".".into() } else { normal }
}

/// The name of a task's output if other tasks return the same path: `out.txt.3` for task 3.
pub(super) fn with_task_suffix(path: &Path, task: TaskNumber) -> PathBuf {
    let mut name = normalize_path(path).into_os_string();
    name.push(format!(".{task}"));
    name.into()
}
