//! The seccomp filters, which forbid tasks some system calls.
//!
//! Installing a filter is slow, so the supervisor does it once, and tasks inherit the filters. The filters
//! must therefore allow mounts and most namespaces, which the supervisor needs. Those calls take capabilities
//! that a task does not have, and cannot get without a new user namespace.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::or_cannot::OrCannot;

/// These calls fail as if the kernel lacked them, so that programs fall back on others. `clone3` is among
/// them because a filter cannot read its flags.
const ABSENT_CALLS: [i64; 21] = [
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_clone3,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_quotactl,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];
/// The x32 calls have the numbers from this one on. They would get round a list of x86-64's numbers.
const FIRST_X32_CALL: u32 = 0x4000_0000;
/// The supervisor's process id, where it has a PID namespace.
const SUPERVISOR_PID: i32 = 1;

/// The rules for each system call. A call with an empty list matches whatever its arguments are.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Installs the filters in the calling process. Set `allows_ip` for tasks that have a network namespace, or
/// may use the host's network.
pub(super) fn install_filters(allows_ip: bool) -> Result<(), String> {
    for filter in [absent_calls_filter(), denied_calls_filter(allows_ip)] {
        let filter = filter.or_cannot("compile the seccomp filter")?;
        seccompiler::apply_filter(&filter).or_cannot("install the seccomp filter")?;
    }
    Ok(())
}

/// Makes the filter for the calls that fail with `ENOSYS`.
fn absent_calls_filter() -> Result<BpfProgram, BackendError> {
    let rules = Rules::from(ABSENT_CALLS.map(|call| (call, Vec::new())));
    Ok([reject_x32_calls(), compile(rules, libc::ENOSYS)?].concat())
}

/// Makes the filter for the calls that fail with `EPERM` if they have certain arguments.
fn denied_calls_filter(allows_ip: bool) -> Result<BpfProgram, BackendError> {
    let makes_user_namespace = int_argument(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)?;

    // Some other families of sockets, such as vsock, are not confined by a network namespace.
    let mut allowed_families = vec![libc::AF_UNIX, libc::AF_NETLINK];
    if allows_ip {
        allowed_families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    let is_other_family = allowed_families.into_iter().map(|family| int_argument(0, Ne, family));
    let is_other_family = is_other_family.collect::<Result<Vec<_>, _>>()?;

    // A task's file lease on a mounted input would hold up the node when the node opens that file.
    let takes_file_lease = int_argument(1, Eq, libc::F_SETLEASE)?;

    // A task may run as the same user as its supervisor. With lower resource limits, the supervisor could
    // no longer measure the task.
    let targets_supervisor = int_argument(0, Eq, SUPERVISOR_PID)?;
    let sets_new_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;

    let mut rules = Rules::new();
    for (call, conditions) in [
        (libc::SYS_clone, vec![makes_user_namespace.clone()]),
        (libc::SYS_unshare, vec![makes_user_namespace]),
        (libc::SYS_socket, is_other_family.clone()),
        (libc::SYS_socketpair, is_other_family),
        (libc::SYS_fcntl, vec![takes_file_lease]),
        (libc::SYS_prlimit64, vec![targets_supervisor, sets_new_limit]),
    ] {
        rules.insert(call, vec![SeccompRule::new(conditions)?]);
    }
    compile(rules, libc::EPERM)
}

/// Makes a condition on the argument at `index`, which is a C `int`.
fn int_argument(index: u8, comparison: SeccompCmpOp, value: i32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64)
}

/// Compiles a filter that fails the matching calls with `errno`, and allows all others.
fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture)?
        .try_into()
}

/// Makes the start of a filter. It fails each x32 call with `ENOSYS`, and leaves other calls to the rest.
fn reject_x32_calls() -> BpfProgram {
    let instruction = |code: u32, skip_if_false, operand| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: operand,
    };
    vec![
        // This loads the call's number, which is at offset 0 of a filter's input.
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, FIRST_X32_CALL),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}
