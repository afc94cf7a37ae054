//! Decides on what terms a task may run, and finds it a cell.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use troc_model::{Output, Text};

use crate::isolation::{self, Finding, Isolation, Walls};
use crate::layout::{Layout, RELATIVE};
use crate::orders::{End, Limits, Order, Profile};
use crate::pool::Pool;
use crate::sight::Sight;
use crate::{Mode, PrepareError, Settings, Terms, Trust, Workspace, folder, keeper};

/// Makes the sandboxes that tasks run in. The program must call [`keep_if_asked`](crate::keep_if_asked).
pub struct Runner {
    machine: Machine,
    state: RwLock<Arc<State>>,
}

struct Machine {
    pool: Arc<Pool>,
    home: Text,
    hidden: Vec<Text>,
    may_unshare: bool,
}

struct State {
    settings: Settings,
    finding: Arc<Finding>,
}

impl Runner {
    /// Takes over `work_root`, removing what an earlier run left there, and tries what isolation the
    /// machine allows. No sandboxed task sees `node_home`.
    pub fn new(work_root: &Path, node_home: &Path, settings: Settings) -> io::Result<Self> {
        Self::open(work_root, node_home, settings, true)
    }

    /// Like [`new`](Self::new) on a machine that denies namespaces.
    pub fn without_namespaces(work_root: &Path, node_home: &Path, settings: Settings) -> io::Result<Self> {
        Self::open(work_root, node_home, settings, false)
    }

    fn open(root: &Path, home: &Path, settings: Settings, may_unshare: bool) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        fs::set_permissions(root, Permissions::from_mode(0o700))?;
        for entry in root.read_dir()? {
            let path = entry?.path();
            if let Err(error) = folder::remove(&path) {
                tracing::warn!(path = %path.display(), %error, "cannot remove an old task's folder");
            }
        }
        let (root, home) = (root.canonicalize()?, home.canonicalize()?);
        // A part of the home, such as the cache, may be a link to another disk.
        let parts = home.read_dir()?.flatten().filter_map(|entry| entry.path().canonicalize().ok());
        let elsewhere = parts.chain([root.clone()]).filter(|part| part.is_dir() && !part.starts_with(&home));
        let hidden: Vec<PathBuf> = elsewhere.chain([home.clone()]).collect();
        let hidden = hidden.iter().map(|path| path.as_path().into()).collect();
        let machine = Machine { pool: Pool::new(root)?, home: home.as_path().into(), hidden, may_unshare };
        let finding = machine.probe(settings.mode);
        Ok(Self { machine, state: RwLock::new(Arc::new(State { settings, finding })) })
    }

    /// Blocking. Changes the settings for later tasks.
    pub fn configure(&self, settings: Settings) {
        let old = self.state();
        if old.settings == settings {
            return;
        }
        let is_same_mode = old.settings.mode == settings.mode;
        let finding = if is_same_mode { old.finding.clone() } else { self.machine.probe(settings.mode) };
        *self.state.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(State { settings, finding });
    }

    /// Why tasks do not get the full sandbox, and how to mend that. Guests are refused meanwhile.
    pub fn weakness(&self) -> Option<String> {
        self.state().finding.weakness.clone()
    }

    /// One line on what confines tasks.
    pub fn protections(&self) -> String {
        let Isolation { walls, cgroup, .. } = self.state().finding.isolation.clone();
        let namespaces = match walls.namespaces() {
            _ if walls == Walls::Full => "all namespaces",
            Some(namespaces) if namespaces.pid => "mount and PID namespaces",
            Some(_) => "a mount namespace",
            None => "no namespaces",
        };
        let filters = match keeper::landlock_abi() {
            _ if !walls.confine() => "no seccomp, no Landlock".into(),
            Some(abi) => format!("seccomp, Landlock ABI {abi}"),
            None => "seccomp, no Landlock".into(),
        };
        let memory = if cgroup.is_some() { "cgroup v2" } else { "sampling, as no cgroup is delegated" };
        format!("{namespaces}, {filters}; memory is limited by {memory}")
    }

    /// Blocking. Whether a `--use` path exists, and a task would see it.
    pub fn offers(&self, path: &Path, trust: Trust) -> bool {
        offered(&self.profile(&self.state(), trust, false))(path)
    }

    /// Blocking. Builds a sandbox ahead, for a task whose inputs are on their way.
    pub fn warm(&self, trust: Trust, network: bool) {
        self.machine.pool.warm(self.profile(&self.state(), trust, network));
    }

    /// Blocking. Checks a task's terms and paths, and finds it a folder.
    pub fn prepare(
        &self,
        inputs: &[Text],
        outputs: &[Output],
        terms: Terms,
    ) -> Result<Workspace, PrepareError> {
        let state = self.state();
        let profile = self.profile(&state, terms.trust, terms.network);
        let walls = profile.isolation.walls;
        if let (Trust::Guest, Some(weakness)) = (terms.trust, &state.finding.weakness) {
            return Err(PrepareError::Guest(weakness.clone()));
        }
        if terms.network && walls.confine() && !state.settings.network {
            return Err(PrepareError::Network);
        }
        if !terms.uses.is_empty() {
            let offers = offered(&profile);
            if let Some(path) = terms.uses.iter().find(|path| !offers(path.as_path())) {
                return Err(PrepareError::NotOffered(path.clone()));
            }
        }
        let layout = Layout::new(inputs, outputs, walls.namespaces().is_some())?;
        let order = Order {
            work: layout.work.as_path().into(),
            root: layout.has_root.then(|| (inputs.to_vec(), outputs.to_vec())),
            ..blank_order(terms, &state.settings)
        };
        let pool = &self.machine.pool;
        Ok(Workspace::new(pool.clone(), pool.take(profile)?, layout, order))
    }

    fn state(&self) -> Arc<State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn profile(&self, state: &State, trust: Trust, network: bool) -> Profile {
        self.machine.profile(&state.finding.isolation, &state.settings, trust, network)
    }
}

