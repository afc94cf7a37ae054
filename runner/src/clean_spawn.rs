//! Starting a process that gets none of this process's descriptors or signal settings.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{fs, io, ptr};

/// Spawns a command with only its three standard descriptors, and with no signal ignored or blocked.
pub fn spawn_clean(command: &mut Command) -> io::Result<Child> {
    let mut descriptors: Vec<c_int> = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        let descriptor = entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
        if descriptor > libc::STDERR_FILENO {
            descriptors.push(descriptor);
        }
    }
    let last_signal = libc::SIGRTMAX();
    // SAFETY: between the fork and the exec, the closure allocates nothing, and calls only functions that are
    // safe in a signal handler. It closes no descriptor, and it empties the set of signals before that is read.
    unsafe {
        command.pre_exec(move || {
            for &descriptor in &descriptors {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            for signal in 1..=last_signal {
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut no_signals = MaybeUninit::uninit();
            libc::sigemptyset(no_signals.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, no_signals.as_ptr(), ptr::null_mut());
            Ok(())
        });
    }
    command.spawn()
}
