//! One task's folder, from its inputs to its outputs.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::{mpsc, oneshot, watch};
use troc_model::Text;
use troc_model::internal::{Outcome, RunUsage, join_folders};

pub(crate) mod warm;

use crate::checkpoint::{self, MakeRoom};
use crate::collect_outputs::{self, InitialMatches};
use crate::isolation::NOBODY;
use crate::layout::{ANSWER_FILE, Layout, RELATIVE_FOLDER, STDERR_FILE, STDOUT_FILE, TASK_FOLDER};
use crate::mounted_inputs::{self, MAX_MOUNTED_INPUTS, MountedInput};
use crate::outcome::{Ended, cannot_run};
use crate::protocol::{Sample, TaskSpec};
use crate::sandbox::Sandbox;
use crate::sandbox_pool::SandboxPool;
use crate::software::driver_folder;
use crate::supervisor_handle::{self, CueRequest, Measurements, NextTask};
use crate::write_watch::WriteWatch;
use crate::{Cue, OutputError, Produced, SavedCopy, folder, place_inputs, refusal_notes};

/// The command to run.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The program and its arguments.
    pub argv: Vec<Text>,
    /// The whole environment. `PATH`, `HOME` and `TMPDIR` are added unless they are named here.
    pub env: Vec<(Text, Text)>,
}

/// The folder of one run of one task. Dropping the last clone empties the folder, which blocks.
#[derive(Clone)]
pub struct Workspace(Arc<Inner>);

struct Inner {
    pool: Arc<SandboxPool>,
    /// `None` only while the workspace is being dropped.
    sandbox: Option<Sandbox>,
    task_folder: PathBuf,
    layout: Layout,
    /// `None` once the task has been started.
    unstarted: Mutex<Option<UnstartedTask>>,
    /// Sends cues to the task that runs now or next. Each task of a warm process has a new channel.
    cues: Mutex<mpsc::Sender<CueRequest>>,
    is_warm: AtomicBool,
    /// How the warm process was started, while that process waits for a task.
    spec_of_warm_process: Mutex<Option<TaskSpec>>,
    measured: Measurements,
    /// The index of the output at whose path a checkpoint is restored, if the task resumes from one.
    checkpoint_output: OnceLock<usize>,
    checkpoint_writes: Mutex<WriteWatch>,
    mounted_inputs: Mutex<Vec<MountedInput>>,
    initial_matches: OnceLock<InitialMatches>,
    /// The result of filling the mount points that the task moved. That is done once, for all outputs.
    mount_points_filled: OnceLock<Result<(), String>>,
}

struct UnstartedTask {
    spec: TaskSpec,
    /// True if the task goes to a warm process that was started with `spec` and is still there.
    has_process: bool,
    cues: mpsc::Receiver<CueRequest>,
}

/// Runs a workspace's task, once, and returns when all its processes are gone. The processes are killed when
/// `stop` resolves, when this future is dropped, and when the node dies.
pub async fn run_task(workspace: &Workspace, launch: Launch, stop: impl Future<Output = ()> + Send) -> Ended {
    let ended = workspace.try_run(launch, stop).await.unwrap_or_else(Ended::unstarted);
    let has_failed = matches!(ended.outcome, Outcome::Exited(1..) | Outcome::Signaled(_));
    if has_failed && workspace.0.sandbox().spec.isolation.confinement.is_confined() {
        let stderr = workspace.stderr_path();
        let outcome = ended.outcome.clone();
        let _ = tokio::task::spawn_blocking(move || refusal_notes::append(&stderr, &outcome)).await;
    }
    ended
}

/// Lets the task see `source`, a folder in the node's home, as its input `index`. Returns false if the caller must
/// create a copy after all. `source` must not change until the outputs have been read. This blocks.
pub fn mount_folder(workspace: &Workspace, index: usize, source: &Path) -> io::Result<bool> {
    match workspace.input_path(index).filter(|_| workspace.can_mount(index, true)) {
        Some(path) => workspace.mount(index, &path, source),
        None => Ok(false),
    }
}

