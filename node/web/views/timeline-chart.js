// Runs as bars along a clock, with a band of lanes for each node. A canvas, as there may be thousands.

import { h } from "../dom.js";
import { count, shortName } from "../format.js";

/** @typedef {import("../types.js").Run & {state: string, ended_ms: number}} Span */
/** @typedef {{name: string, tasks: number, lanes: Span[][]}} Band */

const MAX_BANDS = 60;
const MAX_LANES = 64;
/** Lanes get thinner to keep the chart near this height. All lengths are CSS pixels. */
const WANTED_HEIGHT = 300;
const BAND_PADDING = 8;
const LABEL_HEIGHT = 30;
const AXIS_HEIGHT = 24;
const TICK_SPACE = 96;
const TICK_SECONDS = [
  0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10_800, 21_600,
];
const DAY_MS = 86_400_000;

export class Chart {
  canvas = h("canvas", { role: "img" });
  /** @type {Band[]} */
  #bands = [];
  /** @type {{x: number, y: number, width: number, height: number, span: Span}[]} */
  #boxes = [];

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const draw = () => this.#draw();
    const [resized, themed] = [
      new ResizeObserver(() => requestAnimationFrame(draw)),
      new MutationObserver(draw),
    ];
    resized.observe(this.canvas);
    themed.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw, { signal });
    signal.addEventListener("abort", () => [resized, themed].forEach((observer) => observer.disconnect()));
  }

  /**
   * @param {Span[]} spans
   * @returns How many nodes there was no room for.
   */
  show(spans) {
    const nodes = [...Map.groupBy(spans, (span) => span.node_id).values()].sort(
      (a, b) => b.length - a.length,
    );
    this.#bands = nodes
      .slice(0, MAX_BANDS)
      .map((runs) => ({ name: runs[0]?.node ?? "", tasks: runs.length, lanes: pack(runs) }))
      .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    const shares = this.#bands.map(({ name, tasks }) => `${count(tasks, "task")} on ${name}`);
    this.canvas.ariaLabel = `Timeline: ${shares.join(", ")}`;
    this.#draw();
    return nodes.length - this.#bands.length;
  }

  /**
   * The run that is drawn at a point.
   * @param {number} x
   * @param {number} y
   */
  at(x, y) {
    const hit = this.#boxes.findLast(
      (box) => x >= box.x - 1 && x <= box.x + box.width + 1 && y >= box.y && y <= box.y + box.height,
    );
    return hit?.span;
  }

  #draw() {
    const [width, pen] = [this.canvas.clientWidth, this.canvas.getContext("2d")];
    const spans = this.#bands.flatMap((band) => band.lanes.flat());
    if (!pen || width === 0 || spans.length === 0) return;
    const lanes = this.#bands.reduce((sum, band) => sum + band.lanes.length, 0);
    const laneHeight = Math.max(2, Math.min(20, Math.floor(WANTED_HEIGHT / lanes)));
    /** @param {Band} band */
    const heightOf = (band) => Math.max(LABEL_HEIGHT, band.lanes.length * laneHeight) + 2 * BAND_PADDING;
    const bottom = this.#bands.reduce((sum, band) => sum + heightOf(band), 0);
    this.canvas.style.height = `${bottom + AXIS_HEIGHT}px`;
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round((bottom + AXIS_HEIGHT) * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);

    const [colours, font] = [this.#colours(), getComputedStyle(this.canvas).fontFamily];
    const names = this.#bands.map(({ name }) => name);
    const paint = (/** @type {string} */ name) => (pen.fillStyle = colours[name] ?? "");
    const left = width < 520 ? 76 : 112;
    const start = spans.reduce((first, span) => Math.min(first, span.started_ms), Infinity);
    const end = spans.reduce((last, span) => Math.max(last, span.ended_ms), start + 10);
    const x = (/** @type {number} */ ms) => left + ((ms - start) / (end - start)) * (width - left);

    pen.font = `11px ${font}`;
    for (const { ms, label } of ticks(start, end, (width - left) / TICK_SPACE)) {
      const half = pen.measureText(label).width / 2;
      paint("line");
      pen.fillRect(Math.round(x(ms)), 0, 1, bottom + 4);
      paint("muted");
      if (x(ms) + half <= width) pen.fillText(label, x(ms) - half, bottom + 18);
    }
    this.#boxes = [];
    let top = 0;
    for (const band of this.#bands) {
      const middle = top + heightOf(band) / 2;
      pen.font = `600 12px ${font}`;
      paint("text");
      pen.fillText(shortened(pen, shortName(band.name, names), left - 10), 0, middle - 2);
      pen.font = `11px ${font}`;
      paint("muted");
      pen.fillText(count(band.tasks, "task"), 0, middle + 12);
      band.lanes.forEach((lane, index) => {
        const y = Math.round(middle + (index - band.lanes.length / 2) * laneHeight);
        lane.forEach((span, place) => {
          const until = Math.min(span.ended_ms, lane[place + 1]?.started_ms ?? Infinity);
          this.#boxes.push({
            x: x(span.started_ms),
            y,
            width: x(until) - x(span.started_ms),
            height: laneHeight,
            span,
          });
        });
      });
      top += heightOf(band);
      paint("line");
      pen.fillRect(0, top, width, 1);
    }
    // Failures go last, so that no neighbour covers one.
    this.#boxes.sort((a, b) => Number(a.span.state === "failed") - Number(b.span.state === "failed"));
    const gap = laneHeight >= 10 ? 2 : Number(laneHeight >= 4);
    for (const { x, y, width: length, span } of this.#boxes) {
      const drawn = Math.max(span.state === "succeeded" ? 1 : 3, length > 4 ? length - 1.5 : length);
      paint(span.state);
      pen.beginPath();
      pen.roundRect(
        Math.min(x, width - drawn),
        y + gap / 2,
        drawn,
        laneHeight - gap,
        drawn > 4 ? gap + 1 : 0,
      );
      pen.fill();
    }
  }

  /** A canvas knows no CSS variables, so the element's own colour resolves each. */
  #colours() {
    const resolve = (/** @type {string} */ name) => {
      this.canvas.style.color = `var(--${name})`;
      return getComputedStyle(this.canvas).color;
    };
    const names = ["line", "muted", "text", "succeeded", "failed", "running"];
    return Object.fromEntries(names.map((name) => [name, resolve(name)]));
  }
}

