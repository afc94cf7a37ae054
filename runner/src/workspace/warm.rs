//! Giving one task after another to a workspace whose command is a warm process.

use std::fs::File;
use std::io;

use std::path::Path;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use troc_model::{TaskNumber, Text};

use super::{UnstartedTask, Workspace};
use crate::layout::{ANSWER_FILE, STDERR_FILE, STDOUT_FILE};
use crate::protocol::{PassedFile, WarmTask};

/// This must not exceed the 253 descriptors that Linux lets one message carry.
const MAX_PASSED_FILES: usize = 250;
const MAX_NAME_BYTES: usize = 128;

/// The files of a task for a warm process, while they are gathered.
pub struct PassedFiles<'a> {
    workspace: &'a Workspace,
    files: Vec<(Text, PassedFile)>,
}

impl<'a> PassedFiles<'a> {
    /// Begins a task for a workspace that is new, or that [has a warm process](has_warm_process).
    pub fn new(workspace: &'a Workspace) -> Self {
        workspace.0.is_warm.store(true, Relaxed);
        Self { workspace, files: Vec::new() }
    }

    /// Passes `source`, a file in the node's home, which must not change until the answer has been read. Returns false
    /// if the caller must pass a copy after all. This blocks.
    pub fn lend(&mut self, name: &[u8], source: &Path) -> io::Result<bool> {
        let spec = &self.workspace.0.sandbox().spec;
        let canonical = source.canonicalize()?;
        let Ok(inside) = canonical.strip_prefix(spec.node_home.as_path()) else { return Ok(false) };
        self.add(name, PassedFile::Lent(inside.into())).map(|()| true)
    }

    /// Passes a new file, and gives it for the caller to fill. This blocks.
    pub fn create(&mut self, name: &[u8]) -> io::Result<File> {
        let file_name = format!("passed-{}", self.files.len());
        self.add(name, PassedFile::Copied(file_name.as_str().into()))?;
        File::create_new(self.workspace.0.sandbox().path(&file_name))
    }

    fn add(&mut self, name: &[u8], file: PassedFile) -> io::Result<()> {
        if self.files.len() == MAX_PASSED_FILES || name.len() > MAX_NAME_BYTES {
            return Err(io::Error::other(format!(
                "a task may pass at most {MAX_PASSED_FILES} files, with names of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        self.files.push((name.into(), file));
        Ok(())
    }

    /// Makes these the files of the task that the workspace runs next. This blocks.
    pub fn finish(self, number: TaskNumber, attempt: u32) -> io::Result<()> {
        let inner = &self.workspace.0;
        inner.sandbox().empty_files(&[STDOUT_FILE, STDERR_FILE, ANSWER_FILE])?;
        inner.measured.reset();
        let mut unstarted = inner.unstarted.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(spec) = inner.spec_of_warm_process.lock().unwrap_or_else(PoisonError::into_inner).take() {
            let (sender, cues) = mpsc::channel(1);
            *inner.cues.lock().unwrap_or_else(PoisonError::into_inner) = sender;
            *unstarted = Some(UnstartedTask { spec, has_process: true, cues });
        }
        let task = unstarted.as_mut().ok_or_else(|| io::Error::other("its process has ended"))?;
        task.spec.warm = Some(WarmTask { number, attempt, files: self.files });
        Ok(())
    }
}

/// True if the workspace's process has answered its last task, and waits for another.
pub fn has_warm_process(workspace: &Workspace) -> bool {
    workspace.0.sandbox().supervisor.try_lock().is_ok_and(|supervisor| supervisor.has_warm_process())
}
