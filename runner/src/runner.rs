//! The folder that holds every task's, and what isolation the machine allows.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use troc_model::{Output, Text};

use crate::keeper::{Namespaces, Plan, Program, Step, c_string};
use crate::layout::Layout;
use crate::{PrepareError, Settings, Terms, Trust, Workspace, folder, process};

/// Best first. A container that masks parts of `/proc` allows mounts, but no new `/proc`.
const CANDIDATES: [Namespaces; 3] = [
    Namespaces { user: false, pid: true },
    Namespaces { user: true, pid: true },
    Namespaces { user: true, pid: false },
];

/// Makes the folders that tasks run in.
pub struct Runner {
    root: PathBuf,
    namespaces: Result<Namespaces, String>,
    next: AtomicU64,
}

impl Runner {
    /// Takes over `root`, removing what an earlier run left there, and probes once what isolation the
    /// machine allows.
    pub fn new(root: &Path, _node_home: &Path, _settings: Settings) -> io::Result<Self> {
        let mut runner = Self::without_namespaces(root)?;
        for candidate in CANDIDATES {
            runner.namespaces = process::rehearse(probe(&runner.root, candidate)?).map(|()| candidate);
            if runner.namespaces.is_ok() {
                break;
            }
        }
        tracing::debug!(namespaces = ?runner.namespaces, "probed isolation");
        Ok(runner)
    }

    /// Like [`new`](Self::new) on a machine that denies namespaces.
    pub fn without_namespaces(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        fs::set_permissions(root, Permissions::from_mode(0o700))?;
        for entry in root.read_dir()? {
            let path = entry?.path();
            if let Err(error) = folder::remove(&path) {
                tracing::warn!(path = %path.display(), %error, "cannot remove an old task's folder");
            }
        }
        Ok(Self { root: root.canonicalize()?, namespaces: Err("they are turned off".into()), next: 0.into() })
    }

    /// Why tasks get no namespaces, if so. Their inputs are then private copies that they can change, and
    /// absolute paths are refused.
    pub fn namespaces_denied(&self) -> Option<&str> {
        self.namespaces.as_ref().err().map(String::as_str)
    }

    /// Blocking. Changes the settings for later tasks.
    pub fn configure(&self, _settings: Settings) {}

    /// Why tasks do not get the full sandbox, if so.
    pub fn weakness(&self) -> Option<String> {
        Some("tasks get only mount and PID namespaces".into())
    }

    /// One line on what confines tasks.
    pub fn protections(&self) -> String {
        "no Landlock, no cgroup".into()
    }

    /// Whether a path exists and a task would see it.
    pub fn offers(&self, path: &Path, _trust: Trust) -> bool {
        path.exists()
    }

    /// Blocking. Checks a task's paths and makes its folder.
    pub fn prepare(
        &self,
        inputs: &[Text],
        outputs: &[Output],
        _terms: Terms,
    ) -> Result<Workspace, PrepareError> {
        let namespaces = self.namespaces.as_ref().ok().copied();
        let layout = Layout::new(inputs, outputs, namespaces.is_some())?;
        loop {
            let top = self.root.join(self.next.fetch_add(1, Ordering::Relaxed).to_string());
            match fs::create_dir(&top) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return Ok(made.and_then(|()| Workspace::new(top, layout, namespaces))?),
            }
        }
    }
}

/// Some systems let a user namespace be made and then deny its use, so the probe mounts something too.
fn probe(root: &Path, namespaces: Namespaces) -> io::Result<Plan> {
    let program = Program::new(&[root.join("absent").as_path().into()], &BTreeMap::new())?;
    Ok(Plan::new(Some(namespaces), vec![Step::ReadOnly(c_string(root)?)], program))
}
