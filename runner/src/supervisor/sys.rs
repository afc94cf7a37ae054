//! The system calls that have no safe wrapper.
//!
//! This crate's unsafe code is here and in `clean_spawn`. The functions that only the supervisor can call
//! assume that the process has one thread.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::ptr;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::path::Arg;
use rustix::process::{Pid, Resource};

/// The first descriptor after stdin, stdout and stderr.
const FIRST_OTHER_DESCRIPTOR: c_int = 3;
/// Where descriptors must be closed one by one, none from this number on is tried.
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// A list of strings in the form that `execve` takes.
pub(super) struct CStringArray {
    /// A pointer to each string in `_owned`, and then a null pointer.
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStringArray {
    pub(super) fn new(owned: Vec<CString>) -> Self {
        Self {
            pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(),
            _owned: owned,
        }
    }
}

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn check(result: c_int) -> Result<c_int, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

/// Blocks every signal, and gives every signal its default action.
pub(super) fn block_all_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read, and no handler is installed.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut());
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is emptied before it is read.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Blocks these signals, and unblocks all others.
pub(super) fn block_only(signals: &[c_int]) {
    // SAFETY: the call only reads the set.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &signal_set(signals), ptr::null_mut()) };
}

/// Returns a descriptor that is readable while one of these signals is pending. Reading it never blocks.
pub(super) fn signal_descriptor(signals: &[c_int]) -> Result<OwnedFd, Errno> {
    let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
    // SAFETY: the call only reads the set, and the new descriptor has no other owner.
    unsafe { check(libc::signalfd(-1, &signal_set(signals), flags)).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Closes all but the standard descriptors, so that no supervisor holds the node's ports or locks.
pub(super) fn close_inherited_descriptors() {
    // SAFETY: this is called in two cases. When a supervisor starts, no value owns a descriptor yet. When a
    // task's process is about to execute its program, no owner of a descriptor runs in that process again.
    unsafe {
        if libc::syscall(libc::SYS_close_range, FIRST_OTHER_DESCRIPTOR, c_int::MAX, 0) != 0 {
            // Linux before 5.9 has no `close_range`.
            let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            for descriptor in FIRST_OTHER_DESCRIPTOR..limit.min(MAX_DESCRIPTORS) as c_int {
                libc::close(descriptor);
            }
        }
    }
}

/// Moves the calling process into new namespaces, of the kinds that the `CLONE_NEW*` flags name.
pub(super) fn unshare(flags: c_int) -> Result<(), Errno> {
    // SAFETY: new namespaces affect neither memory nor descriptors.
    check(unsafe { libc::unshare(flags) }).map(drop)
}

/// Forks, with the child in new namespaces of the kinds that the `CLONE_NEW*` flags name. Returns the child's
/// id in the parent, and `None` in the child.
pub(super) fn fork_into_namespaces(flags: c_int) -> Result<Option<Pid>, Errno> {
    let flags = c_long::from(flags | libc::SIGCHLD);
    let null = ptr::null_mut::<c_void>();
    // SAFETY: the child gets a copy of all memory, in which no lock is held as there is no other thread.
    let child = unsafe { libc::syscall(libc::SYS_clone, flags, null, null, null, null) };
    check(child as c_int).map(Pid::from_raw)
}

/// Adds `MOUNT_ATTR_*` restrictions to a mount, and if `is_recursive` to the mounts beneath it.
pub(super) fn restrict_mount(mount: &Path, attributes: u64, is_recursive: bool) -> Result<(), Errno> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(&change);
    mount.into_with_c_str(|mount| {
        // SAFETY: the path ends in NUL, and the structure has the size that is given.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                mount.as_ptr(),
                flags,
                &raw const change,
                size,
            )
        };
        check(result as c_int).map(drop)
    })
}

pub(super) fn bring_up_loopback() -> Result<(), Errno> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros are a valid `ifreq`, which is the type that this `ioctl` takes.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)).map(drop)
    }
}

/// If the caller is the first process of a PID namespace, signals every other process there and returns true.
/// Otherwise it does nothing, and returns false.
pub(super) fn signal_pid_namespace(signal: rustix::process::Signal) -> bool {
    let is_first = rustix::process::getpid().is_init();
    if is_first {
        // SAFETY: the call touches no memory.
        unsafe { libc::kill(-1, signal.as_raw()) };
    }
    is_first
}

/// True if two threads have the same memory, as a parent and its child do during `vfork`.
pub(super) fn share_memory(one: i32, other: i32) -> bool {
    const KCMP_VM: c_int = 1;
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0_usize, 0_usize) == 0 }
}

