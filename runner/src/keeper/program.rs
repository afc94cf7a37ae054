//! Finds and executes a task's program.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use troc_model::Text;

use super::sys::{self, Strings};

const BUSY_TRIES: usize = 200;
const BUSY_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Program {
    /// Where it may be, in the order of the task's `PATH`.
    candidates: Vec<CString>,
    argv: Strings,
    env: Strings,
}

impl Program {
    pub(super) fn new(argv: &[Text], env: &BTreeMap<Text, Text>) -> io::Result<Self> {
        let name = argv.first().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| io::Error::other("the command is empty"))?;
        let search = env.get(&"PATH".into()).filter(|_| !name.contains(&b'/'));
        let folders = std::env::split_paths(search.map_or(OsStr::new(""), Text::as_os_str));
        let candidates = folders.map(|folder| match folder.as_os_str().is_empty() && search.is_some() {
            true => c_string(Path::new(".").join(name.as_path())),
            false => c_string(folder.join(name.as_path())),
        });
        let variables = env.iter().map(|(name, value)| match name.is_empty() || name.contains(&b'=') {
            true => Err(io::Error::other(format!("`{name}` is not a name for a variable"))),
            false => c_string([name.as_os_str(), value.as_os_str()].join(OsStr::new("="))),
        });
        Ok(Self {
            candidates: candidates.collect::<io::Result<_>>()?,
            argv: Strings::new(
                argv.iter().map(|word| c_string(word.as_os_str())).collect::<io::Result<_>>()?,
            ),
            env: Strings::new(variables.collect::<io::Result<_>>()?),
        })
    }

    /// Returns only if no candidate can be executed.
    pub(super) fn execute(&self) -> Errno {
        let mut reason = Errno::NOENT;
        for candidate in &self.candidates {
            let mut errno = sys::execute(candidate, &self.argv, &self.env);
            // A fork elsewhere in the node may still hold the descriptor that this file was written by.
            for _ in 0..BUSY_TRIES {
                if errno != Errno::TXTBSY {
                    break;
                }
                let _ = rustix::thread::nanosleep(&BUSY_PAUSE.try_into().unwrap_or_default());
                errno = sys::execute(candidate, &self.argv, &self.env);
            }
            match errno {
                Errno::NOENT | Errno::NOTDIR => {}
                // A folder in `PATH` that is closed to the node says nothing about the program.
                Errno::ACCESS if rustix::fs::stat(candidate).is_err() => {}
                Errno::ACCESS => reason = errno,
                _ => return errno,
            }
        }
        reason
    }
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| io::Error::other("an argument or a variable holds a NUL byte"))
}
