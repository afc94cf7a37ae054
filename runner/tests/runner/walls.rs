//! What a task in the full sandbox sees, and what it tries in vain.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use troc_model::Outcome;
use troc_runner::Trust;

use crate::bench::*;

const EVERYONE: [Trust; 3] = [Trust::OwnUser, Trust::Site, Trust::Guest];

fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c \"import ctypes, fcntl, os, resource, socket\n{code}\"")
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn others_see_the_system_and_none_of_the_hosts_files() {
    for (trust, parent) in [(Trust::Site, "/tmp"), (Trust::Guest, "/var/tmp"), (Trust::Guest, "/dev/shm")] {
        let (bench, (_folder, path)) = (Bench::sandboxed(trust), open_folder(parent));
        bench
            .denies(&[
                &format!("cat {path}/secret"),
                "ls /home",
                "ls /root",
                "ls /run/lock",
                "ls /etc/shadow",
            ])
            .await;
        assert!(!bench.runner.offers(path.as_ref(), trust) && bench.runner.offers("/bin/sh".as_ref(), trust));
        let task = bench.task(&[&format!("{path}/input")], &[]);
        assert_eq!(sh(&task, &format!("ls {path}")).await, "input\n");
        let devices = "fd full null ptmx pts random shm stderr stdin stdout urandom zero\n";
        assert_eq!(bench.sh("cd /dev; echo *").await, devices);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn the_nodes_own_user_reads_the_hosts_files_and_changes_none() {
    for parent in ["/tmp", "/var/tmp"] {
        let (bench, (_folder, path)) = (Bench::sandboxed(Trust::OwnUser), open_folder(parent));
        assert_eq!(bench.sh(&format!("find {path} -type f -exec cat {{}} +")).await, "secret");
        assert_eq!(bench.sh(&format!("cd /; cat .{path}/secret; touch tmp/troc-test")).await, "secret");
        let (_later, later) = open_folder(parent);
        assert_eq!(bench.sh(&format!("cd /; cat .{later}/secret; ! ls tmp/troc-test")).await, "secret");
        assert_eq!(bench.sh("printf %s \"$PATH\"").await, std::env::var("PATH").unwrap());
        let tries = ["echo >>", "rm -f", "chmod 600", "touch"].map(|verb| format!("{verb} {path}/secret"));
        bench.denies(&tries.each_ref().map(String::as_str)).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn what_is_exposed_is_seen_read_only_and_can_be_used() {
    for parent in ["/tmp", "/var/tmp"] {
        let (mut bench, (folder, path)) = (Bench::sandboxed(Trust::Guest), open_folder(parent));
        let (_other, other) = open_folder(parent);
        write(&folder.path().join("tool"), "#!/bin/sh\necho ran", 0o755);
        symlink(&other, folder.path().join("out")).unwrap();
        let tool = format!("{path}/tool");
        let outcome = run(&bench.task(&[], &[]), &[&tool]).await;
        assert!(
            matches!(&outcome, Outcome::Unable(reason) if reason.contains("sandbox.expose")),
            "{outcome}"
        );
        bench.terms.uses = texts(&[&path]);
        assert!(bench.refusal(&[], &[]).contains("sandbox.expose"));

        bench.set(|settings| settings.expose = vec![path.clone().into(), "/absent".into()]);
        assert_eq!(bench.sh(&tool).await, "ran\n");
        bench.denies(&[&format!("echo >> {path}/secret"), &format!("cat {path}/out/secret")]).await;
        let offers = |name| bench.runner.offers(&Path::new(&path).join(name), Trust::Guest);
        assert_eq!(["tool", "out", "absent", ".."].map(offers), [true, false, false, false]);

        bench.set(|settings| settings.expose = vec![path.clone().into(), folder.path().join("out")]);
        assert_eq!(bench.sh(&format!("cat {path}/out/secret")).await, "secret");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn no_task_sees_the_nodes_home_or_another_task() {
    for trust in EVERYONE {
        let (bench, sleepers) = (Bench::sandboxed(trust), Sleepers::new());
        let home = bench.home.path();
        write(&home.join("key"), "key", 0o644);
        bench.set(|settings| settings.expose = vec![home.into(), home.join("key")]);
        assert!(!bench.runner.offers(&home.join("key"), trust));
        let (other, script) = (bench.task(&["a"], &[]), format!("{} wait", sleepers.script()));
        let look = async {
            until(|| sleepers.count() == 3).await;
            let script =
                format!("ls -A {}; cd /proc; set -- [0-9]*; echo $#; kill -9 -1 || true", home.display());
            assert_eq!(bench.sh(&script).await, "2\n");
            bench
                .denies(&["ls /proc/1/cwd/", "ls /proc/1/fd/3/", "cat /proc/1/environ", "ls ../../key"])
                .await;
            assert_eq!(sleepers.count(), 3);
        };
        assert_eq!(other.run(launch(&["sh", "-c", &script]), look).await.outcome, Outcome::Signaled(9));
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn a_task_has_no_privileges_and_gets_none() {
    for trust in EVERYONE {
        let bench = Bench::sandboxed(trust);
        let script = "test $(id -u) != 0; kill -9 1 || true; uname -n; grep NoNewPrivs /proc/self/status";
        assert_eq!(bench.sh(script).await, "localhost\nNoNewPrivs:\t1\n");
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
            let errno: i32 = bench.sh(&python(&code)).await.trim().parse().unwrap();
            assert!([libc::EPERM, libc::EINVAL].contains(&errno), "{call}: {errno}");
        }
        for call in [libc::SYS_bpf, libc::SYS_keyctl, libc::SYS_io_uring_setup, libc::SYS_clone3] {
            let code = format!(
                "ctypes.CDLL(None, use_errno=True).syscall({call}, 0, 0, 0); print(ctypes.get_errno())"
            );
            assert_eq!(bench.sh(&python(&code)).await, format!("{}\n", libc::ENOSYS));
        }
        let tries =
            ["unshare --user true", "unshare --mount true", "umount /.troc", "touch /a", "touch /dev/a"];
        bench.denies(&tries).await;
        bench.denies(&["echo 0 > /proc/self/oom_score_adj"]).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn the_network_takes_both_the_jobs_word_and_the_administrators() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        python(&format!("socket.create_connection(('127.0.0.1', {}))", server.local_addr().unwrap().port()));
    for trust in EVERYONE {
        let mut bench = Bench::sandboxed(trust);
        bench.terms.network = true;
        assert!(bench.refusal(&[], &[]).contains("sandbox.network"));
        bench.set(|settings| settings.network = true);
        bench.sh(&connect).await;
        bench.terms.network = false;
        bench.denies(&[&connect]).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, python3, and Landlock ABI 9"]
async fn a_task_reaches_its_own_sockets_and_none_of_the_hosts() {
    let (folder, path) = open_folder("/tmp");
    let _by_path = UnixListener::bind(folder.path().join("socket")).unwrap();
    std::fs::set_permissions(folder.path().join("socket"), PermissionsExt::from_mode(0o777)).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&path).unwrap()).unwrap();
    let connect = |address: &str| format!("socket.socket(socket.AF_UNIX).connect('{address}')");
    for trust in EVERYONE {
        let mut bench = Bench::sandboxed(trust);
        bench.terms.network = true;
        bench.set(|settings| (settings.network, settings.expose) = (true, vec![path.clone().into()]));
        let own = format!("s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); {}", connect("s"));
        bench.sh(&format!("test -S {path}/socket; {}", python(&own))).await;
        bench
            .denies(&[&python(&connect(&format!("{path}/socket"))), &python(&connect(&format!("\\0{path}")))])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn a_task_leaves_nothing_in_the_kernel_for_the_next() {
    for bench in [Trust::Site, Trust::Guest].map(Bench::sandboxed) {
        let look = format!(
            "ls -A /tmp /dev/shm; stat -c %a /tmp; cat /proc/sysvipc/* /proc/net/tcp; {}",
            python("print(os.listxattr('.'))")
        );
        let new = bench.sh(&look).await;
        let connect = "s = socket.create_server(('127.0.0.1', 7000)); socket.create_connection(('127.0.0.1', 7000)); s.accept()";
        let scripts = [
            "chmod 700 /tmp || true",
            "touch /tmp/a /dev/shm/a; ipcmk -M 4096 -Q -S 1",
            &python(connect),
            &python("os.setxattr('.', 'user.a', b'a')"),
        ];
        for script in scripts {
            bench.sh(script).await;
            assert_eq!(bench.sh(&look).await, new, "{script}");
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and Landlock"]
async fn a_tasks_paths_do_not_lead_through_what_its_keeper_has_open() {
    let bench = Bench::sandboxed(Trust::Guest);
    write(&bench.home.path().join("tool"), "#!/bin/sh", 0o755);
    for number in 3..16 {
        let outcome = run(&bench.task(&[], &[]), &[&format!("/proc/self/fd/{number}/../../tool")]).await;
        assert!(matches!(&outcome, Outcome::Unable(reason) if reason.contains("not exist")), "{outcome}");
    }
    let outcome = run(&bench.task(&[], &[]), &["/proc/self/exe", "--list"]).await;
    assert!(matches!(outcome, Outcome::Unable(_)), "{outcome}");
    assert_eq!(sh(&bench.task(&["/dev/fd/a"], &[]), "ls /dev/fd").await, "a\n");
}