/**
 * Puts each run in the lane that has been free longest. A run's times are those at which its result was stored, so
 * runs of one slot may seem to overlap a little.
 * @param {Span[]} runs
 */
function pack(runs) {
  /** @type {Span[][]} */
  const lanes = [];
  const endOf = (/** @type {Span[] | undefined} */ lane) => lane?.at(-1)?.ended_ms ?? 0;
  for (const run of runs.toSorted((a, b) => a.started_ms - b.started_ms)) {
    const slack = Math.min(500, (run.ended_ms - run.started_ms) / 2);
    const first = lanes.reduce((best, lane) => (endOf(lane) < endOf(best) ? lane : best), lanes[0]);
    if (first && (endOf(first) <= run.started_ms + slack || lanes.length === MAX_LANES)) first.push(run);
    else lanes.push([run]);
  }
  return lanes;
}

/**
 * Round times of the local clock.
 * @param {number} start
 * @param {number} end
 * @param {number} most
 */
function ticks(start, end, most) {
  const least = (end - start) / Math.max(1, most);
  const step =
    TICK_SECONDS.map((seconds) => seconds * 1000).find((ms) => ms >= least) ??
    Math.ceil(least / DAY_MS) * DAY_MS;
  /** @type {Intl.DateTimeFormatOptions} */
  const clock = {
    hourCycle: "h23",
    weekday: end - start > DAY_MS / 2 ? "short" : undefined,
    hour: "2-digit",
    minute: "2-digit",
    second: step < 60_000 ? "2-digit" : undefined,
    fractionalSecondDigits: step < 100 ? 2 : step < 1000 ? 1 : undefined,
  };
  const format = new Intl.DateTimeFormat("en", step < DAY_MS ? clock : { month: "short", day: "numeric" });
  const offset = new Date(start).getTimezoneOffset() * 60_000;
  const first = Math.ceil((start - offset) / step) * step + offset;
  const times = Array.from(
    { length: Math.floor((end - first) / step) + 1 },
    (_, index) => first + index * step,
  );
  return times.map((ms) => ({ ms, label: format.format(ms) }));
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} room
 */
function shortened(pen, text, room) {
  const letters = [...text];
  // Names of nodes tend to differ at their ends.
  while (letters.length > 4 && pen.measureText(letters.join("")).width > room) letters.splice(-5, 2, "…");
  return letters.join("");
}
