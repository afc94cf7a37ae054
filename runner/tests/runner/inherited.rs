//! What a task inherits besides variables, and what it is told when the sandbox refuses something.

use troc_model::internal::Outcome;
use troc_runner::{Mode, Runner, Trust};

use crate::fixture::*;

#[tokio::test]
#[ignore = "needs user namespaces, python3 and a JDK"]
async fn every_task_has_a_user_name_and_a_group_name() {
    let python = "import getpass, grp, os, pwd\n\
                  print(getpass.getuser()); print(pwd.getpwuid(os.getuid()).pw_name)\n\
                  [grp.getgrgid(id) for id in [os.getgid(), *os.getgroups()]]";
    let script = format!(
        "id -un; whoami; id -Gn > /dev/null; /usr/bin/python3 -c '{python}'; \
         java -XshowSettings:properties -version 2>&1 | sed -n 's/.*user.name = //p'"
    );
    // An input in `/etc` gives the task another root, in which that folder is put together anew.
    for (trust, input) in
        [(Trust::OwnUser, "/etc/troc-test"), (Trust::Site, "a"), (Trust::Guest, "/etc/troc-test")]
    {
        let fixture = Fixture::sandboxed(trust);
        let printed = sh(&fixture.task(&[input], &[]), &script).await;
        let name = printed.lines().next().unwrap();
        assert_eq!(printed, format!("{name}\n").repeat(5));
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_guest_learns_nothing_of_the_lenders_users_and_has_its_own_home() {
    let fixture = Fixture::sandboxed(Trust::Guest);
    let names = fixture.sh("cut -d: -f1 /etc/passwd /etc/group").await;
    assert!(names.lines().all(|name| ["troc", "root", "nobody", "nogroup"].contains(&name)), "{names}");
    fixture.sh(r#"test "$(getent passwd $(id -u) | cut -d: -f6)" = "$HOME""#).await;
    fixture.assert_each_fails(&["echo >> /etc/passwd"]).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_task_starts_as_it_would_from_a_fresh_shell() {
    let script = "umask; ulimit -c; getent hosts $(uname -n) > /dev/null; echo a | cat /dev/fd/0 > /dev/shm/a; \
                  cat /dev/shm/a; exec grep SigBlk /proc/self/status";
    for trust in [Trust::OwnUser, Trust::Guest] {
        assert_eq!(Fixture::sandboxed(trust).sh(script).await, "0022\n0\na\nSigBlk:\t0000000000000000\n");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and unshare"]
async fn a_task_that_fails_to_make_a_namespace_is_told_why() {
    let command = ["unshare", "--user", "true"];
    let fixture = Fixture::sandboxed(Trust::Site);
    let task = fixture.task(&[], &[]);
    assert_eq!(run(&task, &command).await, Outcome::Exited(1));
    let stderr = read(task.stderr_path());
    assert!(
        stderr.contains("\ntroc: the sandbox lets no task make") && stderr.contains("sandbox.mode"),
        "{stderr}"
    );
    let unconfined = Fixture::with(Runner::new, Mode::None);
    assert_eq!(run(&unconfined.task(&[], &[]), &command).await, Outcome::Exited(0));
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
#[ignore = "needs user namespaces, binutils, and a kernel that runs 32-bit programs"]
async fn a_32_bit_program_is_told_why_it_was_killed() {
    let build = "printf '.globl _start\\n_start: mov $1, %%eax; xor %%ebx, %%ebx; int $0x80\\n' > a.s; \
                 as --32 a.s -o a.o; ld -m elf_i386 a.o -o old";
    let fixture = Fixture::sandboxed(Trust::Site);
    for (start, outcome) in [("exec ./old", Outcome::Signaled(31)), ("./old || exit", Outcome::Exited(159))] {
        let task = fixture.task(&[], &[]);
        assert_eq!(run(&task, &["sh", "-ec", &format!("{build}; {start}")]).await, outcome);
        let stderr = read(task.stderr_path());
        assert!(stderr.contains("32-bit program") && stderr.contains("sandbox.mode"), "{stderr}");
    }
    Fixture::with(Runner::new, Mode::None).sh(&format!("{build}; ./old")).await;
}
