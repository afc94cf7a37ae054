-- The only row holds the node's incarnation, which grows at each start.
CREATE TABLE starts (incarnation INTEGER NOT NULL);
INSERT INTO starts VALUES (0);

CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT,
    user TEXT NOT NULL,
    command TEXT NOT NULL,
    tasks INTEGER NOT NULL,
    skipped INTEGER NOT NULL,
    from_here INTEGER NOT NULL,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    canceled INTEGER NOT NULL DEFAULT 0,
    submitted_ms INTEGER NOT NULL,
    ended_ms INTEGER
);
CREATE INDEX jobs_by_name ON jobs (name) WHERE name IS NOT NULL;

-- The jobs that this node handed to other nodes of its site. `after_job` is the highest `seq` in `jobs` at the time.
CREATE TABLE handed (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT,
    user TEXT NOT NULL,
    owner TEXT NOT NULL,
    after_job INTEGER NOT NULL
);

-- A job's description and inputs, as JSON. They are not in `jobs`, whose row is rewritten with each result.
CREATE TABLE descriptions (job TEXT PRIMARY KEY, spec TEXT NOT NULL, inputs TEXT NOT NULL);

-- The ranges of tasks that a job does not run.
CREATE TABLE skipped (
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (job, first)
) WITHOUT ROWID;

CREATE TABLE results (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    node TEXT NOT NULL,
    node_id TEXT NOT NULL,
    ended_ms INTEGER NOT NULL,
    report TEXT NOT NULL,
    dissenters TEXT NOT NULL,
    UNIQUE (job, task)
);
CREATE INDEX results_by_job ON results (job);
CREATE INDEX failures ON results (job, task) WHERE NOT succeeded;

-- The latest checkpoint of each task that has no result yet, as JSON.
CREATE TABLE checkpoints (
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    checkpoint TEXT NOT NULL,
    PRIMARY KEY (job, task)
) WITHOUT ROWID;

-- Each row of `holds` and of `published` keeps one blob in the cache.
-- Task 0 stands for the job's inputs, and task -N for the checkpoint of task N.
CREATE TABLE holds (
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (job, task, digest)
) WITHOUT ROWID;
CREATE INDEX holds_by_digest ON holds (job, digest);

-- `root` is the digest that `data put` printed. `scope` is JSON.
CREATE TABLE published (
    root TEXT NOT NULL,
    scope TEXT NOT NULL,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    user TEXT NOT NULL,
    PRIMARY KEY (root, scope, digest)
) WITHOUT ROWID;
CREATE INDEX published_by_digest ON published (digest, scope);

-- The ledger of the site `book`: each of its nodes' dealings with each other site, in slot-milliseconds.
CREATE TABLE accounts (
    book TEXT NOT NULL,
    node TEXT NOT NULL,
    site TEXT NOT NULL,
    received INTEGER NOT NULL,
    repaid INTEGER NOT NULL,
    supplied INTEGER NOT NULL,
    PRIMARY KEY (book, node, site)
) WITHOUT ROWID;

CREATE TABLE site_names (site TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;

-- `config` is the pool's settings, and `book` is its nodes and bills. Both are JSON.
CREATE TABLE pools (name TEXT PRIMARY KEY, config TEXT NOT NULL, book TEXT NOT NULL) WITHOUT ROWID;
