//! `troc du`.

use anyhow::Result;
use troc_client::internal::api::{DiskQuery, DiskUse, FileName, Limit};
use troc_model::units::Size;

use super::print::{self, out, yes_or_no};
use super::{Context, Succeeded};
use crate::failure::refused;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show only this job of the node: its id, its name, or `last`
    job: Option<String>,
    /// How many of the largest jobs, and of the largest files, to list
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: u32,
}

pub(super) fn show(context: &Context, Args { job, limit }: Args) -> Result<Succeeded> {
    let query = DiskQuery { job, limit: Some(Limit::try_from(limit).map_err(refused)?) };
    let disk = context.connect_or_restart()?.disk_use(&query)?;
    context.report(&disk, || print_all(&disk))?;
    Ok(true)
}

/// The cells that say which job a file is of, and which file it is.
pub(super) fn name_cells(FileName { job, job_name, task, file }: &FileName) -> [String; 2] {
    let job = job.iter().map(ToString::to_string).chain(job_name.clone());
    let file = file.iter().cloned().chain(task.map(|task| format!("(task {task})")));
    [Vec::from_iter(job).join(" "), Vec::from_iter(file).join(" ")]
}

fn size(bytes: u64) -> String {
    Size(bytes).to_string()
}

fn print_all(disk: &DiskUse) -> Result<()> {
    print::fields([
        ("jobs and published data", size(disk.owned_bytes)),
        ("copies", format!("{}, which are evicted as room is needed", size(disk.copied_bytes))),
        ("journal", size(disk.journal_bytes)),
        ("free", size(disk.free_bytes)),
    ])?;
    if !disk.users.is_empty() {
        out!()?;
        let rows = disk
            .users
            .iter()
            .map(|user| [user.user.clone(), size(user.bytes), user.quota_bytes.map_or("none".into(), size)]);
        print::table_with_header(["USER", "STORES", "QUOTA"], rows)?;
    }
    if !disk.jobs.is_empty() {
        out!()?;
        let rows = disk.jobs.iter().map(|job| {
            let [inputs, results, own] = [job.input_bytes, job.result_bytes, job.exclusive_bytes].map(size);
            [
                job.id.to_string(),
                job.name.clone().unwrap_or_default(),
                job.user.clone(),
                yes_or_no(job.has_ended),
                inputs,
                results,
                own,
            ]
        });
        print::table_with_header(["JOB", "NAME", "USER", "ENDED", "INPUTS", "RESULTS", "RM FREES"], rows)?;
    }
    if !disk.files.is_empty() {
        out!()?;
        let rows = disk.files.iter().map(|stored| {
            let [job, file] = name_cells(&stored.name);
            [size(stored.size), job, file]
        });
        print::table_with_header(["SIZE", "JOB", "FILE"], rows)?;
    }
    Ok(())
}
