//! Results on their owner's disk. Each needs room before it is fetched, and keeps it until its job has ended.

use anyhow::Result;
use troc_cache::internal::{NoRoom, Ticket};
use troc_model::{BlobRef, JobId};
use troc_scheduler::internal::{Event, RunId, TICK, Verdict};

use super::world::{Local, World};

/// A result that has had room made for it.
pub(super) struct IncomingResult {
    ticket: Ticket,
    blob: BlobRef,
}

impl World<'_> {
    /// Makes room for a result, and gives the result back. If there is no room, the result is tried again later.
    pub(super) fn make_room_for_result(
        &mut self,
        index: usize,
        verdict: Box<Verdict>,
    ) -> Result<Option<Box<Verdict>>> {
        let node = &mut self.nodes[index];
        let Some(blob) = verdict.report.blobs().next().filter(|_| node.kind.disk.is_some()) else {
            return Ok(Some(verdict));
        };
        let free_bytes = node.free_disk_bytes();
        let ticket = node.memory.space.new_request();
        node.cache.hold(blob);
        match node.memory.space.pin(ticket, &[blob].into(), &mut node.cache, free_bytes) {
            Ok(()) => {
                node.memory.incoming_results.insert(verdict.run, IncomingResult { ticket, blob });
                self.check_cache(index)?;
                Ok(Some(verdict))
            }
            Err(refusal) => {
                node.memory.space.end_request(ticket);
                node.cache.release(blob);
                let NoRoom::OnDisk(lack) = refusal else {
                    anyhow::bail!("n{index} refuses a result with {refusal:?}")
                };
                self.await_disk(index, verdict, lack.needed_bytes).map(|()| None)
            }
        }
    }

    /// Writes a result that has been fetched, and gives it back. If the disk has filled meanwhile, the result is
    /// tried again later.
    pub(super) fn write_result_blob(
        &mut self,
        index: usize,
        verdict: Box<Verdict>,
    ) -> Result<Option<Box<Verdict>>> {
        let run = verdict.run;
        let node = &mut self.nodes[index];
        let Some(blob) = node.memory.incoming_results.get(&run).map(|incoming| incoming.blob) else {
            return Ok(Some(verdict));
        };
        if !node.cache.contains(blob) {
            if !node.can_write_download(blob.size) {
                self.end_incoming_result(index, run)?;
                return self.await_disk(index, verdict, 0).map(|()| None);
            }
            node.cache.arrived(blob, &[]);
            node.cached_bytes += blob.size;
        }
        if node.unfinished.contains(&verdict.job) {
            node.cache.hold(blob);
            node.result_blobs.entry(verdict.job).or_default().push(blob);
        }
        self.changed_nodes.insert(index);
        self.end_incoming_result(index, run)?;
        Ok(Some(verdict))
    }

    /// Gives up the room that was made for a result, if any was.
    pub(super) fn end_incoming_result(&mut self, index: usize, run: RunId) -> Result<()> {
        let node = &mut self.nodes[index];
        let Some(IncomingResult { ticket, blob }) = node.memory.incoming_results.remove(&run) else {
            return Ok(());
        };
        node.memory.space.end_request(ticket);
        node.cache.unpin(&[blob].into());
        node.cache.release(blob);
        self.check_cache(index)
    }

    /// A job's user collects and removes it as soon as it has ended.
    pub(super) fn remove_results(&mut self, index: usize, job: JobId) {
        let node = &mut self.nodes[index];
        for blob in node.result_blobs.remove(&job).unwrap_or_default() {
            node.cache.release(blob);
        }
    }

    fn await_disk(&mut self, index: usize, verdict: Box<Verdict>, needed_bytes: u64) -> Result<()> {
        let run = verdict.run;
        if !self.nodes[index].unfinished.contains(&verdict.job) {
            return Ok(());
        }
        self.summary.results_delayed += 1;
        self.after(TICK, index, Local::BeginFetchingResult(verdict));
        self.handle_event(index, Event::ResultAwaitsDisk(run, needed_bytes))
    }
}
