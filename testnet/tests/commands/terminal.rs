//! Running `troc-testnet`, and watching what it leaves behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const TESTNET: &str = env!("CARGO_BIN_EXE_troc-testnet");

pub(crate) fn troc() -> PathBuf {
    Path::new(TESTNET).with_file_name("troc")
}

pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A folder to work in, and another for temporary files.
pub(crate) struct Terminal {
    pub(crate) work: TempDir,
    temporary: TempDir,
}

pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }
}

impl Terminal {
    pub(crate) fn new() -> Self {
        Self { work: TempDir::new().unwrap(), temporary: TempDir::new().unwrap() }
    }

    /// `line` is split at spaces, and each of `more` is one argument.
    fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(TESTNET);
        command.args(line.split(' ')).args(more).stdin(Stdio::null());
        command.current_dir(&self.work).env("TMPDIR", self.temporary.path());
        command
    }

    pub(crate) fn run(&self, line: &str, more: &[&str]) -> Ended {
        let output = self.command(line, more).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { code: output.status.code(), stdout, stderr }
    }

    /// Starts it, and waits for the first line of its stdout.
    pub(crate) fn start(&self, line: &str, more: &[&str]) -> (Running, String) {
        let mut running = Running(self.command(line, more).stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(running.0.stdout.as_mut().unwrap()).lines().next();
        (running, line.expect("it ends without a word").unwrap())
    }

    pub(crate) fn start_quietly(&self, line: &str) -> Running {
        Running(self.command(line, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// How many loop devices have their image in the temporary folder.
    pub(crate) fn disks(&self) -> usize {
        let image = |device: fs::DirEntry| fs::read_to_string(device.path().join("loop/backing_file")).ok();
        let name = self.temporary.path().file_name().unwrap().to_str().unwrap();
        let images = fs::read_dir("/sys/block").unwrap().flatten().filter_map(image);
        images.filter(|path| path.contains(name)).count()
    }

    /// How many nodes run with their homes in the temporary folder.
    pub(crate) fn nodes(&self) -> usize {
        let folder = self.temporary.path().to_str().unwrap();
        let lines =
            fs::read_dir("/proc").unwrap().filter_map(|at| fs::read(at.ok()?.path().join("cmdline")).ok());
        let is_node = |line: &str| line.contains(folder) && line.contains("\0--listen\0");
        lines.filter(|line| is_node(&String::from_utf8_lossy(line))).count()
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.nodes() == 0 && fs::read_dir(&self.temporary).unwrap().next().is_none()
    }
}

pub(crate) struct Running(Child);

impl Running {
    pub(crate) fn stop(mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        eventually("it ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
