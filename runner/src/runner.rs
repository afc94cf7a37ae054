//! Checks whether this node can run a task on its terms, and gives the task a sandbox.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use troc_model::internal::join_folders;
use troc_model::{Output, Text};

use crate::isolation::{Confinement, Isolation};
use crate::isolation_probe::{self, ProbeResult};
use crate::layout::{Layout, RELATIVE_FOLDER};
use crate::protocol::{ExitReason, Limits, SandboxSpec, TaskSpec, TypedPaths};
use crate::sandbox_pool::SandboxPool;
use crate::software::{GpuAccess, SoftwareTrees};
use crate::terms::Provisions;
use crate::visible_paths::VisiblePaths;
use crate::{Mode, PrepareError, Settings, Terms, Trust, Workspace, folder, supervisor};

/// A trial run has a memory limit, so that it tries to make a cgroup too.
const TRIAL_MEMORY_BYTES: u64 = 1 << 30;
/// The bits of a umask that a task inherits. The node must be able to read what the task creates.
const GROUP_AND_OTHERS: u32 = 0o077;

/// Makes the sandboxes that tasks run in. The program must call [`keep_if_asked`](crate::keep_if_asked).
pub struct Runner {
    host: Host,
    state: RwLock<Arc<State>>,
}

/// The part of a runner that never changes.
struct Host {
    pool: Arc<SandboxPool>,
    node_home: Text,
    /// The node's own folders, which no sandboxed task sees.
    hidden: Vec<Text>,
    may_use_namespaces: bool,
}

/// The part of a runner that changes with its settings.
struct State {
    settings: Settings,
    probed: Arc<ProbeResult>,
}

impl Runner {
    /// Takes over `work_root`, removes what an earlier node left there, and finds out what isolation the
    /// machine allows. No sandboxed task sees `node_home`.
    pub fn new(work_root: &Path, node_home: &Path, settings: Settings) -> io::Result<Self> {
        Self::open(work_root, node_home, settings, true)
    }

    /// Makes a runner that behaves as [`new`](Self::new) would on a machine that denies namespaces.
    pub fn without_namespaces(work_root: &Path, node_home: &Path, settings: Settings) -> io::Result<Self> {
        Self::open(work_root, node_home, settings, false)
    }

    fn open(
        work_root: &Path,
        node_home: &Path,
        settings: Settings,
        may_use_namespaces: bool,
    ) -> io::Result<Self> {
        make_empty_work_root(work_root)?;
        let work_root = work_root.canonicalize()?;
        let node_home = node_home.canonicalize()?;
        let hidden = folders_to_hide(&work_root, &node_home)?;
        let pool = SandboxPool::new(work_root)?;
        let host = Host { pool, node_home: node_home.as_path().into(), hidden, may_use_namespaces };
        let probed = host.probe(settings.mode);
        Ok(Self { host, state: RwLock::new(Arc::new(State { settings, probed })) })
    }

    /// Changes the settings for later tasks. This blocks.
    pub fn configure(&self, settings: Settings) {
        let old = self.state();
        if old.settings == settings {
            return;
        }
        let is_same_mode = old.settings.mode == settings.mode;
        let probed = if is_same_mode { old.probed.clone() } else { self.host.probe(settings.mode) };
        *self.state.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(State { settings, probed });
    }

    /// Says why tasks do not get the full sandbox, and how to mend that. While there is such a weakness,
    /// guests are refused.
    pub fn weakness(&self) -> Option<String> {
        self.state().probed.weakness.clone()
    }

    /// Says in one line what confines tasks.
    pub fn protections(&self) -> String {
        self.state().probed.isolation.describe(supervisor::landlock_abi())
    }

    /// True if a path named by `--use` exists, and a task would see it. This blocks.
    pub fn offers(&self, path: &Path, trust: Trust) -> bool {
        let spec = self.sandbox_spec(&self.state(), trust, false);
        let is_offered = offer_checker(&spec);
        is_offered(path)
    }

    /// Builds a sandbox in advance, for a task whose inputs are on their way. This blocks.
    pub fn warm(&self, trust: Trust, network: bool) {
        self.host.pool.warm(self.sandbox_spec(&self.state(), trust, network));
    }

    /// Checks a task's terms and paths, and gives the task a folder. This blocks.
    pub fn prepare(
        &self,
        inputs: &[Text],
        outputs: &[Output],
        terms: Terms,
    ) -> Result<Workspace, PrepareError> {
        self.prepare_with(inputs, outputs, terms, Provisions::default())
    }

