//! The system calls that no task may make.
//!
//! Installing a filter is slow, so the keeper does it once and tasks inherit it. It therefore allows mounts
//! and namespaces, which take capabilities that a task neither has nor, without a user namespace, can get.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::OrCannot;

/// These look absent, so that programs fall back on others. A filter cannot read the flags of `clone3`.
const ABSENT: [i64; 21] = [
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
/// From here on, numbers are those of the x32 calls, which would get round a list of x86-64's.
const FIRST_X32_CALL: u32 = 0x4000_0000;

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// `allows_ip` is for tasks that have a network namespace, or may use the host's.
pub(super) fn install(allows_ip: bool) -> Result<(), String> {
    let absent = compile(ABSENT.map(|call| (call, Vec::new())).into(), libc::ENOSYS);
    let denied = denied(allows_ip).and_then(|rules| compile(rules, libc::EPERM));
    let absent = absent.map(|program| [without_x32(), program].concat());
    for program in [absent, denied] {
        let program = program.or_cannot("compile the seccomp filter")?;
        seccompiler::apply_filter(&program).or_cannot("install the seccomp filter")?;
    }
    Ok(())
}

fn denied(allows_ip: bool) -> Result<Rules, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let int =
        |index, test, value: i32| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64);
    let rule = |conditions| SeccompRule::new(conditions).map(|rule| vec![rule]);
    let new_user = || rule(vec![int(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)?]);
    // Other families, such as vsock, know nothing of network namespaces.
    let ip = [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| allows_ip);
    let families = [libc::AF_UNIX, libc::AF_NETLINK].into_iter().chain(ip);
    let other_family = || rule(families.clone().map(|family| int(0, Ne, family)).collect::<Result<_, _>>()?);
    let sets_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?;
    Ok(Rules::from([
        (libc::SYS_clone, new_user()?),
        (libc::SYS_unshare, new_user()?),
        (libc::SYS_socket, other_family()?),
        (libc::SYS_socketpair, other_family()?),
        // A lease on a lent file would hold up the node when it opens that.
        (libc::SYS_fcntl, rule(vec![int(1, Eq, libc::F_SETLEASE)?])?),
        // The keeper may be of the same user, and lower limits would blind it.
        (libc::SYS_prlimit64, rule(vec![int(0, Eq, 1)?, sets_limit])?),
    ]))
}

fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture)?
        .try_into()
}

fn without_x32() -> BpfProgram {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        // The call's number comes first in what a filter is given.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, FIRST_X32_CALL),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}
