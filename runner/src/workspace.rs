//! One task's folder, from its inputs to its outputs.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use troc_model::{Outcome, Text};

use crate::cell::{Cell, LOGS, TASK};
use crate::collect::{self, Shipped};
use crate::isolation::NOBODY;
use crate::layout::Layout;
use crate::lent::{self, Lent, MAX_LENT};
use crate::orders::{Order, Verdict};
use crate::outcome::{explain, unable};
use crate::pool::Pool;
use crate::process::{self, Cues};
use crate::{Cue, OutputError, Produced, SavedCopy, arrange, folder};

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
    /// How long its first process ran, apart from pauses.
    pub elapsed: Duration,
    /// Whether [`Cue::Terminate`] reached it, so that its outcome says nothing of its work.
    pub was_terminated: bool,
}

/// The folder of one run of one task. Dropping its last clone empties the folder, and blocks.
#[derive(Clone)]
pub struct Workspace(Arc<Inner>);

struct Inner {
    pool: Arc<Pool>,
    /// `None` only while it is dropped.
    cell: Option<Cell>,
    top: PathBuf,
    layout: Layout,
    /// Until the task has run.
    order: Mutex<Option<(Order, Cues)>>,
    cues: mpsc::Sender<(Cue, oneshot::Sender<()>)>,
    /// The output that starts as a checkpoint.
    restored: OnceLock<usize>,
    lent: Mutex<Vec<Lent>>,
    shipped: OnceLock<Shipped>,
    filled: OnceLock<Result<(), String>>,
}

impl Workspace {
    pub(crate) fn new(pool: Arc<Pool>, cell: Cell, layout: Layout, order: Order) -> Self {
        let (cues, to_follow) = mpsc::channel(1);
        Self(Arc::new(Inner {
            pool,
            top: cell.path(TASK),
            cell: Some(cell),
            layout,
            order: Mutex::new(Some((order, to_follow))),
            cues,
            restored: OnceLock::new(),
            lent: Mutex::default(),
            shipped: OnceLock::new(),
            filled: OnceLock::new(),
        }))
    }

    /// Where the caller must create input `index`, with the original mode and time. `None` if it lies
    /// inside, or equals, another input. [`run`](Self::run) moves it to its path.
    pub fn input_path(&self, index: usize) -> Option<PathBuf> {
        self.0.layout.inputs.get(index)?.as_ref().map(|_| arrange::staged(&self.0.top, index))
    }

    /// Whether input `index` will be read-only, so that [`mount`](Self::mount) is worth trying.
    pub fn can_mount(&self, index: usize, is_folder: bool) -> bool {
        let Inner { layout, .. } = &*self.0;
        let Some(Some(input)) = layout.inputs.get(index) else { return false };
        self.0.cell().profile.isolation.walls.namespaces().is_some()
            && !layout.writes_to(&input.place, is_folder)
            && !layout.is_in_output(&input.place)
    }

    /// Blocking. Lets the task see `source`, a file in the node's home, at `path`, which is or lies in
    /// the [`input_path`](Self::input_path) of input `index`. `source` must stay as it is until the outputs
    /// are read. Returns false if the caller must create a copy instead.
    pub fn mount(&self, index: usize, path: &Path, source: &Path) -> io::Result<bool> {
        let Some(Some(input)) = self.0.layout.inputs.get(index) else { return Ok(false) };
        let inside = path.strip_prefix(arrange::staged(&self.0.top, index)).map_err(io::Error::other)?;
        let mut all = self.0.lent.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MAX_LENT || !self.can_mount(index, inside.iter().next().is_some()) {
            return Ok(false);
        }
        let place = input.place.iter().chain(inside).collect();
        Ok(Lent::new(source, path, place, &self.0.cell().profile)?.map(|lent| all.push(lent)).is_some())
    }

    /// Where the caller must create what output `index` is to start as. It replaces any input at that path.
    pub fn restore_path(&self, index: usize) -> PathBuf {
        let _ = self.0.restored.set(index);
        arrange::staged_checkpoint(&self.0.top)
    }

    /// Blocking. Copies what is at the path of output `index`, if anything is. The task may be running.
    ///
    /// # Panics
    ///
    /// If the task has no such output.
    pub fn save(&self, index: usize) -> io::Result<Option<SavedCopy>> {
        SavedCopy::take(&self.0.top, &self.0.layout.outputs[index].place, self.0.pool.new_path())
    }

