// One job: its progress, the scheduler's reasons, and the parts that say more.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, date, duration, number } from "../format.js";
import { STATES, card, jobBar, notice, reasonList, swatch } from "../widgets.js";
import { descriptionCard } from "./description.js";
import { jobActions } from "./job-actions.js";
import { endedTasks, jobPill, jobTitle } from "./job-labels.js";
import { fitsForm } from "./job-spec.js";
import { stepsCard } from "./steps.js";
import { taskList } from "./task-list.js";
import { timelineCard } from "./timeline.js";

/** @import { Page } from "../page.js" */
/** @import { Batch, Job, Reason } from "../types.js" */

/** The pace is that of about so long. */
const PACE_MS = 30_000;
/** Reasons that the other parts of the view give already. */
const EVIDENT = ["working", "failed", "succeeded", "software"];
/** The node reads every result to find the working time. With more results, it is asked only at the job's end. */
const MAX_RESULTS_FOR_LIVE_TIME = 2000;

/**
 * @param {Page} page
 * @param {string} id
 */
export function jobView(page, id) {
  const path = `/v1/jobs/${id}`;
  const [summary, reasons, description] = [h("div", "stack"), h("div", "stack"), h("div", "stack")];
  const [pace, workingTime] = [paceMeter(), workingTimeLabel(page)];
  /** @type {Batch[]} */
  let batches = [];
  /** The parts that ask the node for more, once the job is known to exist. @type {((job: Job) => void)[]} */
  let parts = [];
  page.head("Job", { trail: [["#/jobs", "Jobs"]] });

  const reload = page.poll(1000, async () => {
    /** @type {Job} */
    const job = await get(path);
    if (batches.length === 0) {
      batches = await get(`${path}/batches`);
      update(description, descriptionCard(job, batches));
    }
    page.head(jobTitle(job), {
      trail: [["#/jobs", "Jobs"]],
      badge: h("span", { role: "status" }, jobPill(job)),
      note: [
        job.name && h("span", "mono", job.id),
        job.name ? " · submitted " : "Submitted ",
        `${date(Date.parse(job.submitted))} by ${job.user}`,
      ],
      actions: jobActions(
        page,
        job,
        batches.length === 1 && batches.every(({ spec }) => fitsForm(spec)),
        reload,
      ),
    });
    const leftOut = job.left_out.map(({ node, reason }) =>
      notice("canceled", `${node} is left out: ${reason}`),
    );
    update(summary, progressCard(job, [workingTime(job), outlook(job, pace(job))]), leftOut.slice(0, 3));
    if (parts.length === 0) {
      const [steps, timeline, tasks] = [stepsCard(page, job), timelineCard(page, job), taskList(page, job)];
      tasks.element.style.order = "2";
      page.body.append(summary, reasons, description, steps.element, timeline.element, tasks.element);
      parts = [steps.follow, timeline.follow, tasks.follow, explain(page, job, reasons)];
    }
    // While tasks run, reasons come and go, and would make the timeline jump.
    reasons.style.order = job.state === "running" && !job.lacks_nodes && !job.held ? "1" : "";
    for (const follow of parts) follow(job);
  });
}

/** Gives a function that takes each new status of a job, and gives how many tasks end in a second. */
function paceMeter() {
  /** How many tasks had ended when. @type {{at: number, ended: number}[]} */
  let marks = [];
  return (/** @type {Job} */ job) => {
    const mark = { at: performance.now(), ended: job.tasks.succeeded + job.tasks.failed };
    marks = [...marks.filter(({ at, ended }) => at > mark.at - PACE_MS && ended <= mark.ended), mark];
    const first = marks[0] ?? mark;
    return mark.at - first.at > 2000 ? (1000 * (mark.ended - first.ended)) / (mark.at - first.at) : 0;
  };
}

/**
 * Gives a function that takes each new status of a job, and says for how long any of its tasks has run.
 * @param {Page} page
 */
function workingTimeLabel(page) {
  /** @type {Job | undefined} */
  let job;
  /** The working time, with the job's `ended` when that was asked for. @type {{ms: number, ended: string | null} | undefined} */
  let known;
  const isWanted = () => job && (job.ended || endedTasks(job) <= MAX_RESULTS_FOR_LIVE_TIME);
  const reload = page.poll(1000, async () => {
    if (!job || !isWanted() || (job.ended && job.ended === known?.ended)) return;
    const { id, ended } = job;
    known = { ms: (await get(`/v1/jobs/${id}/working-time`)).working_ms, ended };
  });
  return (/** @type {Job} */ latest) => {
    const hasChanged = latest.ended !== job?.ended;
    job = latest;
    if (hasChanged) reload();
    const ms = isWanted() && known?.ended === job.ended && known.ms;
    return ms ? `worked for ${duration(ms)}${job.ended ? "" : " so far"}` : "";
  };
}

/**
 * @param {Job} job
 * @param {number} pace Tasks a second.
 */
function outlook({ tasks }, pace) {
  const left = tasks.queued + tasks.running;
  if (left === 0 || pace === 0) return "";
  const speed =
    pace >= 1
      ? `${number(Math.round(10 * pace) / 10)} a second`
      : `${number(Math.round(60 * pace))} a minute`;
  return `${speed} · about ${duration(1000 * Math.ceil(left / pace))} left`;
}

/**
 * @param {Job} job
 * @param {string[]} notes
 */
function progressCard(job, notes) {
  const { tasks, total } = job;
  return h(
    "section",
    "card padded stack job-progress",
    h(
      "div",
      "row spread wrap",
      h("p", "", h("strong", "", number(endedTasks(job))), ` of ${count(total, "task")} ended`),
      h("p", "muted", notes.filter(Boolean).join(" · ")),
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