    fn prepare_with(
        &self,
        inputs: &[Text],
        outputs: &[Output],
        terms: Terms,
        provisions: Provisions,
    ) -> Result<Workspace, PrepareError> {
        let state = self.state();
        let mut spec = self.sandbox_spec(&state, terms.trust, terms.network);
        if terms.trust == Trust::Guest
            && let Some(weakness) = &state.probed.weakness
        {
            return Err(PrepareError::Guest(weakness.clone()));
        }
        if terms.network && spec.isolation.confinement.is_confined() && !state.settings.network {
            return Err(PrepareError::Network);
        }
        if !terms.uses.is_empty() {
            let is_offered = offer_checker(&spec);
            if let Some(path) = terms.uses.iter().find(|path| !is_offered(path.as_path())) {
                return Err(PrepareError::NotOffered(path.clone()));
            }
        }
        let Provisions {
            writable_inputs,
            inherited,
            free_disk_floor_bytes,
            names_user,
            software,
            program_folders,
            links,
            gpus,
            hides_exposed_paths,
            has_console,
        } = provisions;
        if hides_exposed_paths {
            spec.visible_paths.exposed.clear();
        }
        let mut layout =
            Layout::new(inputs, &writable_inputs, outputs, &links, spec.isolation.has_mount_namespace())?;
        spec.links = layout.take_lasting_links();
        equip(&mut spec, software, gpus, &terms.uses)?;
        let mut task = blank_task(terms, &state.settings);
        task.limits.free_disk_floor_bytes = free_disk_floor_bytes;
        task.working_folder = layout.working_folder.as_path().into();
        if layout.has_absolute_paths {
            task.own_root = Some(TypedPaths { inputs: inputs.to_vec(), outputs: outputs.to_vec() });
        }
        let pool = &self.host.pool;
        let trust = spec.visible_paths.trust;
        let sandbox = pool.take(spec)?;
        task.env.extend(inherited.env());
        task.names_user = names_user;
        task.has_console = has_console;
        task.umask = inherited.umask.map(|umask| umask & GROUP_AND_OTHERS);
        let path = match inherited.path {
            // On its submitter's own node, a task must find no program that the submitter's shell would not.
            Some(path) if trust == Trust::OwnUser => path,
            Some(path) => join_search_paths(&path, &sandbox.search_path),
            None => sandbox.search_path.clone(),
        };
        let path = if program_folders.is_empty() {
            path
        } else {
            join_search_paths(&join_folders(&program_folders), &path)
        };
        task.env.push(("PATH".into(), path));
        Ok(Workspace::new(pool.clone(), sandbox, layout, task))
    }

    fn state(&self) -> Arc<State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn sandbox_spec(&self, state: &State, trust: Trust, network: bool) -> SandboxSpec {
        self.host.sandbox_spec(&state.probed.isolation, &state.settings, trust, network)
    }
}

/// Does what [`Runner::prepare`] does, for a task that has provisions.
pub fn prepare_task(
    runner: &Runner,
    inputs: &[Text],
    outputs: &[Output],
    terms: Terms,
    provisions: Provisions,
) -> Result<Workspace, PrepareError> {
    runner.prepare_with(inputs, outputs, terms, provisions)
}

/// Says of each input whether it could be [mounted](crate::internal::mount_folder) from within `source`, if it is a
/// folder. This blocks.
pub fn mountable_folders(
    runner: &Runner,
    inputs: &[Text],
    writable_inputs: &[Text],
    outputs: &[Output],
    source: &Path,
) -> Vec<bool> {
    let can_mount = runner.state().probed.isolation.has_mount_namespace()
        && source.canonicalize().is_ok_and(|source| source.starts_with(runner.host.node_home.as_path()));
    let layout = Layout::new(inputs, writable_inputs, outputs, &[], true).ok().filter(|_| can_mount);
    (0..inputs.len())
        .map(|index| layout.as_ref().is_some_and(|layout| layout.can_mount(index, true)))
        .collect()
}

/// Adds a task's software and GPUs to the sandbox that it is to run in.
fn equip(spec: &mut SandboxSpec, software: SoftwareTrees, gpus: GpuAccess, uses: &[Text]) -> io::Result<()> {
    let visible = &mut spec.visible_paths;
    visible.exposed.extend(gpus.devices);
    if spec.isolation.confinement != Confinement::Full {
        let can_do_without =
            software.image.is_none() && (software.bundles.is_empty() || visible.trust == Trust::OwnUser);
        return if can_do_without {
            Ok(())
        } else {
            Err(io::Error::other("its software needs the full sandbox"))
        };
    }
    visible.has_image = software.image.is_some();
    if visible.has_image {
        visible.exposed.extend_from_slice(uses);
    }
    spec.software = software;
    spec.driver_files = gpus.driver_files;
    Ok(())
}

