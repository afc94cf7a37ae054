//! An experiment's jobs without troc. libtorrent moves the files, and this process places and starts the tasks.
//!
//! Every peer knows every torrent before the clock starts. Placing a task and finding peers take no time and no bytes.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::Setup;
use super::inputs::{self, Inputs, TASK_PROGRAM, file_name};
use crate::interrupt::{FINE, poll};
use crate::lab::network::Host;
use crate::libtorrent::{Peer, python};
use crate::process::{PATIENCE, Process};

pub(super) struct LibtorrentWorkers<'a> {
    setup: &'a Setup,
    origin: Host,
    /// The origin's peer, which serves all files until it is dropped.
    _seed: Peer,
    /// The torrent of each file.
    torrents: Vec<PathBuf>,
    workers: Vec<Worker>,
    fetched_files: u64,
}

/// A host with one slot.
struct Worker {
    host: Host,
    peer: Peer,
    folder: PathBuf,
    /// The files that it has or is fetching. The one that it has used least recently comes first.
    files: VecDeque<usize>,
    state: State,
}

enum State {
    Free,
    /// Waiting for the peer to finish its orders. A task whose file is already there passes through this state too.
    Assigned(Task),
    Running(Task, Process),
}

#[derive(Clone, Copy)]
struct Task {
    /// Its place in the job, from 0.
    index: usize,
    file: usize,
}

impl<'a> LibtorrentWorkers<'a> {
    /// The origin is on the first host.
    pub(super) fn start(setup: &'a Setup, inputs: &Inputs, hosts: &[Host], folder: &Path) -> Result<Self> {
        let python = python()?;
        let mut seed = Peer::start(&python, hosts[0])?;
        let mut torrents = Vec::new();
        for name in (0..setup.files as usize).map(file_name) {
            let torrent = folder.join(format!("{name}.torrent"));
            seed.order_to_seed(&torrent, &inputs.folder.join(name))?;
            seed.wait_until_done(PATIENCE)?;
            torrents.push(torrent);
        }
        let mut workers = Vec::new();
        for (&host, number) in hosts[1..].iter().zip(1..) {
            let folder = folder.join(format!("n{number}"));
            let mut peer = Peer::start(&python, host)?;
            torrents.iter().try_for_each(|torrent| peer.order_to_add(torrent, &folder))?;
            workers.push(Worker { host, peer, folder, files: VecDeque::new(), state: State::Free });
        }
        workers.iter_mut().try_for_each(|worker| worker.peer.wait_until_done(PATIENCE))?;
        Ok(Self { setup, origin: hosts[0], _seed: seed, torrents, workers, fetched_files: 0 })
    }

    pub(super) fn run_job(&mut self, timeout: Duration) -> Result<Vec<String>> {
        let mut waiting =
            Vec::from_iter(self.setup.deal().enumerate().map(|(index, file)| Task { index, file }));
        let mut lines = vec![String::new(); waiting.len()];
        let end = poll(FINE, timeout, || {
            for worker in 0..self.workers.len() {
                self.collect_output(worker, &mut lines)?;
            }
            // Tasks first go to the free workers that have their files. Only the rest go to workers that must fetch.
            for worker in self.free_workers() {
                self.give_task_with_cached_file(worker, &mut waiting);
            }
            for worker in self.free_workers() {
                self.give_task_to_fetch_for(worker, &mut waiting)?;
            }
            self.workers.iter_mut().try_for_each(Worker::start_task_if_fetched)?;
            Ok((self.free_workers().len() == self.workers.len()).then_some(()))
        })?;
        end.with_context(|| format!("libtorrent's job does not end within {timeout:.0?}"))?;
        Ok(lines)
    }

    /// The size of all files that workers were ordered to fetch. Pieces that arrive twice are not counted.
    pub(super) fn received_bytes(&self) -> u64 {
        self.fetched_files * self.setup.file_bytes
    }

    /// Frees a worker whose task has ended, and shrinks its cache to the limit.
    fn collect_output(&mut self, worker: usize, lines: &mut [String]) -> Result<()> {
        let worker = &mut self.workers[worker];
        let State::Running(task, process) = &mut worker.state else { return Ok(()) };
        if process.status()?.is_some() {
            lines[task.index] = process.finish(PATIENCE)?.concat();
            worker.state = State::Free;
            let excess = worker.files.len().saturating_sub(self.setup.cache_files as usize);
            worker
                .files
                .drain(..excess)
                .try_for_each(|file| worker.peer.order_to_delete(&self.torrents[file]))?;
        }
        Ok(())
    }

    fn free_workers(&self) -> Vec<usize> {
        (0..self.workers.len()).filter(|&worker| matches!(self.workers[worker].state, State::Free)).collect()
    }

    /// Gives a worker the first task whose file it has, if there is one.
    fn give_task_with_cached_file(&mut self, worker: usize, waiting: &mut Vec<Task>) {
        let worker = &mut self.workers[worker];
        if let Some(place) = waiting.iter().position(|task| worker.files.contains(&task.file)) {
            worker.take(waiting.remove(place));
        }
    }

    /// Gives a worker the first task whose file no worker has or is fetching, or else the first task of all. The worker
    /// begins to fetch that file.
    fn give_task_to_fetch_for(&mut self, worker: usize, waiting: &mut Vec<Task>) -> Result<()> {
        if waiting.is_empty() {
            return Ok(());
        }
        let place = waiting.iter().position(|task| self.holders_of(task.file).next().is_none());
        let task = waiting.remove(place.unwrap_or(0));
        let sources = Vec::from_iter([self.origin].into_iter().chain(self.holders_of(task.file)));
        self.workers[worker].peer.order_to_fetch(&self.torrents[task.file], &sources)?;
        self.workers[worker].take(task);
        self.fetched_files += 1;
        Ok(())
    }

    /// The hosts of the workers that have a file, or are fetching it.
    fn holders_of(&self, file: usize) -> impl Iterator<Item = Host> {
        self.workers.iter().filter(move |worker| worker.files.contains(&file)).map(|worker| worker.host)
    }
}

impl Worker {
    fn take(&mut self, task: Task) {
        self.files.retain(|&file| file != task.file);
        self.files.push_back(task.file);
        self.state = State::Assigned(task);
    }

    fn start_task_if_fetched(&mut self) -> Result<()> {
        if let State::Assigned(task) = self.state
            && self.peer.is_done()?
        {
            let process = Process::start(TASK_PROGRAM, &mut inputs::task(&self.folder, task.file))?;
            self.state = State::Running(task, process);
        }
        Ok(())
    }
}