    /// Returns once the task that is being [run](Self::run) has had the cue, or has ended.
    pub async fn cue(&self, cue: Cue) {
        let (reply, done) = oneshot::channel();
        let _ = self.0.cues.send((cue, reply)).await;
        let _ = done.await;
    }

    /// Runs the task, once, and returns when all its processes are gone. They are killed when `stop`
    /// resolves, when this future is dropped, and when the node dies.
    pub async fn run(&self, launch: Launch, stop: impl Future<Output = ()> + Send) -> Ended {
        let program = launch.argv.first().cloned().unwrap_or_default();
        let ran = async {
            let order = self.0.order.lock().unwrap_or_else(PoisonError::into_inner).take();
            let (mut order, cues) = order.ok_or_else(|| unable(&program, "it has run already"))?;
            let path = ("PATH".into(), self.0.cell().search_path.clone());
            order.env =
                [path].into_iter().chain(launch.env).collect::<BTreeMap<_, _>>().into_iter().collect();
            order.argv = launch.argv;
            if !(self.0.layout.inputs.is_empty() && self.0.layout.outputs.is_empty()) {
                let (inner, name) = (self.0.clone(), program.clone());
                let arranged = tokio::task::spawn_blocking(move || inner.arrange(order, &name)).await;
                order = arranged.map_err(|error| unable(&program, error))??;
            }
            let verdict = self.0.cell().keeper.lock().await.run(&order, cues, stop).await;
            let Verdict { end, elapsed, was_terminated } =
                verdict.map_err(|error| unable(&program, error))?;
            Ok(Ended { outcome: explain(end, &program, &order.limits), elapsed, was_terminated })
        };
        ran.await.unwrap_or_else(|outcome| Ended { outcome, elapsed: Duration::ZERO, was_terminated: false })
    }

    /// The file that holds what the task printed.
    pub fn stdout_path(&self) -> PathBuf {
        self.0.cell().path(LOGS[0])
    }

    /// The file that holds what the task printed as errors.
    pub fn stderr_path(&self) -> PathBuf {
        self.0.cell().path(LOGS[1])
    }

    /// Blocking, after [`run`](Self::run). What output `index` produced.
    ///
    /// # Panics
    ///
    /// If the task has no such output.
    pub fn output(&self, index: usize) -> Result<Produced, OutputError> {
        let Inner { top, layout, shipped, lent, filled, .. } = &*self.0;
        let output = &layout.outputs[index];
        let fill = || {
            let lent = lent.lock().unwrap_or_else(PoisonError::into_inner);
            lent::fill_moved(top, self.0.cell().profile.home.as_path(), &lent)
                .map_err(|error| error.to_string())
        };
        if let Err(cause) = filled.get_or_init(fill) {
            return Err(OutputError::Unusable(output.typed.clone(), io::Error::other(cause.clone())));
        }
        collect::collect(top, layout, output, shipped.get().unwrap_or(&Shipped::default()))
    }
}

impl Inner {
    fn cell(&self) -> &Cell {
        self.cell.as_ref().expect("a workspace has its cell until it is dropped")
    }

    /// Puts the inputs in their places, and adds their mounts to the order.
    fn arrange(&self, mut order: Order, program: &Text) -> Result<Order, Outcome> {
        let mut read_only = arrange::arrange(&self.top, &self.layout)?;
        // What a checkpoint brings is the task's own work, so it comes after this.
        let shipped = Shipped::survey(&self.top, &self.layout).map_err(|error| unable(program, error))?;
        let _ = self.shipped.set(shipped);
        if let Some(output) = self.restored.get().and_then(|&index| self.layout.outputs.get(index)) {
            arrange::restore(&self.top, &output.place)?;
            read_only.retain(|place| !place.starts_with(&output.place));
        }
        let isolation = &self.cell().profile.isolation;
        if isolation.as_nobody {
            folder::give(&self.top, NOBODY).map_err(|error| unable(program, error))?;
        }
        if isolation.walls.namespaces().is_some() {
            let lent = self.lent.lock().unwrap_or_else(PoisonError::into_inner);
            let mounted: HashSet<_> = lent.iter().map(|lent| &lent.place).collect();
            let text = |path: &PathBuf| Text::from(path.as_path());
            order.lent = lent.iter().map(|lent| (text(&lent.source), text(&lent.place))).collect();
            order.read_only = read_only.iter().filter(|place| !mounted.contains(place)).map(text).collect();
        }
        process::settle();
        Ok(order)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(cell) = self.cell.take() {
            self.pool.give_back(cell);
        }
    }
}
