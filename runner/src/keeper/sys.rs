//! The `pre_exec` hook that turns a fork into a keeper, and the raw calls made inside it.
//!
//! All of this crate's unsafe code is here. The calls assume a process with one thread that never returns
//! to the node's code, which is why they are private to the keeper.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, WaitOptions};
use tokio::process::Command;

use super::{Namespaces, Plan};

const STACK_BYTES: usize = 256 << 10;

/// Makes the process that `command` forks a keeper. The command's own program is never executed.
pub(crate) fn install(command: &mut Command, plan: Arc<Plan>) {
    // SAFETY: `keep` only makes system calls on data prepared before the fork: it neither allocates nor
    // locks. It closes descriptors that others own, but the process exits before any owner runs again.
    unsafe {
        command.pre_exec(move || {
            plan.keep();
            libc::_exit(0)
        });
    }
}

/// Strings as `execve` takes them.
pub(super) struct Strings {
    /// Ends with a null. `AtomicPtr` is laid out as a pointer, and may be sent between threads.
    pointers: Vec<AtomicPtr<c_char>>,
    _owned: Vec<CString>,
}

impl Strings {
    pub(super) fn new(owned: Vec<CString>) -> Self {
        let pointers = owned.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]);
        Self { pointers: pointers.map(AtomicPtr::new).collect(), _owned: owned }
    }
}

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn check(result: c_int) -> Result<c_int, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

/// Blocks every signal, and forgets the node's handlers and what it ignores.
pub(super) fn hold_signals() {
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

pub(super) fn release_signals() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: the set is emptied before it is read.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

/// A descriptor that is readable while `SIGCHLD` is pending.
pub(super) fn child_exits() -> Result<OwnedFd, Errno> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is emptied before it is read, and the new descriptor has no other owner.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        check(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Closes all but the standard descriptors, so that no keeper holds the node's ports or locks.
pub(super) fn close_inherited() {
    // SAFETY: the descriptors' owners never run in this process; see `install`.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, c_int::MAX, 0) != 0 {
            // Linux before 5.9.
            let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            for fd in 3..limit.min(1 << 20) {
                libc::close(fd as c_int);
            }
        }
    }
}

pub(super) fn unshare(Namespaces { user, pid }: Namespaces) -> Result<(), Errno> {
    let optional = if user { libc::CLONE_NEWUSER } else { 0 } | if pid { libc::CLONE_NEWPID } else { 0 };
    // SAFETY: these flags affect neither memory nor descriptors.
    check(unsafe { libc::unshare(libc::CLONE_NEWNS | optional) }).map(drop)
}

/// The source also names the type, which only a mount of `proc` looks at.
pub(super) fn mount(source: &CStr, target: &CStr, flags: c_ulong) -> Result<(), Errno> {
    // SAFETY: the strings end in NUL, and the data may be null.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, ptr::null()) })
        .map(drop)
}

pub(super) fn unmount(target: &CStr) -> Result<(), Errno> {
    // SAFETY: the string ends in NUL.
    check(unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) }).map(drop)
}

/// Returns only if it fails. A script with no `#!` line goes to `sh`, as it would from a shell.
pub(super) fn execute(path: &CStr, argv: &Strings, env: &Strings) -> Errno {
    // SAFETY: both arrays end in a null, and point to strings that their `Strings` own.
    unsafe { libc::execvpe(path.as_ptr(), argv.pointers.as_ptr().cast(), env.pointers.as_ptr().cast()) };
    last_errno()
}

/// Runs `body` in a child process, and waits until that has exited.
pub(super) fn run_child(mut body: &mut dyn FnMut()) -> Result<(), Errno> {
    // SAFETY: until the child is gone this process only waits, with every signal blocked. `CLONE_VFORK`
    // would do the same, but its wait counts towards the machine's load average.
    let child = unsafe { clone(0, STACK_BYTES, &mut body) }?;
    while matches!(rustix::process::waitpid(Some(child), WaitOptions::empty()), Err(Errno::INTR)) {}
    Ok(())
}

/// Runs `body` in a child process, and waits until that has exited or executed a program with `argv`.
pub(super) fn spawn_child(argv: &Strings, mut body: &mut dyn FnMut()) -> Result<Pid, Errno> {
    // `execvpe` copies the pointers onto the stack for `sh`.
    let stack_bytes = (STACK_BYTES + size_of_val(argv.pointers.as_slice())).next_multiple_of(16);
    // SAFETY: `CLONE_VFORK` suspends this process for as long as the child uses its memory.
    unsafe { clone(libc::CLONE_VFORK, stack_bytes, &mut body) }
}

/// Starts a child that shares this process's memory, which spares copying the node's page tables again.
///
/// # Safety
///
/// Until the child has exited or executed a program, `body` must live and the caller must touch no memory
/// but its own stack frame.
unsafe fn clone(flags: c_int, stack_bytes: usize, body: &mut &mut dyn FnMut()) -> Result<Pid, Errno> {
    extern "C" fn enter(body: *mut c_void) -> c_int {
        // SAFETY: this is the reference that `clone` was given, and its caller is not using it.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the stack is a new mapping that lasts as long as the keeper, and it grows down from its end.
    let child = unsafe {
        let stack = libc::mmap(ptr::null_mut(), stack_bytes, access, kind, -1, 0);
        if stack == libc::MAP_FAILED {
            return Err(last_errno());
        }
        let flags = flags | libc::CLONE_VM | libc::SIGCHLD;
        libc::clone(enter, stack.byte_add(stack_bytes), flags, ptr::from_mut(body).cast())
    };
    Pid::from_raw(check(child)?).ok_or(Errno::CHILD)
}
