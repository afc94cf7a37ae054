//! Fetching a task's result from its supplier, and recording it with the favour that it earns.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;
use troc_cache::{Hold, Restorer};
use troc_model::SiteId;
use troc_scheduler::{Event, Verdict};

use super::execute::result_share;
use super::{Node, blocking};
use crate::api::TaskResult;
use crate::journal::{accounts, checkpoints, results};

impl Node {
    /// `book` is the site in whose ledger the favour goes.
    pub(super) async fn store_result(
        self: Arc<Self>,
        verdict: Verdict,
        book: SiteId,
        closed: CancellationToken,
    ) {
        let run = verdict.run;
        let Some(hold) = closed.run_until_cancelled(self.fetch_result(&verdict)).await else { return };
        match async { self.record_result(verdict, book, hold?).await }.await {
            Ok(()) => self.handle(Event::Stored(run)),
            Err(error) => {
                tracing::warn!(job = %run.job, task = run.task, "cannot store a result: {error:#}");
                // While this node's own disk is full, another run would fare no better.
                let pause = async {
                    while {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                        self.capacity().disk == 0
                    } {}
                };
                closed.run_until_cancelled(pause).await;
                self.handle(Event::NotStored(run, format!("its result could not be stored: {error:#}")));
            }
        }
        self.result_stored.notify_waiters();
    }

    async fn record_result(self: &Arc<Self>, verdict: Verdict, book: SiteId, mut hold: Hold) -> Result<()> {
        let Verdict { run, supplier, report, dissenters, favours, .. } = verdict;
        let describe = |node| {
            let (name, site) = self.names(node);
            format!("{name} of the site {site}")
        };
        let dissenters: Vec<String> = dissenters.into_iter().map(describe).collect();
        if !dissenters.is_empty() {
            tracing::warn!(job = %run.job, task = run.task, ?dissenters, "a result was outvoted");
        }
        let (node, _) = self.names(supplier);
        let result = TaskResult {
            seq: 0,
            task: run.task,
            attempt: run.attempt,
            node,
            node_id: supplier,
            dissenters,
            ended_ms: 0,
            report,
        };
        let (own, blobs) = (self.grid.id, Vec::from_iter(hold.blobs().iter().copied()));
        let names = self.engine.lock().names_to_record(favours.iter().map(|(site, _)| *site));
        let checkpoints = self.engine.lock().checkpoints_of(run.job).is_some();
        let recorded = self.journal.call(move |db| {
            names.iter().try_for_each(|(site, name)| accounts::name_site(db, *site, name))?;
            match results::insert(db, run.job, &result, &blobs)? {
                true => {
                    let spent =
                        checkpoints.then(|| checkpoints::remove(db, run.job, run.task)).transpose()?;
                    Ok((blobs, accounts::credit(db, book, own, &favours)?, spent))
                }
                false => Ok(Default::default()),
            }
        });
        let (blobs, accounts, spent): (Vec<_>, Vec<_>, Option<Vec<_>>) = recorded.await?;
        hold.persist(&blobs);
        if let Some(spent) = spent {
            self.store.release(spent);
            self.engine
                .lock()
                .checkpoints_of(run.job)
                .into_iter()
                .for_each(|served| served.take(run.task).free());
        }
        if !accounts.is_empty() {
            self.handle(Event::Recorded(accounts));
        }
        Ok(())
    }

    async fn fetch_result(
        &self,
        Verdict { run, supplier, report, fingerprint, .. }: &Verdict,
    ) -> Result<Hold> {
        let mut hold = self.store.hold(report.blobs());
        let has_files = report.outputs.is_some() || !hold.blobs().is_empty();
        if has_files && *supplier != self.grid.id {
            let share = result_share(self.grid.id, *run);
            hold =
                self.data.collect(report.blobs().collect(), report.outputs.clone(), *supplier, share).await?;
        }
        if !has_files && fingerprint.is_none() {
            return Ok(hold);
        }
        let (store, report, agreed) = (self.store.clone(), report.clone(), *fingerprint);
        blocking(move || {
            let tree = report.outputs.as_ref().map(|tree| Restorer::new(&store).tree(tree)).transpose()?;
            tree.iter().flat_map(|tree| tree.blobs()).for_each(|blob| hold.add(blob));
            let is_agreed = agreed.is_none_or(|agreed| agreed == report.fingerprint(tree.as_ref()));
            ensure!(is_agreed, "it is not the result that the sites agreed on");
            store.flush(hold.blobs())?;
            Ok(hold)
        })
        .await
    }
}
