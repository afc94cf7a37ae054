//! A runner in a temporary folder, and short ways to use it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Pid;
use tempfile::TempDir;
use troc_model::internal::Outcome;
use troc_model::{Output, Text};
use troc_runner::{
    Launch, Mode, PrepareError, Produced, Runner, Settings, Terms, Trust, Workspace, internal,
};

/// When every input was last modified, in seconds.
pub(crate) const MODIFIED: u64 = 1_000_000_000;

pub(crate) struct Fixture {
    pub(crate) runner: Runner,
    pub(crate) home: TempDir,
    /// The terms of the next task.
    pub(crate) terms: Terms,
}

impl Fixture {
    /// Makes three fixtures: with the best sandbox that the machine allows, with no sandbox, and with no
    /// namespaces.
    pub(crate) fn all() -> [Self; 3] {
        [Self::with(Runner::new, Mode::Full), Self::with(Runner::new, Mode::None), Self::without_namespaces()]
    }

    pub(crate) fn without_namespaces() -> Self {
        Self::with(Runner::without_namespaces, Mode::Full)
    }

    pub(crate) fn sandboxed(trust: Trust) -> Self {
        let fixture = Self { terms: Terms::new(trust), ..Self::with(Runner::new, Mode::Full) };
        assert_eq!(fixture.runner.weakness(), None);
        fixture
    }

    /// Makes the fixtures whose tasks see the host's files, and can have mounts.
    pub(crate) fn with_namespaces() -> [Self; 2] {
        [Self::sandboxed(Trust::OwnUser), Self::with(Runner::new, Mode::None)]
    }

    pub(crate) fn with(new: fn(&Path, &Path, Settings) -> std::io::Result<Runner>, mode: Mode) -> Self {
        let home = TempDir::new().unwrap();
        let mut settings = Settings::default();
        settings.mode = mode;
        let runner = new(&home.path().join("work"), home.path(), settings).unwrap();
        Self { runner, home, terms: Terms::new(Trust::OwnUser) }
    }

    /// Changes settings from their defaults.
    pub(crate) fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::default();
        if self.runner.weakness().is_some_and(|reason| reason.contains("sandbox.mode")) {
            settings.mode = Mode::None;
        }
        change(&mut settings);
        self.runner.configure(settings);
    }

    /// Counts the entries of the runner's work folder.
    pub(crate) fn count_folders(&self) -> usize {
        self.home.path().join("work").read_dir().unwrap().count()
    }

    pub(crate) fn prepare(&self, inputs: &[&str], outputs: &[Output]) -> Result<Workspace, PrepareError> {
        self.runner.prepare(&texts(inputs), outputs, self.terms.clone())
    }

    pub(crate) fn refusal(&self, inputs: &[&str], outputs: &[Output]) -> String {
        self.prepare(inputs, outputs).err().unwrap().to_string()
    }

    /// Runs a script that must succeed, in a task with no paths.
    pub(crate) async fn sh(&self, script: &str) -> String {
        sh(&self.task(&[], &[]), script).await
    }

    /// Asserts that each script starts and fails.
    pub(crate) async fn assert_each_fails(&self, scripts: &[&str]) {
        for script in scripts {
            let outcome = run(&self.task(&[], &[]), &["sh", "-ec", script]).await;
            assert!(matches!(outcome, Outcome::Exited(1..126)), "{script}: {outcome}");
        }
    }

    /// Prepares a task, and creates its inputs. An input that ends in `/` is a read-only folder that holds
    /// `in.txt`. Any other input is a file that holds its own path.
    pub(crate) fn task(&self, inputs: &[&str], outputs: &[Output]) -> Workspace {
        let workspace = self.prepare(inputs, outputs).unwrap();
        for (index, typed) in inputs.iter().enumerate() {
            let Some(path) = workspace.input_path(index) else { continue };
            if typed.ends_with('/') {
                fs::create_dir(&path).unwrap();
                write(&path.join("in.txt"), "in", 0o644);
                stamp(&path, 0o555);
            } else {
                write(&path, typed, 0o640);
            }
        }
        workspace
    }
}

pub(crate) fn texts(words: &[&str]) -> Vec<Text> {
    words.iter().map(|&word| word.into()).collect()
}

pub(crate) fn path(path: &str) -> Output {
    Output::Path(path.into())
}

pub(crate) fn glob(base: &str, pattern: &str) -> Output {
    Output::Glob { base: base.into(), pattern: pattern.into() }
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) {
    fs::write(path, bytes).unwrap();
    stamp(path, mode);
}

fn stamp(path: &Path, mode: u32) {
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(MODIFIED)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub(crate) fn launch(argv: &[&str]) -> Launch {
    Launch { argv: texts(argv), env: Vec::new() }
}

pub(crate) async fn run(workspace: &Workspace, argv: &[&str]) -> Outcome {
    internal::run_task(workspace, launch(argv), std::future::pending()).await.outcome
}

/// Runs a script that must succeed, and returns what it printed.
pub(crate) async fn sh(workspace: &Workspace, script: &str) -> String {
    let outcome = run(workspace, &["sh", "-ec", script]).await;
    assert_eq!(outcome, Outcome::Exited(0), "{}", read(workspace.stderr_path()));
    read(workspace.stdout_path())
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub(crate) fn produced(workspace: &Workspace, index: usize) -> PathBuf {
    let Produced::Path(path) = workspace.output(index).unwrap() else { panic!("not a path") };
    path
}

pub(crate) fn matches(workspace: &Workspace, index: usize) -> Vec<String> {
    let Produced::Matches { base, names } = workspace.output(index).unwrap() else { panic!("not a glob") };
    assert!(names.iter().all(|name| base.join(name).symlink_metadata().is_ok()));
    names.iter().map(|name| name.display().to_string()).collect()
}

pub(crate) async fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Makes a folder of the host's that anyone may write in, with a file `secret` that anyone may read and write.
pub(crate) fn world_writable_folder(parent: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir_in(parent).unwrap();
    write(&folder.path().join("secret"), "secret", 0o666);
    stamp(folder.path(), 0o777);
    let path = folder.path().display().to_string();
    (folder, path)
}

/// A script that starts three `sleep` processes, two of which leave their session. Their unique argument lets
/// a test count them from outside the sandbox.
pub(crate) struct Sleepers(String);

impl Sleepers {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!("100.{}0{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub(crate) fn script(&self) -> String {
        format!("setsid sleep {0} & (setsid sh -c 'sleep {0} & wait' &); sleep {0} &", self.0)
    }

    fn proc_folders(&self) -> impl Iterator<Item = PathBuf> {
        let wanted = format!("sleep\0{}\0", self.0);
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(move |path| fs::read(path.join("cmdline")).is_ok_and(|line| line == wanted.as_bytes()))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Pid> {
        self.proc_folders().filter_map(|path| Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?))
    }

    pub(crate) fn count(&self) -> usize {
        self.proc_folders().count()
    }

    pub(crate) fn stopped(&self) -> usize {
        self.proc_folders().filter(|path| read(path.join("stat")).contains(") T ")).count()
    }
}
