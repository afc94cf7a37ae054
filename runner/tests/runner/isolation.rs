//! What a task in the full sandbox sees, and what it tries in vain.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use troc_model::internal::Outcome;
use troc_runner::Trust;
use troc_runner::internal::run_task;

use crate::fixture::*;

const EVERYONE: [Trust; 3] = [Trust::OwnUser, Trust::Site, Trust::Guest];

fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c \"import ctypes, fcntl, os, resource, socket\n{code}\"")
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn others_see_the_system_and_none_of_the_hosts_files() {
    for (trust, parent) in [(Trust::Site, "/tmp"), (Trust::Guest, "/var/tmp"), (Trust::Guest, "/dev/shm")] {
        let fixture = Fixture::sandboxed(trust);
        let (_folder, path) = world_writable_folder(parent);
        fixture
            .assert_each_fails(&[
                &format!("cat {path}/secret"),
                "ls /home",
                "ls /root",
                "ls /run/lock",
                "ls /etc/shadow",
            ])
            .await;
        assert!(
            !fixture.runner.offers(path.as_ref(), trust) && fixture.runner.offers("/bin/sh".as_ref(), trust)
        );
        let task = fixture.task(&[&format!("{path}/input")], &[]);
        assert_eq!(sh(&task, &format!("ls {path}")).await, "input\n");
        let devices = "fd full null ptmx pts random shm stderr stdin stdout urandom zero\n";
        assert_eq!(fixture.sh("cd /dev; echo *").await, devices);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn the_nodes_own_user_reads_the_hosts_files_and_changes_none() {
    for parent in ["/tmp", "/var/tmp"] {
        let fixture = Fixture::sandboxed(Trust::OwnUser);
        let (_folder, path) = world_writable_folder(parent);
        assert_eq!(fixture.sh(&format!("find {path} -type f -exec cat {{}} +")).await, "secret");
        assert_eq!(fixture.sh(&format!("cd /; cat .{path}/secret; touch tmp/troc-test")).await, "secret");
        let (_later, later) = world_writable_folder(parent);
        assert_eq!(fixture.sh(&format!("cd /; cat .{later}/secret; ! ls tmp/troc-test")).await, "secret");
        assert_eq!(fixture.sh("printf %s \"$PATH\"").await, std::env::var("PATH").unwrap());
        let tries = ["echo >>", "rm -f", "chmod 600", "touch"].map(|verb| format!("{verb} {path}/secret"));
        fixture.assert_each_fails(&tries.each_ref().map(String::as_str)).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn what_is_exposed_is_seen_read_only_and_can_be_used() {
    for parent in ["/tmp", "/var/tmp"] {
        let mut fixture = Fixture::sandboxed(Trust::Guest);
        let (folder, path) = world_writable_folder(parent);
        let (_other, other) = world_writable_folder(parent);
        write(&folder.path().join("tool"), "#!/bin/sh\necho ran", 0o755);
        symlink(&other, folder.path().join("out")).unwrap();
        let tool = format!("{path}/tool");
        let outcome = run(&fixture.task(&[], &[]), &[&tool]).await;
        assert!(
            matches!(&outcome, Outcome::Unable(reason) if reason.contains("sandbox.expose")),
            "{outcome}"
        );
        fixture.terms.uses = texts(&[&path]);
        assert!(fixture.refusal(&[], &[]).contains("sandbox.expose"));

        fixture.configure(|settings| settings.expose = vec![path.clone().into(), "/absent".into()]);
        assert_eq!(fixture.sh(&tool).await, "ran\n");
        fixture
            .assert_each_fails(&[&format!("echo >> {path}/secret"), &format!("cat {path}/out/secret")])
            .await;
        let offers = |name| fixture.runner.offers(&Path::new(&path).join(name), Trust::Guest);
        assert_eq!(["tool", "out", "absent", ".."].map(offers), [true, false, false, false]);

        fixture.configure(|settings| settings.expose = vec![path.clone().into(), folder.path().join("out")]);
        assert_eq!(fixture.sh(&format!("cat {path}/out/secret")).await, "secret");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn no_task_sees_the_nodes_home_or_another_task() {
    for trust in EVERYONE {
        let fixture = Fixture::sandboxed(trust);
        let sleepers = Sleepers::new();
        let home = fixture.home.path();
        write(&home.join("key"), "key", 0o644);
        fixture.configure(|settings| settings.expose = vec![home.into(), home.join("key")]);
        assert!(!fixture.runner.offers(&home.join("key"), trust));
        let other = fixture.task(&["a"], &[]);
        let script = format!("{} wait", sleepers.script());
        let look = async {
            wait_until(|| sleepers.count() == 3).await;
            let script =
                format!("ls -A {}; cd /proc; set -- [0-9]*; echo $#; kill -9 -1 || true", home.display());
            assert_eq!(fixture.sh(&script).await, "2\n");
            fixture
                .assert_each_fails(&[
                    "ls /proc/1/cwd/",
                    "ls /proc/1/fd/3/",
                    "cat /proc/1/environ",
                    "ls ../../key",
                ])
                .await;
            assert_eq!(sleepers.count(), 3);
        };
        assert_eq!(
            run_task(&other, launch(&["sh", "-c", &script]), look).await.outcome,
            Outcome::Signaled(9)
        );
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn a_task_has_no_privileges_and_gets_none() {
    for trust in EVERYONE {
        let fixture = Fixture::sandboxed(trust);
        let script = "test $(id -u) != 0; kill -9 1 || true; uname -n; grep NoNewPrivs /proc/self/status";
        assert_eq!(fixture.sh(script).await, "localhost\nNoNewPrivs:\t1\n");
        let calls = [
            "os.setuid(0)",
            "os.chroot('.')",
            "socket.sethostname('a')",
            "socket.socketpair(socket.AF_TIPC)",
            "resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
            "open('a', 'w').close(); fcntl.fcntl(os.open('a', 0), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
        ];
        for call in calls {
            let code = format!("try: {call}\nexcept OSError as error: print(error.errno)");
            let errno: i32 = fixture.sh(&python(&code)).await.trim().parse().unwrap();
            assert!([libc::EPERM, libc::EINVAL].contains(&errno), "{call}: {errno}");
        }
        for call in [libc::SYS_bpf, libc::SYS_keyctl, libc::SYS_io_uring_setup, libc::SYS_clone3] {
            let code = format!(
                "ctypes.CDLL(None, use_errno=True).syscall({call}, 0, 0, 0); print(ctypes.get_errno())"
            );
            assert_eq!(fixture.sh(&python(&code)).await, format!("{}\n", libc::ENOSYS));
        }
        let tries =
            ["unshare --user true", "unshare --mount true", "umount /.troc", "touch /a", "touch /dev/a"];
        fixture.assert_each_fails(&tries).await;
        fixture.assert_each_fails(&["echo 0 > /proc/self/oom_score_adj"]).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn the_network_takes_both_the_jobs_word_and_the_administrators() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        python(&format!("socket.create_connection(('127.0.0.1', {}))", server.local_addr().unwrap().port()));
    for trust in EVERYONE {
        let mut fixture = Fixture::sandboxed(trust);
        fixture.terms.network = true;
        assert!(fixture.refusal(&[], &[]).contains("sandbox.network"));
        fixture.configure(|settings| settings.network = true);
        fixture.sh(&connect).await;
        fixture.terms.network = false;
        fixture.assert_each_fails(&[&connect]).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, python3, and Landlock ABI 9"]
async fn a_task_reaches_its_own_sockets_and_none_of_the_hosts() {
    let (folder, path) = world_writable_folder("/tmp");
    let _by_path = UnixListener::bind(folder.path().join("socket")).unwrap();
    std::fs::set_permissions(folder.path().join("socket"), PermissionsExt::from_mode(0o777)).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&path).unwrap()).unwrap();
    let connect = |address: &str| format!("socket.socket(socket.AF_UNIX).connect('{address}')");
    for trust in EVERYONE {
        let mut fixture = Fixture::sandboxed(trust);
        fixture.terms.network = true;
        fixture.configure(|settings| {
            settings.network = true;
            settings.expose = vec![path.clone().into()];
        });
        let own = format!("s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); {}", connect("s"));
        fixture.sh(&format!("test -S {path}/socket; {}", python(&own))).await;
        fixture
            .assert_each_fails(&[
                &python(&connect(&format!("{path}/socket"))),
                &python(&connect(&format!("\\0{path}"))),
            ])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn a_task_leaves_nothing_in_the_kernel_for_the_next() {
    for fixture in [Trust::Site, Trust::Guest].map(Fixture::sandboxed) {
        let look = format!(
            "ls -A /tmp /dev/shm; stat -c %a /tmp; cat /proc/sysvipc/* /proc/net/tcp; {}",
            python("print(os.listxattr('.'))")
        );
        let new = fixture.sh(&look).await;
        let connect = "s = socket.create_server(('127.0.0.1', 7000)); socket.create_connection(('127.0.0.1', 7000)); s.accept()";
        let scripts = [
            "chmod 700 /tmp || true",
            "touch /tmp/a /dev/shm/a; ipcmk -M 4096 -Q -S 1",
            &python(connect),
            &python("os.setxattr('.', 'user.a', b'a')"),
        ];
        for script in scripts {
            fixture.sh(script).await;
            assert_eq!(fixture.sh(&look).await, new, "{script}");
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and Landlock"]
async fn a_tasks_paths_do_not_lead_through_what_its_supervisor_has_open() {
    let fixture = Fixture::sandboxed(Trust::Guest);
    write(&fixture.home.path().join("tool"), "#!/bin/sh", 0o755);
    for number in 3..16 {
        let outcome = run(&fixture.task(&[], &[]), &[&format!("/proc/self/fd/{number}/../../tool")]).await;
        assert!(matches!(&outcome, Outcome::Unable(reason) if reason.contains("not exist")), "{outcome}");
    }
    let outcome = run(&fixture.task(&[], &[]), &["/proc/self/exe", "--list"]).await;
    assert!(matches!(outcome, Outcome::Unable(_)), "{outcome}");
    assert_eq!(sh(&fixture.task(&["/dev/fd/a"], &[]), "ls /dev/fd").await, "a\n");
}
