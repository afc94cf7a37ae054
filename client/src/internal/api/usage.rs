//! What jobs have used: slots over time, transfers, and the disk.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{Digest, JobId, NodeId, SiteId};

use super::{Limit, Protocol};

/// What usage is summed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UsageBy {
    #[default]
    User,
    /// By the site whose tasks they were, and the site at which they ran.
    Site,
    /// By the node on which the tasks ran.
    Node,
    Job,
}

display_as_in_json!(UsageBy);

/// Which usage to sum. Each time is a duration before now, such as `30d`, or a date, such as `2026-12-01`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct UsageQuery {
    /// The start of the period, by default 30 days before its end.
    pub since: Option<String>,
    /// Its end, by default now.
    pub until: Option<String>,
    /// Transfers are not summed by this.
    pub by: Option<UsageBy>,
}

/// Sums over a period, from all nodes of the site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SiteReport<Row> {
    /// The start of the period, in RFC 3339. Records are kept by the hour, so it is that of a whole hour.
    pub since: String,
    /// Its end, which is that of a whole hour too.
    pub until: String,
    pub rows: Vec<Row>,
    /// The machines of the site whose records are not included, as they are off or too old.
    pub missing: Vec<String>,
}

/// What some runs have used. The fields that the query does not sum by are null.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    /// It is null for the tasks of another site, whose users are not known.
    pub user: Option<String>,
    pub job: Option<JobId>,
    pub job_name: Option<String>,
    /// The site whose tasks they were.
    pub site: Option<String>,
    pub site_id: Option<SiteId>,
    /// The node on which they ran.
    pub node: Option<String>,
    pub node_id: Option<NodeId>,
    /// The site at which they ran. That is not known of runs from before the node kept such records.
    pub ran_at: Option<String>,
    pub ran_at_id: Option<SiteId>,
    /// How many runs have ended, with or without a result.
    pub runs: u64,
    pub slot_seconds: f64,
    pub cpu_seconds: f64,
    pub gpu_seconds: f64,
}

/// The files of one band of sizes that nodes have needed, and have got in one way.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TransferRow {
    /// Whether the files are results, and not inputs.
    pub is_result: bool,
    /// The files have at least this size.
    pub least_bytes: u64,
    /// They are smaller than this.
    pub below_bytes: u64,
    /// It is null for files that were in the cache.
    pub protocol: Option<Protocol>,
    pub files: u64,
    pub bytes: u64,
    /// The sum of the times that the files took, each from getting a source to its last byte.
    pub seconds: f64,
}

/// Which of the disk's use to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DiskQuery {
    /// List only the files of this job: its id, its name or `last`.
    pub job: Option<String>,
    /// How many of the largest jobs, and of the largest files, to list. The default is 20.
    pub limit: Option<Limit>,
}

/// What takes a node's disk. A user who does not administer the node gets only that user's own jobs and files.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiskUse {
    /// The largest first, like the other lists.
    pub jobs: Vec<JobDiskUse>,
    pub files: Vec<StoredFile>,
    pub users: Vec<UserDiskUse>,
    /// What all jobs and published data keep.
    pub owned_bytes: u64,
    /// The copies, which may be evicted.
    pub copied_bytes: u64,
    pub journal_bytes: u64,
    pub free_bytes: u64,
}

/// What one job keeps on its owner's disk.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobDiskUse {
    pub id: JobId,
    pub name: Option<String>,
    pub user: String,
    pub has_ended: bool,
    pub input_bytes: u64,
    /// Its results and checkpoints.
    pub result_bytes: u64,
    /// What no other job keeps too, and so what removing the job frees.
    pub exclusive_bytes: u64,
}

/// A file that a job or published data keeps.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredFile {
    pub digest: Digest,
    pub size: u64,
    #[serde(flatten)]
    pub name: FileName,
}

/// Which file a blob is, as far as that is known. Of several that have the same bytes, one is named.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileName {
    pub job: Option<JobId>,
    pub job_name: Option<String>,
    /// The task that has made the file, unless it is an input.
    pub task: Option<u64>,
    /// The file's path, or else what the blob is, such as `stdout`.
    pub file: Option<String>,
}

/// What one user's jobs and published data keep on a node's disk.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserDiskUse {
    pub user: String,
    pub bytes: u64,
    /// The user's quota of stored bytes, if there is one.
    pub quota_bytes: Option<u64>,
}
