//! Kills the processes of a task whose supervisor was killed, where no PID namespace does that.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::layout::{HOME_FOLDER, TMPDIR_FOLDER};

/// A process may fork just before it is killed, so the search is repeated until it finds none.
const MAX_ROUNDS: usize = 200;
const ROUND_DELAY: Duration = Duration::from_millis(10);

/// Kills each process that is in the supervisor's session, or that has the task's `HOME` or `TMPDIR`.
/// The supervisor must not have been reaped, so that no other session can have its id. This blocks.
pub(crate) fn kill_all(supervisor: Pid, task_folder: &Path) {
    let variables = [("HOME=", HOME_FOLDER), ("TMPDIR=", TMPDIR_FOLDER)]
        .map(|(name, place)| [name.as_bytes(), task_folder.join(place).as_os_str().as_bytes()].concat());
    let has_task_variable = |process: &Path| {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|found| variables.iter().any(|variable| variable == found))
    };
    for _ in 0..MAX_ROUNDS {
        let mut killed_any = false;
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let id = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            let Some(id) = id else { continue };
            let Some(session) = session_if_alive(&entry.path()) else { continue };
            if session == supervisor.as_raw_pid() || has_task_variable(&entry.path()) {
                killed_any |= kill_process(id, Signal::KILL).is_ok();
            }
        }
        if !killed_any {
            return;
        }
        std::thread::sleep(ROUND_DELAY);
    }
}

fn session_if_alive(process: &Path) -> Option<i32> {
    let stat = fs::read(process.join("stat")).ok()?;
    // After the name in brackets come the state, the parent, the process group and the session.
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let is_zombie = fields.next()? == "Z";
    if is_zombie { None } else { fields.nth(2)?.parse().ok() }
}