/// Lists the regular files in the working folder of a task that has ended, apart from those at or in `inputs`, which
/// are indices of its inputs. Gives that folder, and each file's path in it with its size. This blocks.
pub fn files_left(workspace: &Workspace, inputs: &[usize]) -> io::Result<(PathBuf, Vec<(PathBuf, u64)>)> {
    let Inner { task_folder, layout, .. } = &*workspace.0;
    let base = folder::descend(task_folder, &layout.working_folder, |_| Err(io::ErrorKind::NotFound.into()))?;
    let placed = inputs.iter().filter_map(|&index| layout.inputs.get(index)?.as_ref());
    let left_out: HashSet<PathBuf> = placed.map(|input| task_folder.join(&input.place)).collect();
    let entries =
        walkdir::WalkDir::new(&base).into_iter().filter_entry(|entry| !left_out.contains(entry.path()));
    let files = entries.flatten().filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        Some((entry.path().strip_prefix(&base).ok()?.to_owned(), entry.metadata().ok()?.len()))
    });
    let files = files.collect();
    Ok((base, files))
}

/// Follows what a workspace's task uses, while it runs.
pub fn watch_usage(workspace: &Workspace) -> watch::Receiver<RunUsage> {
    workspace.0.measured.usage.subscribe()
}

/// Follows the samples of a guest's task, while it runs. Other tasks are not sampled.
pub fn watch_samples(workspace: &Workspace) -> watch::Receiver<Sample> {
    workspace.0.measured.sample.subscribe()
}

/// Does what [`Workspace::save`] does, but calls `make_room` with the size of each file before it is copied.
pub fn save_checkpoint(
    workspace: &Workspace,
    index: usize,
    make_room: MakeRoom,
) -> io::Result<Option<SavedCopy>> {
    let Inner { task_folder, layout, pool, checkpoint_writes, .. } = &*workspace.0;
    let mut writes = checkpoint_writes.lock().unwrap_or_else(PoisonError::into_inner);
    SavedCopy::create(task_folder, &layout.outputs[index].place, pool.new_path(), &mut writes, make_room)
}

/// Notes which files at the path of output `index` the task is writing, as it is about to be asked to end. A later
/// copy fails if the task leaves one of them as it is now. This blocks.
pub fn note_unfinished_writes(workspace: &Workspace, index: usize) {
    let Inner { task_folder, layout, checkpoint_writes, .. } = &*workspace.0;
    let mut writes = checkpoint_writes.lock().unwrap_or_else(PoisonError::into_inner);
    if writes.has_good_copy() {
        writes
            .on_ending(checkpoint::open_files(task_folder, &layout.outputs[index].place).unwrap_or_default());
    }
}

impl Workspace {
    pub(crate) fn new(pool: Arc<SandboxPool>, sandbox: Sandbox, layout: Layout, task: TaskSpec) -> Self {
        let (cue_sender, cue_receiver) = mpsc::channel(1);
        Self(Arc::new(Inner {
            pool,
            task_folder: sandbox.path(TASK_FOLDER),
            sandbox: Some(sandbox),
            layout,
            unstarted: Mutex::new(Some(UnstartedTask { spec: task, has_process: false, cues: cue_receiver })),
            cues: cue_sender.into(),
            is_warm: false.into(),
            spec_of_warm_process: Mutex::default(),
            measured: Measurements::default(),
            checkpoint_output: OnceLock::new(),
            checkpoint_writes: Mutex::default(),
            mounted_inputs: Mutex::default(),
            initial_matches: OnceLock::new(),
            mount_points_filled: OnceLock::new(),
        }))
    }

    /// Returns the path at which the caller must create input `index`, with its original mode and time.
    /// [`run`](Self::run) moves the input to where the task expects it. Returns `None` for an input that lies
    /// inside another input, or repeats one.
    pub fn input_path(&self, index: usize) -> Option<PathBuf> {
        let is_separate = self.0.layout.inputs.get(index)?.is_some();
        is_separate.then(|| place_inputs::input_staging_path(&self.0.task_folder, index))
    }

    /// True if input `index` will be read-only, so that [`mount`](Self::mount) is worth trying.
    pub fn can_mount(&self, index: usize, is_folder: bool) -> bool {
        self.0.sandbox().spec.isolation.has_mount_namespace() && self.0.layout.can_mount(index, is_folder)
    }