/// Gives the calling thread, and all that it starts, the disk only when nothing else wants it.
pub(super) fn use_disk_only_when_idle() -> Result<(), Errno> {
    const WHO_PROCESS: c_int = 1;
    const CLASS_IDLE: c_int = 3 << 13;
    // SAFETY: the call takes only numbers.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0, CLASS_IDLE) } as c_int).map(drop)
}

/// Returns the kernel's version of Landlock, if the kernel has one that tasks can run under.
pub(crate) fn landlock_abi() -> Option<c_long> {
    const ASK_VERSION: c_int = 1;
    // Version 1 forbids moving a file to another folder.
    const OLDEST_USABLE_ABI: c_long = 2;
    // SAFETY: with this flag the call takes no structure.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<c_void>(), 0_usize, ASK_VERSION)
    };
    (abi >= OLDEST_USABLE_ABI).then_some(abi)
}

/// True if it is certain that no process has a file open for writing.
pub(crate) fn has_no_writer(file: &File) -> bool {
    try_read_lease(file).is_ok()
}

/// True if it is certain that some process has a file open for writing.
pub(crate) fn has_writer(file: &File) -> bool {
    try_read_lease(file) == Err(Errno::AGAIN)
}

/// Takes a read lease on a file, and gives it up again. The kernel grants one only if the file has no writer.
fn try_read_lease(file: &File) -> Result<(), Errno> {
    const F_SETSIG: c_int = 10;
    let file = file.as_raw_fd();
    // SAFETY: these calls take only numbers. A lease that is broken sends `SIGURG`, which is ignored.
    unsafe {
        check(libc::fcntl(file, F_SETSIG, libc::SIGURG))?;
        check(libc::fcntl(file, libc::F_SETLEASE, libc::F_RDLCK))?;
        check(libc::fcntl(file, libc::F_SETLEASE, libc::F_UNLCK)).map(drop)
    }
}

/// Replaces the calling process with a program, and returns only if that fails. A script with no `#!` line is
/// run by `sh`, as it would be from a shell.
pub(super) fn execute(path: &CStr, argv: &CStringArray, env: &CStringArray) -> Errno {
    // SAFETY: both arrays end in a null, and point to strings that their `CStringArray` owns.
    unsafe { libc::execvpe(path.as_ptr(), argv.pointers.as_ptr(), env.pointers.as_ptr()) };
    last_errno()
}

/// The stack of a task's first process, until that process executes its program. It is never unmapped.
pub(super) struct Stack(*mut c_void);

impl Stack {
    /// To run a script with `sh`, `execvpe` copies the pointers to all arguments onto the stack. The kernel
    /// accepts at most 6 MiB of them.
    const BYTES: usize = 8 << 20;

    pub(super) fn new() -> Result<Self, Errno> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), Self::BYTES, access, kind, -1, 0) };
        if start == libc::MAP_FAILED { Err(last_errno()) } else { Ok(Self(start)) }
    }

    /// Runs `body` in a child that shares this process's memory, which spares copying page tables. Returns
    /// once the child has exited or executed a program. `body` must not call `spawn` again.
    pub(super) fn spawn(&self, mut body: &mut dyn FnMut()) -> Result<Pid, Errno> {
        extern "C" fn enter(body: *mut c_void) -> c_int {
            // SAFETY: this is the reference that `spawn` was given, and its caller is suspended.
            unsafe { (*body.cast::<&mut dyn FnMut()>())() };
            0
        }
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: `CLONE_VFORK` suspends the only thread for as long as the child uses its memory, so the
        // child may even allocate. The stack is this call's alone, and grows down from its end.
        let child =
            unsafe { libc::clone(enter, self.0.byte_add(Self::BYTES), flags, (&raw mut body).cast()) };
        Pid::from_raw(check(child)?).ok_or(Errno::CHILD)
    }
}

/// A child that has been reaped.
pub(super) struct Reaped {
    pub(super) id: Option<Pid>,
    pub(super) status: ExitStatus,
    /// The processor time of the child, and of the descendants that it has waited for.
    pub(super) cpu_time: Duration,
    /// The most that any one of those processes has had in memory, including the files that it has mapped.
    pub(super) peak_resident_bytes: u64,
}

/// Reaps any child. Gives `None` if none has ended, unless `waits` is true. The error says that there is no child.
pub(super) fn reap(waits: bool) -> Result<Option<Reaped>, Errno> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are to values of the right types, and an `rusage` of zeros is valid.
    let (id, usage) = unsafe {
        (
            libc::wait4(-1, &mut status, if waits { 0 } else { libc::WNOHANG }, usage.as_mut_ptr()),
            usage.assume_init(),
        )
    };
    if id < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::CHILD));
    }
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    Ok((id > 0).then(|| Reaped {
        id: Pid::from_raw(id),
        status: ExitStatus::from_raw(status),
        cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_resident_bytes: (usage.ru_maxrss as u64) << 10,
    }))
}