/// Appends to one `PATH` the folders of another that it lacks.
fn join_search_paths(first: &Text, second: &Text) -> Text {
    let is_colon = |byte: &u8| *byte == b':';
    let mut folders: Vec<&[u8]> = first.split(is_colon).collect();
    for folder in second.split(is_colon) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    Text(folders.join(&b':'))
}

impl Host {
    fn sandbox_spec(
        &self,
        isolation: &Isolation,
        settings: &Settings,
        trust: Trust,
        network: bool,
    ) -> SandboxSpec {
        let exposed = settings.expose.iter().map(|path| path.as_path().into()).collect();
        let visible_paths = VisiblePaths { trust, exposed, has_image: false, hidden: self.hidden.clone() };
        SandboxSpec {
            isolation: isolation.clone(),
            visible_paths,
            network,
            node_home: self.node_home.clone(),
            software: SoftwareTrees::default(),
            driver_files: Vec::new(),
            links: Vec::new(),
        }
    }

    fn probe(&self, mode: Mode) -> Arc<ProbeResult> {
        let trial_run = |isolation: &Isolation| self.trial_run(isolation).map_err(|error| error.to_string());
        let probed = isolation_probe::probe(mode, self.may_use_namespaces, trial_run);
        tracing::debug!(isolation = ?probed.isolation, "probed isolation");
        Arc::new(probed)
    }

    /// Runs a task whose program does not exist. The isolation works if every step before `execve` does.
    fn trial_run(&self, isolation: &Isolation) -> io::Result<()> {
        let settings = Settings::default();
        let mut sandbox = self.pool.make(self.sandbox_spec(isolation, &settings, Trust::Site, false))?;
        let terms = Terms { memory: Some(TRIAL_MEMORY_BYTES), ..Terms::new(Trust::Site) };
        let mut task = blank_task(terms, &settings);
        task.argv.push("./absent".into());
        if isolation.has_mount_namespace() {
            task.read_only.push(RELATIVE_FOLDER.into());
        }
        match sandbox.supervisor.get_mut().run_blocking(&task)?.reason {
            ExitReason::ExecFailed(libc::ENOENT) => Ok(()),
            ExitReason::SetupFailed(cause) => Err(io::Error::other(cause)),
            _ => Err(io::Error::other("a trial run ended unexpectedly")),
        }
    }
}

fn make_empty_work_root(work_root: &Path) -> io::Result<()> {
    fs::create_dir_all(work_root)?;
    fs::set_permissions(work_root, Permissions::from_mode(0o700))?;
    for entry in work_root.read_dir()? {
        let path = entry?.path();
        if let Err(error) = folder::remove(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot remove an old task's folder");
        }
    }
    Ok(())
}

/// Lists the node's folders that lie outside its home, and then the home. A part of the home, such as the
/// cache, may be a link to another disk.
fn folders_to_hide(work_root: &Path, node_home: &Path) -> io::Result<Vec<Text>> {
    let home_parts = node_home.read_dir()?.flatten().filter_map(|entry| entry.path().canonicalize().ok());
    let mut hidden = Vec::new();
    for path in home_parts.chain([PathBuf::from(work_root)]) {
        if path.is_dir() && !path.starts_with(node_home) {
            hidden.push(path.as_path().into());
        }
    }
    hidden.push(node_home.into());
    Ok(hidden)
}

/// Returns a function that says whether a path is absolute, exists, and is visible in such a sandbox.
fn offer_checker(spec: &SandboxSpec) -> impl Fn(&Path) -> bool {
    let is_visible = spec.isolation.confinement.is_confined().then(|| spec.visible_paths.checker());
    move |path| match &is_visible {
        Some(is_visible) => path.is_absolute() && is_visible(path),
        None => path.is_absolute() && path.exists(),
    }
}

/// Makes a task that has its limits, but no command, inputs or outputs yet.
fn blank_task(terms: Terms, settings: &Settings) -> TaskSpec {
    TaskSpec {
        argv: Vec::new(),
        env: Vec::new(),
        umask: None,
        names_user: false,
        has_console: false,
        warm: None,
        uses: terms.uses,
        working_folder: RELATIVE_FOLDER.into(),
        own_root: None,
        mounted_files: Vec::new(),
        read_only: Vec::new(),
        limits: Limits {
            memory_bytes: terms.memory,
            disk_bytes: terms.disk,
            free_disk_floor_bytes: 0,
            time: terms.time,
            processes: settings.max_processes,
            printed_bytes: settings.max_output.0,
        },
    }
}