    /// Lets the task see `source`, a file in the node's home, in place of a copy at `path`. Returns false if
    /// the caller must create that copy after all. This blocks.
    ///
    /// `path` is the [`input_path`](Self::input_path) of input `index`, or lies in it. `source` must not
    /// change until the outputs have been read.
    pub fn mount(&self, index: usize, path: &Path, source: &Path) -> io::Result<bool> {
        let Some(Some(input)) = self.0.layout.inputs.get(index) else { return Ok(false) };
        let staging_path = place_inputs::input_staging_path(&self.0.task_folder, index);
        let path_in_input = path.strip_prefix(staging_path).map_err(io::Error::other)?;
        let input_is_folder = path_in_input.iter().next().is_some();
        let mut mounted_inputs = self.0.mounted_inputs();
        if mounted_inputs.len() >= MAX_MOUNTED_INPUTS || !self.can_mount(index, input_is_folder) {
            return Ok(false);
        }
        let place = input.place.iter().chain(path_in_input).collect();
        let Some(mounted) = MountedInput::new(source, path, place, &self.0.sandbox().spec)? else {
            return Ok(false);
        };
        mounted_inputs.push(mounted);
        Ok(true)
    }

    /// Returns the path at which the caller must create the checkpoint that the task resumes from. Before the
    /// task starts, the checkpoint is moved to the path of output `index`, and replaces any input there.
    pub fn restore_path(&self, index: usize) -> PathBuf {
        let _ = self.0.checkpoint_output.set(index);
        place_inputs::checkpoint_staging_path(&self.0.task_folder)
    }

    /// Copies what is at the path of output `index`, if anything is. The task may be running. This blocks.
    ///
    /// It fails if what is there may be half written: the task is writing one of the files, or the disk is full.
    ///
    /// # Panics
    ///
    /// If the task has no such output.
    pub fn save(&self, index: usize) -> io::Result<Option<SavedCopy>> {
        save_checkpoint(self, index, &mut |_| Ok(()))
    }

    /// Sends a cue to the task that is being [run](Self::run). Returns once the task has had the cue, or has
    /// ended.
    pub async fn cue(&self, cue: Cue) {
        let (done, on_done) = oneshot::channel();
        let cues = self.0.cues.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let _ = cues.send(CueRequest { cue, done }).await;
        let _ = on_done.await;
    }

    /// The file that holds what the task printed.
    pub fn stdout_path(&self) -> PathBuf {
        self.0.sandbox().path(STDOUT_FILE)
    }

    /// The file that holds what the task printed as errors.
    pub fn stderr_path(&self) -> PathBuf {
        self.0.sandbox().path(STDERR_FILE)
    }

    /// Finds what output `index` produced, or the answer of a warm process. Call this after [`run`](Self::run). It
    /// blocks.
    ///
    /// # Panics
    ///
    /// If the task has no such output.
    pub fn output(&self, index: usize) -> Result<Produced, OutputError> {
        if self.0.is_warm.load(Relaxed) {
            return Ok(Produced::Path(self.0.sandbox().path(ANSWER_FILE)));
        }
        let Inner { task_folder, layout, initial_matches, mount_points_filled, .. } = &*self.0;
        let output = &layout.outputs[index];
        if let Err(cause) = mount_points_filled.get_or_init(|| self.0.fill_moved_mount_points()) {
            return Err(OutputError::Unusable(output.typed.clone(), io::Error::other(cause.clone())));
        }
        let no_matches = InitialMatches::default();
        collect_outputs::collect(task_folder, layout, output, initial_matches.get().unwrap_or(&no_matches))
    }

    /// Runs the task. An error is the outcome of a task that did not reach its supervisor.
    async fn try_run(&self, launch: Launch, stop: impl Future<Output = ()>) -> Result<Ended, Outcome> {
        let program = launch.argv.first().cloned().unwrap_or_default();
        let unstarted = self.0.unstarted.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(UnstartedTask { spec, has_process, cues }) = unstarted else {
            return Err(cannot_run(&program, "it has run already"));
        };
        let task = if has_process { spec } else { self.complete(spec, launch, &program).await? };
        let next = match task.warm.as_ref().filter(|_| has_process) {
            Some(warm) => NextTask::ForWarmProcess(warm),
            None => NextTask::New(&task),
        };
        let report = self.0.sandbox().supervisor.lock().await.run(next, cues, &self.0.measured, stop).await;
        let report = report.map_err(|error| cannot_run(&program, error))?;
        let limits = task.limits;
        if report.process_stays {
            *self.0.spec_of_warm_process.lock().unwrap_or_else(PoisonError::into_inner) = Some(task);
        }
        Ok(Ended::from_report(report, &program, &limits))
    }

