// The list of this node's jobs.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { ago, duration, number } from "../format.js";
import { icon } from "../icons.js";
import { Pager } from "../pager.js";
import { empty, jobBar, pill, prose, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Job } from "../types.js" */

/** @param {Page} page */
export function jobsView(page) {
  const pager = new Pager(25);
  page.head("Jobs", { note: "Those that this node owns, the newest first." });
  const reload = page.poll(1000, async () => {
    /** @type {Job[]} */
    const jobs = await get(`/v1/jobs?order=newest&${pager.query}`);
    const { rows, buttons } = pager.page(jobs, (job) => job.seq, reload);
    update(page.body, h("section", "card", rows.length ? jobTable(rows) : noJobs(), buttons));
  });
}

/** @param {Job} job */
export function jobTitle(job) {
  return job.name ?? `Job ${job.id}`;
}

/**
 * From its submission to its end, or to now. The node gives whole seconds.
 * @param {Job} job
 */
export function jobTime({ submitted, ended }) {
  const seconds = Math.floor(((ended ? Date.parse(ended) : Date.now()) - Date.parse(submitted)) / 1000);
  return seconds < 1 ? "under 1 s" : duration(1000 * seconds);
}

/** @param {Job} job */
export function submittedAgo({ submitted }) {
  const date = new Date(submitted);
  return h("time", { datetime: submitted, title: date.toLocaleString() }, ago(Date.now() - date.getTime()));
}

/** @param {Job[]} jobs */
function jobTable(jobs) {
  /** @param {Job} job */
  const title = (job) => [
    h("a", { class: "cut strong", href: `#/jobs/${job.id}` }, jobTitle(job)),
    h("span", "cut mono muted small", job.command),
  ];
  return table(jobs, (job) => job.id, [
    ["Job", "wide", title],
    ["State", "", (job) => pill(job.state)],
    ["Progress", "progress", progress],
    ["User", "optional", (job) => job.user],
    ["Submitted", "optional", submittedAgo],
    ["Time", "optional end", jobTime],
  ]);
}

/** @param {Job} job */
function progress(job) {
  const { succeeded, failed, skipped } = job.tasks;
  const ended = h("span", "muted", `${number(succeeded + failed + skipped)} of ${number(job.total)}`);
  return [
    jobBar(job),
    h("div", "row spread small", ended, failed > 0 && h("span", "bad", `${number(failed)} failed`)),
  ];
}

function noJobs() {
  return empty(
    "jobs",
    "No jobs yet",
    prose("Submit one here, or with `troc run -- echo {} ::: a b c`."),
    h("a", { class: "button primary", href: "#/submit" }, icon("plus"), "New job"),
  );
}
