//! `troc debug`: a shell in a task's sandbox, which this command makes itself in a temporary folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, Result};
use troc_cache::internal::{Packed, Packing, reserve_on_disk};
use troc_cache::{Limits, Pins, Restorer, Source, Store};
use troc_client::internal::api::TaskSetup;
use troc_client::internal::{BlobSource, printable};
use troc_model::internal::{Needs, Outcome, Task, shell_line};
use troc_model::units::Size;
use troc_model::{Input, JobId, Scope, SiteId, TaskNumber, Text};
use troc_runner::internal::{Provisions, SoftwareTrees, owner_of_shared_files, prepare_task, run_task};
use troc_runner::{Launch, Runner};
use troc_scheduler::internal::run::Trust;

use super::jobs::JobName;
use super::print::{count, note};
use super::{Context, Succeeded, config, terminal};
use crate::failure::refuse;
use crate::gpus::Gpus;
use crate::services::runs::folder;

/// An image may lack bash.
const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"];

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    job: JobName,
    /// A task's number, from 1
    task: TaskNumber,
    /// A program to run in place of the shell
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Succeeded> {
    let client = context.connect_or_restart()?;
    let job = client.job(&args.job)?;
    if !(1..=job.total).contains(&args.task) {
        refuse!("job {} has {}, numbered from 1", job.id, count(job.total, "task"));
    }
    let setup = client.task_setup(job.id, args.task)?;
    let config = config::current(context)?;
    let gpus = if setup.gpus > 0 { Gpus::find(&config.gpus) } else { Gpus::default() };
    let gpu_units = Vec::from_iter(0..setup.gpus.min(gpus.cards.len() as u32));
    if gpu_units.len() < setup.gpus as usize {
        note!(
            "warning: the task has {}, and this machine only {}",
            count(setup.gpus.into(), "GPU"),
            gpu_units.len()
        );
    }
    let checkpoint = setup.checkpoint.clone();
    let task = task_of(setup);

    let task_terminal = terminal::attach_console()?;
    let place = tempfile::Builder::new().prefix("troc-debug-").tempdir()?;
    let runner = Runner::new(&place.path().join("work"), place.path(), config.sandbox.clone())?;
    match runner.weakness() {
        Some(weakness) if !task.software.is_empty() || task.is_sealed => {
            refuse!("this machine cannot make the task's sandbox: {weakness}")
        }
        Some(weakness) => note!("warning: the sandbox here is weaker than another node's may be: {weakness}"),
        None => {}
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let blobs = client.job_blobs(job.id);
    let mut unpacker = Unpacker::new(&place.path().join("cache"), &blobs, &runtime, job.id)?;
    let software = SoftwareTrees {
        image: task.software.image.as_ref().map(|image| unpacker.unpack(image)).transpose()?,
        bundles: task.software.bundles.iter().map(|bundle| unpacker.unpack(bundle)).collect::<Result<_>>()?,
    };
    let (provisions, notes) = folder::provisions(&task, software);
    notes.iter().for_each(|note| note!("{}", printable(note)));
    let provisions = Provisions { has_console: true, gpus: gpus.access_to(&gpu_units), ..provisions };
    let terms = folder::terms(&task, Trust::Site, Size(0));
    let workspace = prepare_task(&runner, &folder::input_paths(&task), &task.outputs, terms, provisions)?;
    let mut restorer = Restorer::new(&blobs);
    for (index, (name, input)) in task.inputs.iter().enumerate() {
        if let Some(path) = workspace.input_path(index) {
            restorer
                .input(&path, input)
                .map_err(|error| error.cause)
                .with_context(|| format!("cannot place {}", printable(name)))?;
        }
    }

    let own_command = shell_line(&task.argv);
    let mut env = folder::variables(&task, job.id, args.task, 1, &config.node.name);
    env.extend(checkpoint.map(|path| ("TROC_CHECKPOINT".into(), path)));
    env.extend(
        (!gpu_units.is_empty())
            .then(|| ("CUDA_VISIBLE_DEVICES".into(), gpus.visible_devices(&gpu_units).into())),
    );
    env.push(("TROC_COMMAND".into(), own_command.clone()));
    if task_terminal.is_some() {
        env.extend(std::env::var_os("TERM").map(|name| ("TERM".into(), name.into())));
        env.push(("PS1".into(), format!("task {} $ ", args.task).into()));
    }
    let mut argv: Vec<Text> = args.command.into_iter().map(Text::from).collect();
    if argv.is_empty() {
        note!("task {}'s command is: {}", args.task, printable(&own_command));
        note!("`eval \"$TROC_COMMAND\"` runs it, and `exit` leaves; nothing that you change here is kept");
        argv = SHELL.map(Text::from).into();
    }
    let raw_terminal = task_terminal.map(terminal::TaskTerminal::connect).transpose()?;
    let ended = runtime
        .block_on(run_task(&workspace, Launch { argv, env }, async { _ = tokio::signal::ctrl_c().await }));
    drop(raw_terminal);
    if !matches!(ended.outcome, Outcome::Exited(_)) {
        note!("{}", printable(&ended.outcome));
    }
    Ok(ended.outcome.is_success())
}

/// The task has no time limit, as a person works in it.
fn task_of(setup: TaskSetup) -> Task {
    let TaskSetup {
        command,
        env,
        inherited,
        inputs,
        writable_inputs,
        software,
        outputs,
        network,
        uses,
        is_sealed,
        ..
    } = setup;
    let needs = Needs { cpus: setup.cpus, memory: setup.memory_bytes, disk: setup.disk_bytes };
    Task {
        argv: command,
        env,
        inherited,
        inputs,
        writable_inputs,
        software,
        outputs,
        needs,
        network,
        uses,
        is_sealed,
        ..Task::default()
    }
}

/// Downloads a task's software into a cache of its own, and unpacks it there.
struct Unpacker<'a> {
    store: Store,
    source: &'a BlobSource<'a>,
    runtime: &'a tokio::runtime::Runtime,
    job: JobId,
    pins: Vec<Pins>,
}

impl<'a> Unpacker<'a> {
    fn new(
        cache: &Path,
        source: &'a BlobSource<'a>,
        runtime: &'a tokio::runtime::Runtime,
        job: JobId,
    ) -> Result<Self> {
        let store = Store::open(cache, Limits { max_bytes: u64::MAX / 2, max_files: usize::MAX / 2 }, [])?;
        Ok(Self { store, source, runtime, job, pins: Vec::new() })
    }

    /// Gives the root of the unpacked tree.
    fn unpack(&mut self, bundle: &Input) -> Result<Text> {
        let mut hold = self.store.hold([]);
        for blob in Restorer::new(self.source).blobs(bundle)? {
            let mut writer = self.store.writer()?;
            self.source.copy_to(blob, &mut writer)?;
            writer.finish(&mut hold)?;
        }
        let packed = Packed::new(bundle, Packing::Bundle).context("its software is no bundle")?;
        self.runtime.block_on(async {
            self.pins.push(reserve_on_disk(&self.store, BTreeSet::from([packed.entry()])).await??);
            let tree = packed
                .unpack(&self.store, self.job, Scope::Jobs(SiteId([0; 32])), owner_of_shared_files())
                .await;
            Ok(tree.context("cannot unpack its software")?.root().as_path().into())
        })
    }
}