    /// Gives a task its command and its mounts, and sets up its folder.
    async fn complete(
        &self,
        mut task: TaskSpec,
        launch: Launch,
        program: &Text,
    ) -> Result<TaskSpec, Outcome> {
        let sandbox = self.0.sandbox();
        let mut env = BTreeMap::from_iter(std::mem::take(&mut task.env));
        env.extend(launch.env);
        if !sandbox.spec.driver_files.is_empty() {
            // The driver's libraries must match the kernel's module, so they come before any that the task brings.
            let driver = Text::from(driver_folder().as_path());
            let libraries = env.entry("LD_LIBRARY_PATH".into()).or_default();
            *libraries = join_folders([&driver, &*libraries]);
            let programs = env.entry("PATH".into()).or_default();
            *programs = join_folders([&*programs, &driver]);
        }
        task.env = env.into_iter().collect();
        task.argv = launch.argv;
        let Layout { inputs, outputs, links, working_folder, .. } = &self.0.layout;
        if !inputs.is_empty()
            || !outputs.is_empty()
            || !links.is_empty()
            || working_folder != Path::new(RELATIVE_FOLDER)
        {
            let inner = self.0.clone();
            let program_name = program.clone();
            let set_up = tokio::task::spawn_blocking(move || inner.set_up_folder(task, &program_name)).await;
            task = set_up.map_err(|error| cannot_run(program, error))??;
        }
        Ok(task)
    }
}

impl Inner {
    fn sandbox(&self) -> &Sandbox {
        self.sandbox.as_ref().expect("a workspace has its sandbox until it is dropped")
    }

    fn mounted_inputs(&self) -> MutexGuard<'_, Vec<MountedInput>> {
        self.mounted_inputs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves the inputs to where the task expects them, and returns the task with the mounts that they need.
    fn set_up_folder(&self, mut task: TaskSpec, program: &Text) -> Result<TaskSpec, Outcome> {
        let mut read_only = place_inputs::move_inputs(&self.task_folder, &self.layout)?;
        place_inputs::create_folders(&self.task_folder, &self.layout)?;
        place_inputs::create_links(&self.task_folder, &self.layout)?;
        // A checkpoint is the task's own work, so it is moved in only after the matches are recorded.
        let matches = InitialMatches::record(&self.task_folder, &self.layout);
        let _ = self.initial_matches.set(matches.map_err(|error| cannot_run(program, error))?);
        if let Some(output) = self.checkpoint_output.get().and_then(|&index| self.layout.outputs.get(index)) {
            place_inputs::move_checkpoint(&self.task_folder, &output.place)?;
            read_only.retain(|place| !place.starts_with(&output.place));
        }
        let isolation = &self.sandbox().spec.isolation;
        if isolation.as_nobody {
            folder::change_owner(&self.task_folder, NOBODY).map_err(|error| cannot_run(program, error))?;
        }
        if isolation.has_mount_namespace() {
            let mounted_inputs = self.mounted_inputs();
            let mounted_places: HashSet<_> = mounted_inputs.iter().map(|input| &input.place).collect();
            read_only.retain(|place| !mounted_places.contains(place));
            task.mounted_files = mounted_inputs.iter().map(MountedInput::to_mount).collect();
            task.read_only = read_only.iter().map(|place| place.as_path().into()).collect();
        }
        supervisor_handle::wait_for_starting_supervisors();
        Ok(task)
    }

    fn fill_moved_mount_points(&self) -> Result<(), String> {
        let node_home = self.sandbox().spec.node_home.as_path();
        mounted_inputs::fill_moved_mount_points(&self.task_folder, node_home, &self.mounted_inputs())
            .map_err(|error| error.to_string())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // A sandbox that was meant for a warm process may hold files for it, and serves no other task.
        if let Some(sandbox) = self.sandbox.take().filter(|_| !self.is_warm.load(Relaxed)) {
            self.pool.give_back(sandbox);
        }
    }
}
