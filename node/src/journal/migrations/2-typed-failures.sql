-- Why the task failed, as JSON. `report` has the reason only as a sentence. The column is NULL if the task
-- succeeded, or if the result was recorded before this migration.
ALTER TABLE results ADD COLUMN failure TEXT;
