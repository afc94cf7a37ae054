// A job's ended tasks, a page at a time, and the way to any one task.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { contentBytes, duration, number, outcome, printed, size, text } from "../format.js";
import { Pager } from "../pager.js";
import { card, choices, empty, pill, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Content, Job, Result } from "../types.js" */

/**
 * @param {Page} page
 * @param {Job} job
 */
export function taskList(page, job) {
  const [pager, filters, list] = [new Pager(20), h("div"), h("div")];
  /** @type {"ended" | "failed"} */
  let filter = job.tasks.failed > 0 ? "failed" : "ended";
  let shown = "";
  const wanted = () =>
    `${filter} ${pager.query} ${job.tasks.failed} ${filter === "ended" && job.tasks.succeeded}`;

  const reload = page.poll(1000, async () => {
    const [asked, failed] = [wanted(), filter === "failed"];
    if (asked === shown) return;
    /** @type {{results: Result[]}} */
    const { results } = await get(`/v1/jobs/${job.id}/results?order=task&failed=${failed}&${pager.query}`);
    const { rows, buttons } = pager.page(results, (result) => result.task, reload);
    const none = empty("jobs", failed ? "No task has failed" : "No task has ended");
    update(list, rows.length ? resultTable(job, rows) : none, buttons);
    shown = asked;
  });

  /** @param {Job} latest */
  const follow = (latest) => {
    const hasChanged = latest.ended !== job.ended;
    job = latest;
    const { succeeded, failed } = job.tasks;
    /** @type {["ended" | "failed", string][]} */
    const options = [
      ["ended", `Ended ${number(succeeded + failed)}`],
      ["failed", `Failed ${number(failed)}`],
    ];
    const choose = (/** @type {typeof filter} */ chosen) => {
      filter = chosen;
      pager.rewind();
      follow(job);
      reload();
    };
    update(filters, choices("Which tasks", options, filter, choose));
    if (hasChanged) reload();
  };
  return { element: card("Tasks", h("div", "row wrap", jumper(job), filters), list), follow };
}

/** @param {Job} job */
function jumper({ id, total }) {
  const labels = { placeholder: "Go to task…", "aria-label": "Go to the task with this number" };
  const field = h("input", { type: "number", min: 1, max: total, required: true, ...labels });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = `#/jobs/${id}/tasks/${field.valueAsNumber}`;
  };
  return h("form", { class: "jumper", onsubmit }, field);
}

/**
 * @param {Job} job
 * @param {Result[]} results
 */
function resultTable(job, results) {
  /** @param {Result} result */
  const hasSucceeded = ({ report }) => "exited" in report.outcome && report.outcome.exited === 0;
  /** @param {Result} result */
  const gist = (result) => {
    const { stdout, stderr, outcome: ending } = result.report;
    if (hasSucceeded(result)) return h("span", "cut mono muted", lastLine(stdout));
    return h(
      "span",
      "cut",
      h("span", "bad", outcome(ending)),
      " ",
      h("span", "mono muted", lastLine(stderr)),
    );
  };
  return table(results, (result) => result.task, [
    [
      "Task",
      "",
      ({ task }) => h("a", { class: "strong", href: `#/jobs/${job.id}/tasks/${task}` }, number(task)),
    ],
    ["State", "", (result) => pill(hasSucceeded(result) ? "succeeded" : "failed")],
    ["Node", "optional", (result) => result.node],
    ["Time", "optional end", (result) => duration(result.report.elapsed_ms)],
    ["Memory", "optional end", ({ peak_memory_bytes: peak }) => typeof peak === "number" && size(peak)],
    ["Last line", "wide", gist],
  ]);
}

/**
 * Only short logs come with their result.
 * @param {Content} log
 */
function lastLine(log) {
  if (!("inline" in log)) return `(${size(contentBytes(log))})`;
  return printed(text(log.inline)).trimEnd().split("\n").at(-1);
}
