// How a job is named and marked, wherever it is shown.

import { pill } from "../widgets.js";

/** @import { Job } from "../types.js" */

/** @param {Job} job */
export function jobTitle(job) {
  return job.name ?? `Job ${job.id}`;
}

/** @param {Job} job */
export function jobPill({ state, held, lacks_nodes, tasks }) {
  if (held) return pill("canceled", "held");
  return lacks_nodes && tasks.running === 0 ? pill("canceled", "no node can take it") : pill(state);
}

/**
 * How many tasks have a result or were skipped.
 * @param {Job} job
 */
export function endedTasks({ tasks }) {
  return tasks.succeeded + tasks.failed + tasks.skipped;
}
