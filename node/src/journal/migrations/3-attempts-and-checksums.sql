-- What bounds the further runs of a task that has failed or was lost. Other tasks have no row.
CREATE TABLE attempts (
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    last_attempt INTEGER NOT NULL,
    retries_used INTEGER NOT NULL,
    losses INTEGER NOT NULL,
    PRIMARY KEY (job, task)
) WITHOUT ROWID;

-- SQLite does not notice changed bytes inside a value. The checksum is NULL in a row from before this migration.
ALTER TABLE results ADD COLUMN checksum INTEGER;
ALTER TABLE descriptions ADD COLUMN checksum INTEGER;

-- Counts the commits, so that a journal which has lost its latest commits can be recognised.
ALTER TABLE starts ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;
