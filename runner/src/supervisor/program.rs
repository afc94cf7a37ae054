//! Finds and executes a task's program.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use troc_model::Text;

use super::sys::{self, CStringArray};

/// How often to try again, and after what delay, while a program's file is open for writing.
const BUSY_RETRIES: usize = 200;
const BUSY_DELAY: Duration = Duration::from_millis(5);

/// A command that is ready to be executed without allocating.
pub(super) struct Program {
    /// The paths at which the program may be, in the order of the task's `PATH`.
    candidates: Vec<CString>,
    argv: CStringArray,
    env: CStringArray,
}

impl Program {
    pub(super) fn new(argv: &[Text], env: &BTreeMap<Text, Text>) -> io::Result<Self> {
        let Some(name) = argv.first().filter(|name| !name.is_empty()) else {
            return Err(io::Error::other("the command is empty"));
        };
        let candidates = candidate_paths(name, env.get(&"PATH".into()))?;
        let argv = argv.iter().map(|word| c_string(word.as_os_str())).collect::<io::Result<_>>()?;
        let env = env.iter().map(|(name, value)| variable(name, value)).collect::<io::Result<_>>()?;
        Ok(Self { candidates, argv: CStringArray::new(argv), env: CStringArray::new(env) })
    }

    /// Replaces the calling process with the program. Returns only if no candidate can be executed.
    pub(super) fn execute(&self) -> Errno {
        let mut reason = Errno::NOENT;
        for candidate in &self.candidates {
            match self.execute_when_not_busy(candidate) {
                Errno::NOENT | Errno::NOTDIR => {}
                // A folder in `PATH` that the task may not enter says nothing about the program.
                Errno::ACCESS if rustix::fs::stat(candidate).is_err() => {}
                Errno::ACCESS => reason = Errno::ACCESS,
                errno => return errno,
            }
        }
        reason
    }

    /// Executes one path, and tries again while the file is open for writing. A fork elsewhere in the node
    /// may briefly hold the descriptor through which the file was written.
    fn execute_when_not_busy(&self, path: &CStr) -> Errno {
        let mut errno = sys::execute(path, &self.argv, &self.env);
        for _ in 0..BUSY_RETRIES {
            if errno != Errno::TXTBSY {
                break;
            }
            let _ = rustix::thread::nanosleep(&BUSY_DELAY.try_into().unwrap_or_default());
            errno = sys::execute(path, &self.argv, &self.env);
        }
        errno
    }
}

/// Lists the paths at which a shell would look for a program.
fn candidate_paths(name: &Text, search_path: Option<&Text>) -> io::Result<Vec<CString>> {
    let Some(search_path) = search_path.filter(|_| !name.contains(&b'/')) else {
        return Ok(vec![c_string(name.as_os_str())?]);
    };
    let mut candidates = Vec::new();
    for folder in std::env::split_paths(search_path.as_os_str()) {
        // An empty entry in `PATH` means the working folder.
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
        candidates.push(c_string(folder.join(name.as_path()))?);
    }
    Ok(candidates)
}

/// Writes a variable as `NAME=VALUE`.
fn variable(name: &Text, value: &Text) -> io::Result<CString> {
    if name.is_empty() || name.contains(&b'=') {
        return Err(io::Error::other(format!("`{name}` is not a name for a variable")));
    }
    c_string([name.as_os_str(), value.as_os_str()].join(OsStr::new("=")))
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| io::Error::other("an argument or a variable holds a NUL byte"))
}
