-- The sums of the runs that ended in one hour, for one job or one guest site, on one node. The rows outlive their jobs.
-- `hour` counts from 1970. `job_id` and `user` are empty for a guest. `site_id` is that of the site whose tasks they
-- were, and `ran_at_id` that of the node's site. An empty `site_id` is this node's own, and an empty `ran_at_id` is not
-- known.
CREATE TABLE dated_usage (
    hour INTEGER NOT NULL,
    job_id TEXT NOT NULL,
    site_id TEXT NOT NULL,
    node_id TEXT NOT NULL,
    ran_at_id TEXT NOT NULL,
    user TEXT NOT NULL,
    job_name TEXT,
    node TEXT NOT NULL,
    runs INTEGER NOT NULL,
    slot_ms REAL NOT NULL,
    cpu_ms REAL NOT NULL,
    gpu_ms REAL NOT NULL,
    PRIMARY KEY (hour, job_id, site_id, node_id)
) WITHOUT ROWID;

-- The results that the journal has already are counted too, as far as they say what they took.
WITH slots_of_jobs AS MATERIALIZED (SELECT job, iif(json_valid(spec), spec ->> 'cpus', NULL) AS slots FROM descriptions)
INSERT INTO dated_usage
SELECT results.ended_ms / 3600000, jobs.id, '', node_id, '', user, name, node, count(*),
    total((report ->> 'elapsed_ms') * coalesce(
        (SELECT asked_cpus FROM usage WHERE usage.job = results.job AND first <= task ORDER BY first DESC LIMIT 1),
        slots,
        1
    )),
    total(report ->> '$.usage.cpu_ms'), 0
FROM results JOIN jobs ON jobs.id = results.job LEFT JOIN slots_of_jobs USING (job)
WHERE reused_from IS NULL AND attempt > 0 AND json_valid(report)
GROUP BY 1, 2, 4;

-- The sums of the blobs that this node needed in one hour. `protocol` is empty for those that were in the cache.
CREATE TABLE dated_transfers (
    hour INTEGER NOT NULL,
    is_result INTEGER NOT NULL,
    least_bytes INTEGER NOT NULL,
    protocol TEXT NOT NULL,
    blobs INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (hour, is_result, least_bytes, protocol)
) WITHOUT ROWID;

-- Finds the jobs that hold a blob, and a blob within one job.
DROP INDEX holds_by_digest;
CREATE INDEX holds_by_digest ON holds (digest, job);
