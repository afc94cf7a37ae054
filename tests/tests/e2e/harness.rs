//! Nodes and commands in a folder that is removed afterwards.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use troc_model::Digest;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
/// For a node whose tasks leave marks in the test's folder.
pub(crate) const UNCONFINED: &str = "--set sandbox.mode=none";
pub(crate) const PROTOCOLS: [&str; 3] = ["ftp", "bittorrent", "stream"];

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

/// A process that is killed when the test is over.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn code(&mut self) -> Option<i32> {
        wait_until("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, message: &str) -> String {
        assert!(self.code == Some(code) && self.stderr.contains(message), "{:?}: {}", self.code, self.stderr);
        self.stdout
    }
}

/// Holds the homes, and the folder in which commands run.
pub(crate) struct Bench(tempfile::TempDir);

impl Bench {
    pub(crate) fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::create_dir(bench.path("")).unwrap();
        bench
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("files").join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes bytes that depend on the name, and gives their digest.
    pub(crate) fn random_file(&self, name: &str, size: usize) -> String {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(name.bytes().fold(0, |seed, byte| seed * 31 % 1_000_003 + u64::from(byte)))
            .fill(&mut bytes);
        self.write(name, &bytes);
        Digest::of(&bytes).to_string()
    }

    pub(crate) fn digest(&self, name: &str) -> String {
        Digest::of(&fs::read(self.path(name)).unwrap()).to_string()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path(""));
        command
    }

    pub(crate) fn sh(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script])).ok()
    }

    /// Each path under a folder, with its mode and its digest or target.
    pub(crate) fn tree(&self, name: &str) -> BTreeMap<PathBuf, (u32, String)> {
        let root = self.path(name);
        let describe = |entry: walkdir::DirEntry| {
            let content = match entry.file_type() {
                kind if kind.is_dir() => "folder".into(),
                kind if kind.is_symlink() => format!("{:?}", fs::read_link(entry.path()).unwrap()),
                _ => Digest::of(&fs::read(entry.path()).unwrap()).to_string(),
            };
            let mode = entry.metadata().unwrap().permissions().mode();
            (entry.path().strip_prefix(&root).unwrap().into(), (mode, content))
        };
        walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).map(describe).collect()
    }

    /// A home folder on which no node runs yet.
    pub(crate) fn node(&self, name: &str) -> Node {
        Node {
            name: name.into(),
            home: self.0.path().join(name),
            env: Vec::new(),
            wrapper: Vec::new(),
            files: self.path(""),
            process: None,
        }
    }

    /// The first node of a new grid. `flags` are split at spaces.
    pub(crate) fn founder(&self, name: &str, flags: &str) -> Node {
        let mut node = self.node(name);
        node.troc("grid create lab").ok();
        node.start(flags);
        node
    }

    pub(crate) fn member(&self, name: &str, inviter: &Node, flags: &str) -> Node {
        self.join(name, &inviter.troc("grid invite").ok(), flags)
    }

    /// The first node of another site, which has the node's name.
    pub(crate) fn guest(&self, name: &str, inviter: &Node, flags: &str) -> Node {
        self.join(name, &inviter.troc("grid invite --new-site").ok(), flags)
    }

    fn join(&self, name: &str, token: &str, flags: &str) -> Node {
        let mut node = self.node(name);
        node.start(&format!("--join {token} {flags}"));
        node
    }

    /// An owner without slots, and one supplier.
    pub(crate) fn pair(&self, owner_flags: &str, supplier_flags: &str) -> (Node, Node) {
        let owner = self.founder("owner", &format!("--slots 0 {owner_flags}"));
        let supplier = self.member("supplier", &owner, supplier_flags);
        (owner, supplier)
    }
}

pub(crate) fn troc_binary() -> PathBuf {
    let binary = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("troc");
    assert!(binary.exists(), "run these tests with `cargo test --workspace`, which builds troc");
    binary
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) home: PathBuf,
    /// For the node's process.
    pub(crate) env: Vec<(&'static str, String)>,
    /// What its process and its commands are run through.
    pub(crate) wrapper: Vec<String>,
    files: PathBuf,
    pub(crate) process: Option<Process>,
}

impl Node {
    fn through_wrapper(&self, program: PathBuf) -> Command {
        let mut line = self.wrapper.iter().map(PathBuf::from).chain([program]);
        let mut command = Command::new(line.next().unwrap());
        command.args(line);
        command.env("TROC_HOME", &self.home).current_dir(&self.files).stdin(Stdio::null());
        command
    }

