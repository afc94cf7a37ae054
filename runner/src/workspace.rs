//! One task's folder, from its inputs to its outputs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use troc_model::{Outcome, Text};

use crate::collect::{self, Shipped};
use crate::keeper::{Namespaces, Plan, Program, Step, c_string};
use crate::layout::Layout;
use crate::process::{Process, unable};
use crate::{OutputError, Produced, arrange, folder, view};

const STDOUT: &str = "stdout";
const STDERR: &str = "stderr";
/// The private folders, by the variable that names each.
const PRIVATE: [(&str, &str); 2] = [("HOME", "home"), ("TMPDIR", "tmp")];
/// For a node that has no `PATH` itself.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What to run.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The program and its arguments.
    pub argv: Vec<Text>,
    /// The whole environment, but for `PATH`, `HOME` and `TMPDIR`, which are added unless named here.
    pub env: Vec<(Text, Text)>,
}

/// How a run ended.
#[derive(Clone, Debug)]
pub struct Ended {
    /// A task that was stopped ends by `SIGKILL`.
    pub outcome: Outcome,
    /// How long its first process ran.
    pub elapsed: Duration,
}

/// The folder of one run of one task. Dropping it removes the folder, and blocks.
pub struct Workspace(Arc<Inner>);

struct Inner {
    top: PathBuf,
    layout: Layout,
    namespaces: Option<Namespaces>,
    shipped: OnceLock<Shipped>,
}

impl Workspace {
    pub(crate) fn new(top: PathBuf, layout: Layout, namespaces: Option<Namespaces>) -> io::Result<Self> {
        let inner = Inner { top, layout, namespaces, shipped: OnceLock::new() };
        for (_, name) in PRIVATE {
            fs::create_dir(inner.top.join(name))?;
        }
        for name in [STDOUT, STDERR] {
            File::create_new(inner.top.join(name))?;
        }
        Ok(Self(Arc::new(inner)))
    }

    /// Where the caller must create input `index`, as a private copy with the original mode and time.
    /// `None` if it lies inside, or equals, another input. [`run`](Self::run) moves it to its path.
    pub fn input_path(&self, index: usize) -> Option<PathBuf> {
        self.0.layout.inputs.get(index)?.as_ref().map(|_| arrange::staged(&self.0.top, index))
    }

    /// Runs the task, once, and returns when all its processes are gone. They are killed when `stop`
    /// resolves, when this future is dropped, and when the node dies.
    pub async fn run(&self, launch: Launch, stop: impl Future<Output = ()> + Send) -> Ended {
        let (inner, program) = (self.0.clone(), launch.argv.first().cloned().unwrap_or_default());
        let name = program.clone();
        let started = tokio::task::spawn_blocking(move || {
            let read_only = arrange::arrange(&inner.top, &inner.layout)?;
            inner.start(launch, &read_only).map_err(|error| unable(&name, error))
        });
        let ended = match started.await.unwrap_or_else(|error| Err(unable(&program, error))) {
            Ok(process) => process.finish(&program, stop).await,
            Err(outcome) => return Ended { outcome, elapsed: Duration::ZERO },
        };
        match self.0.check_logs() {
            Ok(()) => ended,
            Err(error) => Ended { outcome: Outcome::Failed(error.to_string()), ..ended },
        }
    }

    /// The file that the task prints to.
    pub fn stdout_path(&self) -> PathBuf {
        self.0.top.join(STDOUT)
    }

    /// The file that the task prints errors to.
    pub fn stderr_path(&self) -> PathBuf {
        self.0.top.join(STDERR)
    }

    /// Blocking, after [`run`](Self::run). What output `index` produced.
    ///
    /// # Panics
    ///
    /// If the task has no such output.
    pub fn output(&self, index: usize) -> Result<Produced, OutputError> {
        let Inner { top, layout, shipped, .. } = &*self.0;
        collect::collect(top, layout, &layout.outputs[index], shipped.get().unwrap_or(&Shipped::default()))
    }
}

impl Inner {
    fn start(&self, launch: Launch, read_only: &[PathBuf]) -> io::Result<Process> {
        let _ = self.shipped.set(Shipped::survey(&self.top, &self.layout)?);
        let env = self.environment(launch.env);
        let mut steps = Vec::new();
        if self.layout.has_root {
            let words = launch.argv.iter().chain(env.values());
            let parts =
                words.flat_map(|word| word.split(|byte| b" :=;\n'\"".contains(byte)).chain([&**word]));
            let named: Vec<Text> = parts.filter(|part| part.starts_with(b"/")).map(Text::from).collect();
            let named: Vec<&Path> = named.iter().map(Text::as_path).collect();
            steps = view::merge_root(&self.top, &self.layout, &named)?;
        }
        for place in read_only.iter().filter(|_| self.namespaces.is_some()) {
            steps.push(Step::ReadOnly(c_string(self.seen_at(place))?));
        }
        steps.push(Step::EnterFolder(c_string(self.seen_at(&self.layout.work))?));
        let plan = Plan::new(self.namespaces, steps, Program::new(&launch.argv, &env)?);
        let open = |name| File::options().append(true).open(self.top.join(name));
        Process::start(plan, open(STDOUT)?, open(STDERR)?)
    }

    fn environment(&self, given: Vec<(Text, Text)>) -> BTreeMap<Text, Text> {
        let path = std::env::var_os("PATH").map_or(DEFAULT_PATH.into(), Text::from);
        let private =
            PRIVATE.map(|(variable, name)| (variable.into(), self.seen_at(name.as_ref()).as_path().into()));
        [("PATH".into(), path)].into_iter().chain(private).chain(given).collect()
    }

    /// The path at which the task finds a place.
    fn seen_at(&self, place: &Path) -> PathBuf {
        if self.layout.has_root { view::seen_at(place) } else { self.top.join(place) }
    }

    /// Makes sure that the caller reads plain files, whatever the task put in their place.
    fn check_logs(&self) -> io::Result<()> {
        let mut checked = Ok(());
        for name in [STDOUT, STDERR] {
            let path = self.top.join(name);
            if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
                folder::remove(&path)?;
                File::create_new(path)?;
                checked =
                    Err(io::Error::other(format!("the task removed or replaced the file of its {name}")));
            }
        }
        checked
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Err(error) = folder::remove(&self.top) {
            tracing::warn!(path = %self.top.display(), %error, "cannot remove a task's folder");
        }
    }
}
