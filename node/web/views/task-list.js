// A job's tasks, a page at a time, and the ways to find one.

import { get } from "../api.js";
import { nodeNow } from "../clock.js";
import { h, update } from "../dom.js";
import { searchBox } from "../fields.js";
import {
  commandLine,
  commandWithValues,
  contentBytes,
  duration,
  number,
  outcome,
  printed,
  size,
  text,
} from "../format.js";
import { Pager } from "../pager.js";
import { card, choices, empty, pill, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Content, Job, Task } from "../types.js" */
/** @import { Column } from "../widgets.js" */

const ROWS = 20;
/** @type {Record<string, string>} */
const NO_TASKS = {
  running: "No task is running",
  succeeded: "No task has succeeded",
  failed: "No task has failed",
};

/**
 * @param {Page} page
 * @param {Job} job
 */
export function taskList(page, job) {
  const pager = new Pager(page, () => reload());
  const [filters, list] = [h("div"), h("div")];
  const search = searchBox("Search values", page.params.get("search") ?? "", (search) =>
    pager.filter({ search }),
  );
  /** What the list on screen was asked for under. */
  let shown = "";
  // The address always has a filter, so that Back returns to it when tasks have failed meanwhile.
  if (!page.params.has("tasks")) page.setParams({ tasks: job.tasks.failed > 0 ? "failed" : "all" });
  const filter = () => page.params.get("tasks") ?? "all";

  const reload = page.poll(1000, async () => {
    const [state, isSearch] = [filter(), page.params.has("search")];
    const query = pager.query(ROWS, "search") + (Object.hasOwn(NO_TASKS, state) ? `&state=${state}` : "");
    const asked = JSON.stringify([query, job.tasks, job.ended]);
    // A search may read a million tasks, so it is not repeated while the job stays as it is.
    if (isSearch && asked === shown) return;
    /** @type {{tasks: Task[], next: number | null}} */
    const { tasks, next } = await get(`/v1/jobs/${job.id}/search?${query}`);
    if (!isSearch && pager.rewindIfPastEnd(tasks)) return;
    const noMatch = next
      ? `No match up to task ${number(next)}; the next page looks further`
      : "No task matches";
    const none = empty("jobs", isSearch ? noMatch : (NO_TASKS[state] ?? "No tasks yet"));
    update(list, tasks.length ? taskTable(job, tasks) : none, pager.buttons(next));
    shown = asked;
  });

  /** @param {Job} latest */
  const follow = (latest) => {
    const hasChanged = latest.ended !== job.ended;
    job = latest;
    /** @type {[string, string][]} */
    const options = [
      ["all", `All ${number(job.total)}`],
      ["running", `Running ${number(job.tasks.running)}`],
      ["succeeded", `Succeeded ${number(job.tasks.succeeded)}`],
      ["failed", `Failed ${number(job.tasks.failed)}`],
    ];
    const choose = (/** @type {string} */ tasks) => {
      pager.filter({ tasks });
      follow(job);
    };
    update(filters, choices("Which tasks", options, filter(), choose));
    if (hasChanged) reload();
  };
  return { element: card("Tasks", h("div", "row wrap", search, jumper(job), filters), list), follow };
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
 * @param {Task[]} tasks
 */
function taskTable(job, tasks) {
  /** @param {Task} task */
  const link = ({ task }) =>
    h("a", { class: "strong", href: `#/jobs/${job.id}/tasks/${task}` }, number(task));
  /** @param {Task} task */
  const values = ({ values, command }) =>
    h("span", "cut mono", values.length ? commandLine(values) : commandWithValues(command));
  /** @param {Task} task */
  const time = ({ result, running }) =>
    result ? duration(result.report.elapsed_ms) : running && duration(nodeNow() - running.started_ms);
  /** @type {Column<Task>[]} */
  const ofPipeline = [["Step", "", (task) => task.step]];
  return table(tasks, (task) => task.task, [
    ["Task", "", link],
    ...(tasks.some((task) => task.step) ? ofPipeline : []),
    [tasks.some((task) => task.values.length) ? "Values" : "Command", "wide half", values],
    ["State", "", (task) => pill(task.state)],
    ["Node", "", (task) => (task.result ?? task.running)?.node],
    ["Time", "end", time],
    [
      "Memory",
      "end",
      ({ result }) => typeof result?.peak_memory_bytes === "number" && size(result.peak_memory_bytes),
    ],
    ["Last line", "wide half", gist],
  ]);
}

/** @param {Task} task */
function gist({ state, result }) {
  if (!result) return null;
  const { stdout, stderr, outcome: ending } = result.report;
  if (state === "succeeded") return contentBytes(stdout) > 0 && h("span", "cut mono muted", lastLine(stdout));
  return h("span", "cut", h("span", "bad", outcome(ending)), " ", h("span", "mono muted", lastLine(stderr)));
}

/**
 * Only short logs come with their result.
 * @param {Content} log
 */
function lastLine(log) {
  if (!("inline" in log)) return `(${size(contentBytes(log))})`;
  return printed(text(log.inline)).trimEnd().split("\n").at(-1);
}
