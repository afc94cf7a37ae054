// The list of this node's jobs.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { searchBox } from "../fields.js";
import { number } from "../format.js";
import { icon } from "../icons.js";
import { Pager } from "../pager.js";
import { choices, empty, jobBar, prose, table, timeAgo } from "../widgets.js";
import { endedTasks, jobPill, jobTitle } from "./job-labels.js";

/** @import { Page } from "../page.js" */
/** @import { Job, Reason } from "../types.js" */

const ROWS = 25;
/** The node lists only so many characters of a job's command. */
const COMMAND_CHARS = 200;
/** The node is asked why no node can take a job for so many jobs of a page. */
const JOBS_EXPLAINED = 5;
/** @type {[string, string][]} */
const FILTERS = [
  ["", "All"],
  ["unfinished", "Unfinished"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
  ["canceled", "Canceled"],
];

/** @param {Page} page */
export function jobsView(page) {
  const pager = new Pager(page, () => reload());
  const [filters, list] = [h("div"), h("div")];
  const search = searchBox("Name, id, user or command", page.params.get("search") ?? "", (search) =>
    pager.filter({ search }),
  );
  page.head("Jobs", { note: "Those that this node owns, the newest first." });
  page.body.append(h("section", "card", h("header", "", search, filters), list));

  const reload = page.poll(1000, async () => {
    const state = page.params.get("state") ?? "";
    const isFiltered = Boolean(state) || page.params.has("search");
    update(
      filters,
      choices("Which jobs", FILTERS, state, (state) => pager.filter({ state })),
    );
    /** @type {Job[]} */
    const jobs = await get(`/v1/jobs?order=newest&${pager.query(ROWS + 1, "search", "state")}`);
    if (pager.rewindIfPastEnd(jobs)) return;
    const rows = jobs.slice(0, ROWS);
    const none = isFiltered ? empty("jobs", "No job matches") : noJobs();
    const buttons = pager.buttons(jobs.length > ROWS ? rows.at(-1)?.seq : null);
    update(list, rows.length ? jobTable(rows, await whyNoNode(rows)) : none, buttons);
  });
}

/**
 * The first reason of each job that no node can take, by the job's id.
 * @param {Job[]} jobs
 */
async function whyNoNode(jobs) {
  /** @type {(job: Job) => Promise<[string, string]>} */
  const explain = async ({ id }) => {
    /** @type {Reason[]} */
    const reasons = (await get(`/v1/jobs/${id}/explain`)).reasons;
    return [id, reasons[0]?.text ?? ""];
  };
  const stuck = jobs.filter((job) => job.lacks_nodes && job.tasks.running === 0).slice(0, JOBS_EXPLAINED);
  return new Map(await Promise.all(stuck.map(explain)));
}

/**
 * @param {Job[]} jobs
 * @param {Map<string, string>} reasons
 */
function jobTable(jobs, reasons) {
  /** @param {Job} job */
  const title = (job) => {
    const reason = job.held ?? reasons.get(job.id);
    return [
      h("a", { class: "cut strong", href: `#/jobs/${job.id}` }, jobTitle(job)),
      h("span", "cut mono muted small", job.command, [...job.command].length === COMMAND_CHARS && "…"),
      reason && prose(reason, "small warning"),
    ];
  };
  return table(jobs, (job) => job.id, [
    ["Job", "wide", title],
    ["State", "", jobPill],
    ["Progress", "progress", progress],
    ["User", "", (job) => job.user],
    ["Submitted", "", (job) => timeAgo(job.submitted)],
    ["Ended", "", (job) => job.ended && timeAgo(job.ended)],
  ]);
}

/** @param {Job} job */
function progress(job) {
  const { failed } = job.tasks;
  const ended = h("span", "muted", `${number(endedTasks(job))} of ${number(job.total)}`);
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
