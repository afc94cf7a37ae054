//! Where the home folder is if the user names none.
//!
//! The *usual* home is `troc` in the user's state folder. Several machines may share that folder, and each
//! needs a home of its own. So `troc-machines`, beside the usual home, has an entry for each machine that
//! cannot use the usual one. The entry is a link to a home on the machine's local disk. On a machine without
//! such a disk, the entry is the home itself.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use troc_model::Digest;

use super::Home;
use super::file_system::FileSystem;
use super::lock::TIME_TO_RECORD_MACHINE;
use super::machine::Machine;
use super::temporary::{LASTING_TEMPORARY_FOLDER, is_own_folder};

/// A home for this machine that has yet to be created.
#[derive(Clone, Debug)]
pub(super) struct NewPlace {
    /// The machine's entry in `troc-machines`.
    entry: PathBuf,
    /// Why the machine cannot use the usual home.
    pub(super) reason: String,
}

impl NewPlace {
    /// Makes the machine's entry lead to its home, which exists.
    pub(super) fn register(&self, root: &Path) -> io::Result<()> {
        if self.entry == root || self.entry.read_link().is_ok_and(|target| target == root) {
            return Ok(());
        }
        if let Some(machines) = self.entry.parent() {
            super::create_private_folder(machines)?;
        }
        match std::os::unix::fs::symlink(root, &self.entry) {
            // Another command on this machine has made the same link.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }
}

/// Finds this machine's home, or chooses a place for it. Nothing is created.
pub(super) fn find() -> Option<Home> {
    let state = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::path::absolute(std::env::home_dir()?).ok()?.join(".local/state"),
    };
    let usual = Home::at(state.join("troc"));
    let machines = state.join("troc-machines");
    let this = Machine::this();
    let entry = machines.join(this.file_name());
    if let Some(home) = home_of_entry(&entry) {
        return Some(home);
    }

    let has_usual_home = usual.root.symlink_metadata().is_ok();
    let entries = fs::read_dir(&machines).into_iter().flatten().flatten();
    let mut homes: Vec<Home> = entries.filter_map(|entry| home_of_entry(&entry.path())).collect();
    homes.retain(|home| home.last_machine().is_some());
    if has_usual_home {
        homes.push(usual.clone());
    }
    if let Some(home) = likeliest_own(homes, &this) {
        return Some(home);
    }

    let reason = if has_usual_home {
        let owner = usual.last_machine().map_or("another machine".into(), |machine| machine.name);
        format!("{} belongs to {}", usual.root.display(), owner.escape_debug())
    } else {
        let file_system = FileSystem::of(&state);
        if !file_system.is_networked() {
            return Some(usual);
        }
        format!("{} is on a network file system ({})", state.display(), file_system.kind)
    };
    Some(new_home(entry, reason))
}

/// The home that an entry of `troc-machines` stands for, if that home is on this machine's disks.
fn home_of_entry(entry: &Path) -> Option<Home> {
    match entry.read_link() {
        Ok(target) => is_own_folder(&target).then(|| Home::at(target)),
        Err(_) => entry.is_dir().then(|| Home::at(entry.into())),
    }
}

/// Of the homes that may be this machine's, the one whose last machine is most like this one. A home of version
/// 0.1.0 names no machine, and so may be any machine's.
fn likeliest_own(homes: Vec<Home>, this: &Machine) -> Option<Home> {
    let mut candidates = Vec::new();
    for home in homes {
        match home.last_machine() {
            Some(last) if !last.may_be(this) => {}
            last => candidates.push((last.map_or(0, |last| last.differences(this)), home)),
        }
    }
    candidates.sort_by_key(|(differences, _)| *differences);
    candidates.into_iter().map(|(_, home)| home).find(|home| !is_used_elsewhere(home))
}

fn is_used_elsewhere(home: &Home) -> bool {
    if home.other_machine_in_use().is_none() {
        return false;
    }
    std::thread::sleep(TIME_TO_RECORD_MACHINE);
    home.other_machine_in_use().is_some()
}

/// Chooses the local disk if it can, and else the machine's entry itself.
fn new_home(entry: PathBuf, reason: String) -> Home {
    let disk = Path::new(LASTING_TEMPORARY_FOLDER);
    let user = rustix::process::geteuid().as_raw();
    let local = disk.join(format!("troc-{user}-{:.8}", Digest::of(entry.as_os_str().as_bytes())));
    let is_usable = FileSystem::of(disk).is_local_disk()
        && rustix::fs::access(disk, rustix::fs::Access::WRITE_OK).is_ok()
        && (local.symlink_metadata().is_err() || is_own_folder(&local));
    // A link that is left here leads to a home that has been deleted, and whose name another user may have
    // taken. So a home in the shared folder needs another entry.
    let entry = if !is_usable && entry.is_symlink() { entry.with_extension("shared") } else { entry };
    let root = if is_usable { local } else { entry.clone() };
    Home { root, new_place: Some(NewPlace { entry, reason }) }
}
