//! A node's own disk: an ext4 image on a loop device, which the kernel frees when the lab ends.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use troc_model::units::Size;

use crate::process;

const DISK_SIZE: Size = Size::mib(256);
/// What must be free on the machine besides the images, for inputs, results and logs, and to spare.
const SPARE_ROOM: Size = Size::mib(1024);

/// Refuses a folder in which full images would fill the machine's own disk.
pub(super) fn ensure_room(folder: &Path, disks: u8) -> Result<()> {
    let (free, needed) = (Size(free_bytes(folder)?), Size(u64::from(disks) * DISK_SIZE.0 + SPARE_ROOM.0));
    ensure!(
        free.0 >= needed.0,
        "the soak needs {needed} in {}, and {free} are free; choose another folder with --dir",
        folder.display()
    );
    Ok(())
}

fn free_bytes(folder: &Path) -> Result<u64> {
    let disk = statvfs(folder)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

pub(super) struct Disk {
    root: PathBuf,
}

impl Disk {
    /// Makes a disk, and shows one of its folders at `home`.
    pub(super) fn mount(home: &Path) -> Result<Self> {
        let (image, root) = (home.with_extension("img"), home.with_extension("disk"));
        File::create(&image)?.set_len(DISK_SIZE.0)?;
        // With no blocks set aside for root, a full disk is full for a node that runs as root.
        let options = ["-q", "-m", "0", "-b", "4096"];
        process::output("mkfs.ext4", Command::new("mkfs.ext4").args(options).arg(&image))?;
        fs::create_dir(&root)?;
        process::output("mount", Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&root))
            .context("a soak needs loop devices, which a container often lacks")?;
        DirBuilder::new().mode(0o700).create(root.join("home"))?;
        fs::create_dir(home)?;
        rustix::mount::mount_bind(root.join("home"), home)?;
        Ok(Self { root })
    }

    pub(super) fn free_bytes(&self) -> Result<u64> {
        free_bytes(&self.root)
    }

    /// This counts files that are deleted but still open, too.
    pub(super) fn used_bytes(&self) -> Result<u64> {
        let disk = statvfs(&self.root)?;
        Ok((disk.f_blocks - disk.f_bfree) * disk.f_frsize)
    }

    /// Takes room, as another user of the disk would, until no more than this is free.
    pub(super) fn fill_until(&self, free_bytes: u64) -> Result<()> {
        let excess = self.free_bytes()?.saturating_sub(free_bytes);
        if excess == 0 {
            return Ok(());
        }
        let filler = match File::options().append(true).create(true).open(self.filler()) {
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => return Ok(()),
            opened => opened?,
        };
        match fallocate(&filler, FallocateFlags::empty(), filler.metadata()?.len(), excess) {
            // The node has written meanwhile, and ext4 keeps what it could allocate.
            Ok(()) | Err(Errno::NOSPC) => Ok(()),
            Err(error) => Err(error).context("cannot fill a node's disk"),
        }
    }

    /// Gives back what [`Self::fill_until`] took.
    pub(super) fn unfill(&self) -> Result<()> {
        if self.filler().exists() {
            fs::remove_file(self.filler())?;
        }
        Ok(())
    }

    fn filler(&self) -> PathBuf {
        self.root.join("filler")
    }
}