impl Machine {
    fn profile(&self, isolation: &Isolation, settings: &Settings, trust: Trust, network: bool) -> Profile {
        let exposed = settings.expose.iter().map(|path| path.as_path().into()).collect();
        let sight = Sight { trust, exposed, hidden: self.hidden.clone() };
        Profile { isolation: isolation.clone(), sight, network, home: self.home.clone() }
    }

    fn probe(&self, mode: Mode) -> Arc<Finding> {
        let rehearse = |isolation: &Isolation| self.rehearse(isolation).map_err(|error| error.to_string());
        let finding = isolation::find(mode, self.may_unshare, rehearse);
        tracing::debug!(isolation = ?finding.isolation, "probed isolation");
        Arc::new(finding)
    }

    /// Takes every step of a task whose program does not exist.
    fn rehearse(&self, isolation: &Isolation) -> io::Result<()> {
        let settings = Settings::default();
        let mut cell = self.pool.make(self.profile(isolation, &settings, Trust::Site, false))?;
        let order = Order {
            argv: vec!["./absent".into()],
            read_only: isolation.walls.namespaces().map(|_| RELATIVE.into()).into_iter().collect(),
            ..blank_order(Terms { memory: Some(1 << 30), ..Terms::new(Trust::Site) }, &settings)
        };
        match cell.keeper.get_mut().run_blocking(&order)?.end {
            End::NotExecuted(libc::ENOENT) => Ok(()),
            End::NotStarted(reason) => Err(io::Error::other(reason)),
            _ => Err(io::Error::other("a trial run ended unexpectedly")),
        }
    }
}

fn offered(profile: &Profile) -> impl Fn(&Path) -> bool {
    let sees = profile.isolation.walls.confine().then(|| profile.sight.test());
    move |path| path.is_absolute() && sees.as_ref().map_or_else(|| path.exists(), |sees| sees(path))
}

/// With no command and no paths yet.
fn blank_order(Terms { uses, memory, disk, time, .. }: Terms, settings: &Settings) -> Order {
    Order {
        argv: Vec::new(),
        env: Vec::new(),
        uses,
        work: RELATIVE.into(),
        root: None,
        lent: Vec::new(),
        read_only: Vec::new(),
        limits: Limits {
            memory,
            disk,
            time,
            processes: settings.max_processes,
            output: settings.max_output.0,
        },
    }
}
