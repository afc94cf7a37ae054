//! Other users, and machines that allow less.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use troc_runner::{Mode, Runner, Settings, Trust};

use crate::fixture::*;

/// Runs the tests that `arguments` select as another user and group, and returns what they printed.
fn pass_as(id: u32, arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    // A copy made by another process is never open for writing in a fork of this one.
    let copy = folder.path().join("tests");
    assert!(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success());
    let mut tests = Command::new(copy);
    tests
        .arg("--include-ignored")
        .args(arguments)
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .uid(id)
        .gid(id);
    let output = tests.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}");
    printed.into()
}

#[test]
#[ignore = "needs root, and all that the other tests need"]
fn every_test_passes_for_an_ordinary_user() {
    const NOBODY: u32 = 65534;
    assert!(pass_as(NOBODY, &["--skip", "machines::"]).contains("cannot_change_its_inputs ... ok"));
}

#[test]
#[ignore = "needs root, user namespaces, python3 and a JDK"]
fn a_user_who_is_not_in_the_passwd_file_has_a_name() {
    const UNLISTED: u32 = 54321;
    assert!(!read("/etc/passwd").contains(&format!(":{UNLISTED}:")));
    assert!(pass_as(UNLISTED, &["has_a_user_name", "lenders_users"]).contains("2 passed"));
}

#[tokio::test]
#[ignore = "needs root, and user namespaces"]
async fn only_roots_own_tasks_read_what_only_root_can() {
    let (folder, path) = world_writable_folder("/var/tmp");
    write(&folder.path().join("secret"), "secret", 0o600);
    fs::set_permissions(folder.path(), Permissions::from_mode(0o700)).unwrap();
    let own = Fixture::sandboxed(Trust::OwnUser);
    assert_eq!(
        own.sh(&format!("id -u; env test -r {path}/secret; cat {path}/secret")).await,
        "65534\nsecret"
    );
    let guest = Fixture::sandboxed(Trust::Guest);
    guest.configure(|settings| settings.expose = vec![folder.path().into()]);
    assert_eq!(guest.sh(&format!("test -d {path}; id -u; id -G")).await, "65534\n65534\n");
    guest.assert_each_fails(&[&format!("cat {path}/secret")]).await;
}

/// The test runs itself again, in a user namespace that may have no other inside it.
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_machine_that_denies_user_namespaces_is_diagnosed_and_takes_no_guests() {
    if std::env::var_os("NAMESPACES_DENIED").is_none() {
        let mut again = Command::new("unshare");
        let script = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#;
        again.args(["--map-root-user", "sh", "-c", script, "sh"]).arg(std::env::current_exe().unwrap());
        let output =
            again.args(["--ignored", "denies_user_namespaces"]).env("NAMESPACES_DENIED", "1").output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let mut fixture = Fixture::with(Runner::new, Mode::Full);
    fixture.terms.trust = Trust::Site;
    assert_eq!(
        fixture.sh("grep -E '^(Seccomp|CapEff):' /proc/self/status | tr -d '0\\t'").await,
        "CapEff:\nSeccomp:2\n"
    );
    fixture.terms.trust = Trust::Guest;
    let refusal = fixture.refusal(&[], &[]);
    assert!(refusal.contains("no guests") && refusal.contains("user.max_user_namespaces"), "{refusal}");
}

#[test]
fn a_guest_is_refused_without_the_full_sandbox() {
    let cases = [
        (Fixture::without_namespaces(), "namespaces"),
        (Fixture::with(Runner::new, Mode::None), "sandbox.mode"),
    ];
    for (mut fixture, reason) in cases {
        fixture.terms.trust = Trust::Guest;
        assert!(fixture.runner.weakness().unwrap().contains(reason));
        assert!(fixture.refusal(&[], &[]).contains(reason));
    }
}

#[tokio::test]
#[ignore = "needs Landlock, and python3"]
async fn without_namespaces_a_task_is_still_kept_from_files_and_the_network() {
    let mut fixture = Fixture::without_namespaces();
    let (_folder, path) = world_writable_folder("/tmp");
    let key = fixture.home.path().join("key");
    write(&key, "key", 0o644);
    assert_eq!(fixture.sh(&format!("test $(id -u) != 0; cat {path}/secret")).await, "secret");
    let socket = "/usr/bin/python3 -c 'import socket; socket.socket()'";
    fixture
        .assert_each_fails(&[&format!("cat {}", key.display()), &format!("echo >> {path}/secret"), socket])
        .await;
    fixture.terms.trust = Trust::Site;
    fixture.assert_each_fails(&[&format!("cat {path}/secret")]).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_change_of_mode_holds_for_the_next_task() {
    let fixture = Fixture::sandboxed(Trust::Site);
    let (_folder, path) = world_writable_folder("/tmp");
    let script = format!("echo >> {path}/secret");
    fixture.assert_each_fails(&[&script]).await;
    fixture.configure(|settings| settings.mode = Mode::None);
    assert_eq!(
        fixture.sh(&format!("{script}; id -u")).await.trim(),
        rustix::process::geteuid().as_raw().to_string()
    );
    fixture.runner.configure(Settings::default());
    fixture.assert_each_fails(&[&script]).await;
}

#[test]
fn settings_that_cannot_work_are_named() {
    let check = |change: &dyn Fn(&mut Settings)| {
        let mut settings = Settings::default();
        change(&mut settings);
        settings.check().map_err(|(key, _)| key)
    };
    for path in ["conda", "/", "/proc/1", "/dev", "/tmp/"] {
        assert_eq!(check(&|settings| settings.expose = vec![path.into()]), Err("expose"), "{path}");
    }
    assert_eq!(check(&|settings| settings.max_processes = 0), Err("max_processes"));
    assert_eq!(check(&|settings| settings.expose = vec!["/opt/conda".into()]), Ok(()));
}

/// The test runs itself again, with a small disk in a mount namespace of its own.
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_state_on_a_full_disk_is_not_copied() {
    if std::env::var_os("SMALL_DISK").is_none() {
        let folder = tempfile::tempdir().unwrap();
        let mut again = Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=8m tmpfs "$TMPDIR" && exec "$@""#;
        again
            .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
            .arg(std::env::current_exe().unwrap());
        again
            .args(["--ignored", "a_state_on_a_full_disk"])
            .env("SMALL_DISK", "1")
            .env("TMPDIR", folder.path());
        let printed = String::from_utf8(again.output().unwrap().stdout).unwrap();
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let fixture = Fixture::without_namespaces();
    let task = fixture.task(&[], &[path("state")]);
    sh(&task, "echo cut > state").await;
    assert!(task.save(0).is_ok());
    std::fs::write(std::env::temp_dir().join("filler"), vec![1; 8 << 20]).unwrap_err();
    assert!(task.save(0).is_err_and(|error| error.kind() == std::io::ErrorKind::StorageFull));
}
