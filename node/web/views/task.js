// One task: its command, how it went, its files and its logs.

import { download, get } from "../api.js";
import { h, update } from "../dom.js";
import { commandLine, commandWithValues, date, duration, number, outcome, size, text } from "../format.js";
import { icon } from "../icons.js";
import { button, card, facts, pill, reasonList, table } from "../widgets.js";
import { retryButtons } from "./job-actions.js";
import { jobTitle } from "./job-labels.js";
import { Log, runWithLogs } from "./log.js";

/** @import { Page } from "../page.js" */
/** @import { Attempt, Job, Reason, Task } from "../types.js" */
/** @typedef {{files: {path: string, size: number}[], total: number}} Outputs */

/**
 * @param {Page} page
 * @param {string} id
 * @param {string} digits
 */
export function taskView(page, id, digits) {
  const path = `/v1/jobs/${id}/tasks/${digits}`;
  const [details, title] = [h("div", "stack"), `Task ${number(Number(digits))}`];
  const logs = [new Log(page, path, "stdout"), new Log(page, path, "stderr")];
  let shown = "";
  page.head(title, {
    trail: [
      ["#/jobs", "Jobs"],
      [`#/jobs/${id}`, id],
    ],
  });

  const reload = page.poll(1000, async () => {
    /** @type {Attempt[]} */
    const past = await get(`/v1/jobs/${id}/attempts?task=${digits}`);
    /** @type {[Job, Task]} */
    const [job, task] = await Promise.all([get(`/v1/jobs/${id}`), get(path)]);
    const version = `${task.state} ${task.result?.ended_ms} ${past.length}`;
    if ((task.result || task.state === "canceled") && version === shown) return;
    page.head(title, {
      trail: [
        ["#/jobs", "Jobs"],
        [`#/jobs/${id}`, jobTitle(job)],
      ],
      badge: pill(task.state),
      actions: [
        ...(["failed", "canceled"].includes(task.state) ? retryButtons(page, job, task.task, reload) : []),
        neighbour(job, task.task - 1, "previous"),
        neighbour(job, task.task + 1, "next"),
      ],
    });
    /** @type {Reason[]} */
    const all = ["succeeded", "skipped"].includes(task.state)
      ? []
      : (await get(`/v1/jobs/${id}/explain?task=${digits}`)).reasons;
    // The other cards say more of a plain failure and of earlier runs.
    const reasons = all.filter(({ code }) => !["failed", "past_attempt"].includes(code));
    const outputsPath = `/page/jobs/${id}/tasks/${digits}/outputs`;
    /** @type {Outputs | null} */
    const outputs = task.result?.report.outputs || task.result?.failed_folder ? await get(outputsPath) : null;
    update(
      details,
      summaryCard(task),
      reasons.length > 0 &&
        card(task.state === "failed" ? "Why it failed" : "Where it stands", null, reasonList(reasons)),
      outputs &&
        outputsCard(page, task.state === "failed" ? "What it left" : "Outputs", outputs, outputsPath),
      past.length > 0 && attemptsCard(past),
    );
    if (!details.isConnected) page.body.append(details, ...logs.map((log) => log.element));
    await Promise.all(logs.map((log) => log.read(task, runWithLogs(task, past))));
    shown = version;
  });
}

/**
 * @param {Job} job
 * @param {number} task
 * @param {"previous" | "next"} way
 */
function neighbour(job, task, way) {
  const href = task >= 1 && task <= job.total && `#/jobs/${job.id}/tasks/${task}`;
  const labels = { "aria-label": `${way} task`, "aria-disabled": `${!href}` };
  return h("a", { class: "button square", href, ...labels }, icon(way));
}

/** @param {Task} task */
function summaryCard({ state, step, command, values, result, running }) {
  const [readable, exact, run] = [commandWithValues(command), commandLine(command), result ?? running];
  const shownValues = values.map((value) => h("code", "", text(value)));
  return h(
    "section",
    "card padded stack details",
    h("pre", "command", readable),
    facts([
      !!step && ["Step", step],
      values.length > 0 && [values.length > 1 ? "Values" : "Value", h("span", "row wrap", shownValues)],
      result && ["Outcome", h("span", state === "failed" ? "bad" : "", outcome(result.report.outcome))],
      run && ["Node", run.node],
      run && ["Attempt", run.attempt],
      result && ["Time", duration(result.report.elapsed_ms)],
      typeof result?.cpu_ms === "number" && ["Processor time", duration(result.cpu_ms)],
      typeof result?.peak_memory_bytes === "number" && ["Peak memory", size(result.peak_memory_bytes)],
      typeof result?.staging_ms === "number" && ["Staging", duration(result.staging_ms)],
      !!result?.reused_from && ["Reused from job", h("span", "mono", result.reused_from)],
      result && ["Ended", date(result.ended_ms)],
    ]),
    readable !== exact &&
      h(
        "details",
        "",
        h("summary", "muted small", "The program and its arguments"),
        h("pre", "command", exact),
      ),
  );
}

/** @param {Attempt[]} attempts */
function attemptsCard(attempts) {
  return card(
    "Earlier runs",
    null,
    table(attempts, (attempt) => attempt.seq, [
      ["Attempt", "", (attempt) => attempt.attempt],
      ["Why it ended", "wide wrapped", (attempt) => attempt.cause],
      ["Node", "", (attempt) => attempt.node],
      ["Time", "end", (attempt) => duration(attempt.elapsed_ms)],
      ["Memory", "end", ({ peak_memory_bytes: peak }) => peak !== null && size(peak)],
      ["Ended", "", (attempt) => date(attempt.ended_ms)],
    ]),
  );
}

/**
 * @param {Page} page
 * @param {string} title
 * @param {Outputs} outputs
 * @param {string} path
 */
function outputsCard(page, title, { files, total }, path) {
  /** @param {Outputs["files"][number]} file */
  const save = (file) =>
    page.act(() => download(`${path}/${files.indexOf(file)}`, file.path.split("/").at(-1) ?? ""));
  const more = `${number(files.length)} of ${number(total)} files; the job's archive has all`;
  return card(
    title,
    total > files.length && h("span", "muted", more),
    table(files, (file) => file.path, [
      ["File", "wide", (file) => h("span", "cut mono", file.path)],
      ["Size", "end", (file) => size(file.size)],
      ["", "end", (file) => button("download", "Download", () => save(file), "quiet")],
    ]),
  );
}