    /// `words` are split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.through_wrapper(troc_binary());
        command.args(words.split_whitespace());
        command
    }

    pub(crate) fn troc(&self, words: &str) -> Ran {
        self.troc_with(words, &[])
    }

    pub(crate) fn troc_with(&self, words: &str, more: &[&str]) -> Ran {
        Ran::of(self.command(words).args(more))
    }

    /// Runs or submits `sh -c SCRIPT`, with `words` before the `--`.
    pub(crate) fn script(&self, words: &str, script: &str) -> Ran {
        self.troc_with(words, &["--", "sh", "-c", script, "sh"])
    }

    /// Runs a script in which `troc` is this node's.
    pub(crate) fn shell(&self, script: &str) -> Ran {
        let path =
            format!("{}:{}", troc_binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = self.through_wrapper("sh".into());
        Ran::of(command.env("PATH", path).args(["-ec", script]))
    }

    /// Gives the status and the body of the API's answer.
    pub(crate) fn api(&self, method: &str, path: &str, body: &str) -> (u16, Vec<u8>) {
        let mut socket = UnixStream::connect(self.home.join("run/api.sock")).unwrap();
        let head = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        write!(socket, "{method} {path} HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        let start = answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4;
        (str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(start))
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        let (status, body) = self.api("GET", &format!("/v1{path}"), "");
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        serde_json::from_slice(&body).unwrap()
    }

    pub(crate) fn spawn(&self, words: &str) -> Process {
        Process(self.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    #[track_caller]
    pub(crate) fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.troc(&format!("--json {words}")).ok()).unwrap()
    }

    /// One field of each object of a list.
    #[track_caller]
    pub(crate) fn column(&self, words: &str, field: &str) -> Vec<String> {
        let rows = self.json(words);
        let mut column: Vec<_> =
            rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().into()).collect();
        column.sort();
        column
    }

    /// What `--json` prints for each task of the last job, in order.
    pub(crate) fn results(&self) -> Vec<Value> {
        self.troc("logs last --json").ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn status(&self) -> Value {
        self.json("node status")
    }

    pub(crate) fn count(&self, state: &str) -> u64 {
        self.json("status last")["tasks"][state].as_u64().unwrap()
    }

    /// The bytes `sent` or `received` by FTP, BitTorrent and streams.
    pub(crate) fn traffic(&self, direction: &str) -> [usize; 3] {
        let status = self.status();
        PROTOCOLS.map(|protocol| status["transfer"][protocol][direction].as_u64().unwrap() as usize)
    }

    pub(crate) fn received(&self) -> usize {
        self.traffic("received").iter().sum()
    }

    pub(crate) fn put(&self, words: &str) -> String {
        self.troc(&format!("data put {words}")).ok().trim().into()
    }

    /// Changes a blob's bytes on disk, so that this node lies about it.
    pub(crate) fn damage(&self, digest: &str) {
        let path = self.home.join("cache/blobs").join(digest);
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn log(&self) -> PathBuf {
        self.home.with_extension("log")
    }

    pub(crate) fn start(&mut self, flags: &str) {
        let log = File::options().append(true).create(true).open(self.log()).unwrap();
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let mut command = self.command(&format!("node {listen} --name {} {flags}", self.name));
        let mut process =
            Process(command.env_remove("TROC_LOG").envs(self.env.clone()).stderr(log).spawn().unwrap());
        wait_until("the node is ready", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "the node ended");
            let status = self.troc("node status --json");
            status.code == Some(0) && status.stdout.contains(&format!("\"pid\":{},", process.0.id()))
        });
        self.process = Some(process);
    }

    /// By SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process = None;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process.take().is_none() {
            // A command may have started one.
            self.troc("node stop");
        }
        if std::thread::panicking() {
            for log in [self.log(), self.home.join("node.log")] {
                eprint!(
                    "{}",
                    fs::read_to_string(&log).map_or(String::new(), |text| format!("--- {log:?}\n{text}"))
                );
            }
        }
    }
}

/// Whether any process on this machine has this word in its command line.
pub(crate) fn is_running(word: &str) -> bool {
    let mut lines =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.any(|line| line.split(|&byte| byte == 0).any(|argument| argument == word.as_bytes()))
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `sh` blocks of a page of the manual.
pub(crate) fn shell_blocks(page: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}
