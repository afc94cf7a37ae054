//! The files that a process of this machine may be writing through its memory, as `numpy.memmap` does.
//!
//! Only the first write to a mapped page changes the file's times. Later ones leave no sign.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

/// A file's time of change may be this much earlier than the change.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(10);

/// When the processes were last looked at, and the inodes that they had mapped.
static LAST_LOOK: Mutex<Option<(SystemTime, HashSet<u64>)>> = Mutex::new(None);

/// Whether a file that last changed at `changed_at` may have been mapped for writing ever since.
///
/// The devices are not compared, because some file systems give a file and its mapping different ones.
pub(crate) fn may_be_mapped(inode: u64, changed_at: SystemTime) -> bool {
    let mut last_look = LAST_LOOK.lock();
    last_look.take_if(|(looked_at, _)| *looked_at < changed_at + FILE_CLOCK_LAG);
    last_look.get_or_insert_with(|| (SystemTime::now(), mapped_inodes())).1.contains(&inode)
}

/// A process of another user, or of another machine, is not seen.
fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let maps = fs::read(process.path().join("maps")).unwrap_or_default();
        // A line is like `7f00-7f10 rw-s 00000000 fe:00 1234 /data/array`, where `s` stands for shared.
        for line in String::from_utf8_lossy(&maps).lines() {
            let mut fields = line.split_ascii_whitespace();
            if fields.nth(1).is_some_and(|rights| rights.contains('w') && rights.ends_with('s')) {
                inodes.extend(fields.nth(2).and_then(|inode| inode.parse::<u64>().ok()));
            }
        }
    }
    inodes
}
