// The graph of a pipeline's steps, and what the tasks of each step have used.

import { get } from "../api.js";
import { h, svg, update } from "../dom.js";
import { duration, number, size } from "../format.js";
import { card, jobBar, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Job, Step, Usage } from "../types.js" */

const MAX_STEPS_SHOWN = 60;
const BOX = { width: 150, height: 46, columnGap: 50, rowGap: 14 };
const MAX_NAME_CHARS = 18;

/**
 * @param {Page} page
 * @param {Job} job
 */
export function stepsCard(page, job) {
  const element = h("div", "stack");
  let shown = "";
  const reload = page.poll(2000, async () => {
    const asked = JSON.stringify([job.tasks, job.ended]);
    if (asked === shown) return;
    /** @type {Step[]} */
    const all = await get(`/v1/jobs/${job.id}/steps`);
    const steps = all.slice(0, MAX_STEPS_SHOWN);
    const more = all.length > steps.length && h("span", "muted", `${steps.length} of ${number(all.length)}`);
    if (steps[0]?.name) update(element, card("Steps", more, graph(steps), usageTable(job, steps)));
    else update(element, !!steps[0]?.usage && card("What tasks used", null, usageTable(job, steps)));
    element.hidden = element.childElementCount === 0;
    shown = asked;
  });
  /** @param {Job} latest */
  const follow = (latest) => {
    const hasChanged = latest.ended !== job.ended;
    job = latest;
    if (hasChanged) reload();
  };
  return { element, follow };
}

/**
 * Puts each step to the right of those that it waits for. Two steps may wait for different tasks of each other, and
 * then the later one stands to the right.
 * @param {Step[]} steps
 */
function layOut(steps) {
  /** @type {Map<string | null, {step: Step, column: number, x: number, y: number}>} */
  const places = new Map();
  const visited = new Set();
  /** @param {Step} step */
  const place = (step) => {
    if (visited.has(step)) return;
    visited.add(step);
    steps.filter(({ name }) => name !== null && step.waits_for.includes(name)).forEach(place);
    const column = Math.max(-1, ...step.waits_for.map((name) => places.get(name)?.column ?? -1)) + 1;
    const row = [...places.values()].filter((other) => other.column === column).length;
    const [x, y] = [1 + column * (BOX.width + BOX.columnGap), 1 + row * (BOX.height + BOX.rowGap)];
    places.set(step.name, { step, column, x, y });
  };
  steps.forEach(place);
  return places;
}

/** @param {Step[]} steps */
function graph(steps) {
  const places = layOut(steps);
  const all = [...places.values()];
  const links = all.flatMap(({ step, x, y }) =>
    step.waits_for.map((name) => {
      const from = places.get(name);
      if (!from) return null;
      const [startX, startY, endY] = [from.x + BOX.width, from.y + BOX.height / 2, y + BOX.height / 2];
      const bend = BOX.columnGap / 2;
      return svg("path", {
        d: `M${startX} ${startY} C${startX + bend} ${startY} ${x - bend} ${endY} ${x} ${endY}`,
      });
    }),
  );
  const boxes = all.map(({ step: { name, tasks, total }, x, y }) => {
    const tones = /** @type {const} */ (["failed", "running", "queued", "canceled", "skipped", "succeeded"]);
    const label = name && name.length > MAX_NAME_CHARS ? `${name.slice(0, MAX_NAME_CHARS - 1)}…` : name;
    return svg(
      "g",
      { class: tones.find((tone) => tasks[tone] > 0) ?? "", transform: `translate(${x} ${y})` },
      svg("rect", { width: BOX.width, height: BOX.height, rx: 6 }),
      svg("text", { x: 10, y: 19 }, label),
      svg(
        "text",
        { class: "counts", x: 10, y: 36 },
        `${number(tasks.succeeded)} of ${number(total)} succeeded`,
      ),
    );
  });
  const width = Math.max(...all.map(({ x }) => x)) + BOX.width + 1;
  const height = Math.max(...all.map(({ y }) => y)) + BOX.height + 1;
  const labels = { role: "img", "aria-label": "Which step waits for which; the table below says the same" };
  return h("div", "scroller step-graph", svg("svg", { width, height, ...labels }, links, boxes));
}

/**
 * @param {Job} job
 * @param {Step[]} steps
 */
function usageTable(job, steps) {
  /** @type {(show: (usage: Usage) => string) => (step: Step) => string} */
  const used = (show) => (step) => (step.usage ? show(step.usage) : "");
  /** @param {Usage} usage */
  const memory = ({ peak_memory_bytes: peak, asked_memory_bytes: asked }) =>
    size(peak) + (asked ? ` of ${size(asked)}` : "");
  /** @param {Usage} usage */
  const cores = (usage) =>
    `${(usage.cpu_ms / Math.max(1, usage.elapsed_ms)).toFixed(1)} of ${usage.asked_cpus}`;
  /** @param {Step} step */
  const link = ({ name, first_task: task }) =>
    h("a", { class: "strong", href: `#/jobs/${job.id}/tasks/${task}` }, name);
  /** @type {import("../widgets.js").Column<Step>[]} */
  const ofPipeline = [
    ["Step", "", link],
    ["Waits for", "", (step) => step.waits_for.join(", ")],
    ["Progress", "wide", jobBar],
  ];
  return table(steps, (step) => step.first_task, [
    ...(steps[0]?.name ? ofPipeline : []),
    ["Most memory", "end", used(memory)],
    ["Mean cores", "end", used(cores)],
    ["Longest time", "end", used((usage) => duration(usage.longest_ms))],
    ["Mean staging", "end", used((usage) => duration(usage.staging_ms / usage.runs))],
  ]);
}
