//! A runner in a temporary folder, and short ways to use it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;
use troc_model::{Outcome, Output, Text};
use troc_runner::{Launch, Produced, Runner, Terms, Trust, Workspace};

/// When every input was last modified, in seconds.
pub(crate) const MODIFIED: u64 = 1_000_000_000;

pub(crate) struct Bench {
    pub(crate) runner: Runner,
    pub(crate) root: TempDir,
}

impl Bench {
    /// With the best isolation that the machine allows, and with the least.
    pub(crate) fn both() -> [Self; 2] {
        [new_runner, Runner::without_namespaces].map(Self::with)
    }

    pub(crate) fn with_namespaces() -> Self {
        let bench = Self::with(new_runner);
        assert_eq!(bench.runner.namespaces_denied(), None);
        bench
    }

    fn with(new: fn(&Path) -> std::io::Result<Runner>) -> Self {
        let root = TempDir::new().unwrap();
        Self { runner: new(root.path()).unwrap(), root }
    }

    /// An input that ends in `/` is a read-only folder holding `in.txt`. Any other is a file that holds
    /// its own path.
    pub(crate) fn task(&self, inputs: &[&str], outputs: &[Output]) -> Workspace {
        let workspace = self.runner.prepare(&texts(inputs), outputs, terms()).unwrap();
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
    workspace.run(launch(argv), std::future::pending()).await.outcome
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

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) fn terms() -> Terms {
    Terms::new(Trust::OwnUser)
}

pub(crate) fn new_runner(root: &Path) -> std::io::Result<Runner> {
    Runner::new(root, root, Default::default())
}
