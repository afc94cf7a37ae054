// One job: its progress, the scheduler's reasons, and what can be done with it.

import { download, get, post, remove } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, number } from "../format.js";
import { STATES, button, card, jobBar, notice, pill, reasonList, swatch } from "../widgets.js";
import { jobTime, jobTitle, submittedAgo } from "./jobs.js";
import { stepsCard } from "./steps.js";
import { taskList } from "./task-list.js";
import { timelineCard } from "./timeline.js";

/** @import { Page } from "../page.js" */
/** @import { Job, Reason } from "../types.js" */

/** The pace is that of about so long. */
const PACE_MS = 30_000;
/** Reasons that the progress, the timeline and the list of tasks give already. */
const EVIDENT = ["working", "failed", "succeeded"];

/**
 * @param {Page} page
 * @param {string} id
 */
export function jobView(page, id) {
  const path = `/v1/jobs/${id}`;
  const [summary, reasons] = [h("div", "stack"), h("div", "stack")];
  /** How many tasks had ended when. @type {{at: number, ended: number}[]} */
  let marks = [];
  /** The parts that ask the node for more, once the job is known to exist. @type {((job: Job) => void)[]} */
  let parts = [];
  page.head("Job", { trail: [["#/jobs", "Jobs"]] });

  const reload = page.poll(1000, async () => {
    /** @type {Job} */
    const job = await get(path);
    const mark = { at: performance.now(), ended: job.tasks.succeeded + job.tasks.failed };
    marks = [...marks.filter(({ at, ended }) => at > mark.at - PACE_MS && ended <= mark.ended), mark];
    const first = marks[0] ?? mark;
    const pace = mark.at - first.at > 2000 ? (1000 * (mark.ended - first.ended)) / (mark.at - first.at) : 0;
    page.head(jobTitle(job), {
      trail: [["#/jobs", "Jobs"]],
      badge: h("span", { role: "status" }, pill(job.state)),
      note: [
        job.name && h("span", "mono", job.id),
        job.name ? " · submitted " : "Submitted ",
        submittedAgo(job),
        ` by ${job.user}`,
      ],
      actions: actions(page, job, reload),
    });
    const leftOut = job.left_out.map(({ node, reason }) =>
      notice("canceled", `${node} is left out: ${reason}`),
    );
    update(summary, progressCard(job, pace), leftOut.slice(0, 3));
    if (parts.length === 0) {
      const [steps, timeline, tasks] = [stepsCard(page, job), timelineCard(page, job), taskList(page, job)];
      tasks.element.style.order = "2";
      page.body.append(summary, reasons, steps.element, timeline.element, tasks.element);
      parts = [steps.follow, timeline.follow, tasks.follow, explain(page, job, reasons)];
    }
    // While tasks run, reasons come and go, and would make the timeline jump.
    reasons.style.order = job.state === "running" && !job.lacks_nodes && !job.held ? "1" : "";
    for (const follow of parts) follow(job);
  });
}

/**
 * @param {Page} page
 * @param {Job} job
 * @param {() => void} reload
 */
function actions(page, job, reload) {
  const [path, { succeeded, failed, canceled }] = [`/v1/jobs/${job.id}`, job.tasks];
  const change = (/** @type {string} */ verb) => () => page.act(() => post(`${path}/${verb}`).then(reload));
  const forget = async () => {
    if (!confirm(`Forget ${jobTitle(job)}, and delete its results from this node?`)) return;
    await remove(path);
    location.hash = "#/jobs";
  };
  const save = () => page.act(() => download(`${path}/archive`, `${job.name ?? job.id}.tar`));
  return [
    job.ended
      ? button("forget", "Forget", () => page.act(forget), "quiet")
      : button("stop", "Cancel", change("cancel")),
    failed + canceled > 0 && button("retry", `Retry ${count(failed + canceled, "task")}`, change("retry")),
    succeeded + failed > 0 && button("download", "Download results", save, job.ended ? "primary" : ""),
  ];
}

/**
 * @param {Job} job
 * @param {number} pace Tasks a second.
 */
function progressCard(job, pace) {
  const { tasks, total } = job;
  const left = tasks.queued + tasks.running;
  const speed =
    pace >= 1
      ? `${number(Math.round(10 * pace) / 10)} a second`
      : `${number(Math.round(60 * pace))} a minute`;
  const outlook =
    left > 0 && pace > 0 && ` · ${speed} · about ${duration(1000 * Math.ceil(left / pace))} left`;
  return h(
    "section",
    "card padded stack job-progress",
    h("pre", "command", job.command),
    h(
      "div",
      "row spread wrap",
      h(
        "p",
        "",
        h("strong", "", number(tasks.succeeded + tasks.failed + tasks.skipped)),
        ` of ${count(total, "task")} ended`,
      ),
      h("p", "muted", job.ended ? `took ${jobTime(job)}` : [`${jobTime(job)} so far`, outlook]),
    ),
    jobBar(job),
    h(
      "div",
      "row legend",
      STATES.map((state) => tasks[state] > 0 && swatch(state, h("b", "", number(tasks[state])), state)),
    ),
  );
}

/**
 * Keeps the scheduler's reasons on screen. They cost the node more than a status does, so they are asked for
 * only while tasks wait, and once after the end.
 * @param {Page} page
 * @param {Job} job
 * @param {HTMLElement} place
 */
function explain(page, job, place) {
  let explained = "";
  const phase = () => `${job.state} ${job.ended} ${job.tasks.queued > 0}`;
  const reload = page.poll(3000, async () => {
    const [now, waits] = [phase(), job.tasks.queued > 0];
    if (!waits && explained === now) return;
    /** @type {Reason[]} */
    const all = job.state === "succeeded" ? [] : (await get(`/v1/jobs/${job.id}/explain`)).reasons;
    const reasons = all.filter(({ code }) => !EVIDENT.includes(code) && (waits || job.ended)).slice(0, 8);
    update(
      place,
      reasons.length > 0 && card(waits ? "Why tasks wait" : "Why it stopped", null, reasonList(reasons)),
    );
    explained = now;
  });
  return (/** @type {Job} */ latest) => {
    const before = phase();
    job = latest;
    if (phase() !== before) reload();
  };
}
