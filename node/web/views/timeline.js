// The card with a job's timeline: keeping its runs up to date, and pointing at one.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, number } from "../format.js";
import { card, choices, empty } from "../widgets.js";
import { Chart } from "./timeline-chart.js";

/** @import { Page } from "../page.js" */
/** @import { EndedRun, Job, Timeline } from "../types.js" */
/** @import { Span } from "./timeline-chart.js" */

/** How many of the latest tasks can be shown. The node gives no more than the last number. */
const WINDOWS = [100, 1000, 5000];
/** How many running tasks get a link under the chart. */
const LINKS = 12;

/**
 * @param {Page} page
 * @param {Job} job
 */
export function timelineCard(page, job) {
  const [tools, under, tip] = [h("div", "row wrap"), h("div"), h("div", { class: "tip", hidden: true })];
  const chart = new Chart(page.signal);
  const plot = h("div", { class: "timeline", hidden: true }, chart.canvas, tip);
  const address = (/** @type {number} */ task) => `#/jobs/${job.id}/tasks/${task}`;
  let limit = 1000;
  /** @type {EndedRun[]} */
  let ended = [];
  /** What the runs were asked for under. When it changes, as on a retry, they may no longer hold. */
  let basis = "";
  let isFinal = false;

  const reload = page.poll(1000, async () => {
    const [asked, hasEnded] = [`${limit} ${job.ended}`, job.ended !== null];
    if (asked === basis && isFinal) return;
    const path = `/v1/jobs/${job.id}/timeline?limit=${limit}`;
    const after = asked === basis && ended.length > 0 && Math.max(...ended.map((run) => run.seq));
    /** @type {Timeline | false} */
    const news = after !== false && (await get(`${path}&after=${after}`));
    /** @type {Timeline} */
    const timeline = news && !news.more ? news : await get(path);
    const runs = timeline === news ? [...ended, ...timeline.ended] : timeline.ended;
    ended = [...new Map(runs.map((run) => [run.task, run])).values()]
      .sort((a, b) => a.seq - b.seq)
      .slice(-limit);
    [basis, isFinal] = [asked, hasEnded];
    draw(timeline);
  });

  /** @param {Timeline} timeline */
  function draw({ running, now_ms }) {
    /** @type {Span[]} */
    const spans = [...ended, ...running.map((run) => ({ ...run, state: "running", ended_ms: now_ms }))];
    plot.hidden = spans.length === 0;
    const hiddenNodes = chart.show(spans);
    const all = job.tasks.succeeded + job.tasks.failed;
    const choose = (/** @type {number} */ chosen) => ((limit = chosen), reload());
    /** @type {[number, string][]} */
    const windows = WINDOWS.filter((_, index) => all > (WINDOWS[index - 1] ?? 0)).map((size) => [
      size,
      size >= all ? "All" : number(size),
    ]);
    const chosen = Math.min(limit, windows.at(-1)?.[0] ?? limit);
    update(
      tools,
      windows.length > 1 && [
        h("span", "muted", "Latest tasks"),
        choices("How many tasks", windows, chosen, choose),
      ],
    );
    const first = running.toSorted((a, b) => a.task - b.task).slice(0, LINKS);
    const links = first.map(({ task }) => h("a", { href: address(task), "data-key": task }, number(task)));
    update(
      under,
      plot.hidden && empty("jobs", job.ended ? "No task ran to its end" : "No task has started"),
      hiddenNodes > 0 &&
        h("p", "under muted small", `${count(hiddenNodes, "node")} with fewer tasks are not drawn.`),
      links.length > 0 &&
        h(
          "div",
          "under row wrap small",
          h("span", "muted", "Running"),
          links,
          running.length > LINKS && h("span", "muted", `and ${number(running.length - LINKS)} more`),
        ),
    );
  }

  chart.canvas.onpointermove = ({ offsetX, offsetY }) => {
    const span = chart.at(offsetX, offsetY);
    tip.hidden = !span;
    chart.canvas.style.cursor = span ? "pointer" : "";
    if (!span) return;
    const time = duration(span.ended_ms - span.started_ms);
    update(tip, h("b", "", `Task ${number(span.task)}`), ` ${span.state} · ${time} on ${span.node}`);
    const left = Math.max(0, Math.min(offsetX, plot.clientWidth - tip.offsetWidth));
    tip.style.translate = `${left}px ${offsetY - 36}px`;
  };
  chart.canvas.onpointerleave = () => (tip.hidden = true);
  chart.canvas.onclick = ({ offsetX, offsetY }) => {
    const span = chart.at(offsetX, offsetY);
    if (span) location.hash = address(span.task);
  };

  /** @param {Job} latest */
  const follow = (latest) => {
    const hasChanged = latest.ended !== job.ended;
    job = latest;
    if (hasChanged) reload();
  };
  return { element: card("Timeline", tools, plot, under), follow };
}
