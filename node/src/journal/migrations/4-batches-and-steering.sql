-- Whether the job has steps or was ever open. Its tasks are then in `batches`, and its row in `descriptions` has only
-- what holds for the whole job.
ALTER TABLE jobs ADD COLUMN has_batches INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_open INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_held INTEGER NOT NULL DEFAULT 0;
-- Whether the jobs that this one comes after have yet to succeed.
ALTER TABLE jobs ADD COLUMN awaits_jobs INTEGER NOT NULL DEFAULT 0;
-- How many tasks the job has in `canceled`.
ALTER TABLE jobs ADD COLUMN canceled_tasks INTEGER NOT NULL DEFAULT 0;
-- How many tasks were left when the job ended, as what they waited for had failed or was canceled.
ALTER TABLE jobs ADD COLUMN given_up INTEGER NOT NULL DEFAULT 0;
-- These two are NULL unless `troc update` has changed them.
ALTER TABLE jobs ADD COLUMN priority INTEGER;
ALTER TABLE jobs ADD COLUMN max_running INTEGER;
-- How often results of a pipeline have been taken back.
ALTER TABLE jobs ADD COLUMN retractions INTEGER NOT NULL DEFAULT 0;
-- The name that makes a submission safe to repeat, and a checksum of what was submitted under it.
ALTER TABLE jobs ADD COLUMN key TEXT;
ALTER TABLE jobs ADD COLUMN key_checksum INTEGER;
CREATE UNIQUE INDEX jobs_by_key ON jobs (user, key) WHERE key IS NOT NULL;

-- `spec` and `inputs` are as in `descriptions`. `step` is a step's name, and `waits_for` lists other steps' names, as
-- JSON.
CREATE TABLE batches (
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    step TEXT,
    waits_for TEXT,
    key TEXT,
    checksum INTEGER NOT NULL,
    spec TEXT NOT NULL,
    inputs TEXT NOT NULL,
    UNIQUE (job, first)
);
CREATE UNIQUE INDEX batches_by_key ON batches (job, key) WHERE key IS NOT NULL;

-- The ranges of tasks that were canceled one by one. They have no results.
CREATE TABLE canceled (
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (job, first)
) WITHOUT ROWID;

-- Changes to the limits of a range of tasks, as JSON. A later one overrides an earlier one.
CREATE TABLE amendments (
    seq INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    limits TEXT NOT NULL
);
CREATE INDEX amendments_by_job ON amendments (job);

-- The runs that gave no result, or whose result a retry has replaced. Only a canceled run has its logs here.
CREATE TABLE past_attempts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    node TEXT NOT NULL,
    cause TEXT NOT NULL,
    kind TEXT,
    ended_ms INTEGER NOT NULL,
    elapsed_ms INTEGER NOT NULL,
    peak_memory_bytes INTEGER,
    has_logs INTEGER NOT NULL,
    stdout BLOB,
    stderr BLOB
);
CREATE INDEX past_attempts_by_job ON past_attempts (job);
CREATE INDEX past_attempts_by_task ON past_attempts (job, task);

-- What a task of a pipeline has made for other tasks, as JSON. The row outlasts a result that is taken back, so that
-- `identity` shows whether the next result has other bytes. `holder` and `key` say where the temporaries were left.
CREATE TABLE made (
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    identity TEXT NOT NULL,
    holder TEXT,
    key TEXT,
    checksum INTEGER NOT NULL,
    files TEXT NOT NULL,
    UNIQUE (job, task)
);

-- The sums of what the runs of one step have used. `first` is the step's first task, or 1 in a job without steps.
CREATE TABLE usage (
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    runs INTEGER NOT NULL,
    peak_memory REAL NOT NULL,
    sum_of_peaks REAL NOT NULL,
    cpu_ms REAL NOT NULL,
    elapsed_ms REAL NOT NULL,
    staging_ms REAL NOT NULL,
    slot_ms REAL NOT NULL,
    longest_ms REAL NOT NULL,
    asked_cpus INTEGER NOT NULL,
    asked_memory REAL NOT NULL,
    asked_time_ms REAL NOT NULL,
    PRIMARY KEY (job, first)
) WITHOUT ROWID;

-- A success that a later job may reuse has a key. It was reached at `reuse_sites` sites, within `reuse_scope`.
ALTER TABLE results ADD COLUMN reuse_key TEXT;
ALTER TABLE results ADD COLUMN reuse_sites INTEGER;
ALTER TABLE results ADD COLUMN reuse_scope TEXT;
-- The job in which the task ran, if this result is a reused one.
ALTER TABLE results ADD COLUMN reused_from TEXT;
CREATE INDEX reusable_results ON results (reuse_key, task) WHERE reuse_key IS NOT NULL;
