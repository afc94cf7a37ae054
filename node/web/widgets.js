// The parts that views are built of.

import { nodeNow } from "./clock.js";
import { h } from "./dom.js";
import { ago, number } from "./format.js";
import { icon } from "./icons.js";

/** @import { Child } from "./dom.js" */
/** @import { Icon } from "./icons.js" */
/** @import { Job, Reason, State } from "./types.js" */

/** In the order of a progress bar. @type {State[]} */
export const STATES = ["skipped", "succeeded", "failed", "running", "canceled", "queued"];

/**
 * @param {string} tone A state or a protocol, which gives the colour.
 * @param {string} label
 */
export function pill(tone, label = tone) {
  return h("span", `pill ${tone}`, label);
}

/**
 * @param {string} tone
 * @param {Child[]} label
 */
export function swatch(tone, ...label) {
  return h("span", "swatch", h("i", tone), ...label);
}

/**
 * @param {string} label What it shows, for those who cannot see it.
 * @param {[tone: string, amount: number][]} parts
 * @param {number} total
 */
export function bar(label, parts, total) {
  const drawn = parts.filter(([, amount]) => amount > 0);
  return h(
    "div",
    { class: "bar", role: "img", "aria-label": label },
    drawn.map(([tone, amount]) =>
      h("i", { class: tone, "data-key": tone, style: `width: ${(100 * amount) / total}%` }),
    ),
  );
}

/** @param {Pick<Job, "tasks" | "total">} job A job, or one of its steps. */
export function jobBar({ tasks, total }) {
  const present = STATES.filter((state) => tasks[state] > 0);
  return bar(
    present.map((state) => `${number(tasks[state])} ${state}`).join(", "),
    present.filter((state) => state !== "queued").map((state) => [state, tasks[state]]),
    total,
  );
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function figure(label, value, note) {
  return h(
    "div",
    "card figure",
    h("span", "muted", label),
    h("strong", "", value),
    h("span", "muted small", note),
  );
}

/**
 * @param {string} title
 * @param {Child} tools What stands beside the title.
 * @param {Child[]} body
 */
export function card(title, tools, ...body) {
  return h(
    "section",
    { class: "card", "data-key": title },
    h("header", "", h("h2", "", title), tools),
    ...body,
  );
}

/** @param {(readonly [label: string, value: Child] | false | null | undefined)[]} rows */
export function facts(rows) {
  return h(
    "dl",
    "facts",
    rows.map((row) => row && h("div", "", h("dt", "", row[0]), h("dd", "", row[1]))),
  );
}

/**
 * A column's title and classes, and what it shows of a row.
 * @template Row
 * @typedef {[title: string, classes: string, cell: (row: Row) => Child]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} key
 * @param {Column<Row>[]} columns
 */
export function table(rows, key, columns) {
  const head = columns.map(([title, classes]) => h("th", { class: classes, scope: "col" }, title));
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(([title, classes, cell]) => h("td", { class: classes, "data-label": title }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)));
  return h(
    "div",
    "scroller listing",
    h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)),
  );
}

/**
 * @param {Icon} picture
 * @param {string} title
 * @param {Child[]} advice
 */
export function empty(picture, title, ...advice) {
  return h("div", "empty", icon(picture), h("strong", "", title), ...advice);
}

/**
 * @param {"failed" | "canceled"} tone
 * @param {string} message
 */
export function notice(tone, message) {
  return h("div", `notice ${tone}`, icon("warning"), prose(message));
}

/**
 * Makes code of what stands between backticks.
 * @param {string} words
 */
export function inlineCode(words) {
  return words.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", "", part) : part));
}

/** @param {string} words What stands between backticks is code. */
export function prose(words, classes = "") {
  return h("p", classes, inlineCode(words));
}

/** @param {Reason[]} reasons */
export function reasonList(reasons) {
  const item = (/** @type {Reason} */ { text, remedy }) =>
    h("li", "", prose(text), remedy && prose(remedy, "muted small"));
  return h("ul", "reasons", reasons.map(item));
}

/**
 * A button that ignores the second click of a double click, as the first may have put it under the pointer.
 * @param {Icon | null} picture
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(picture, label, action, classes = "") {
  const onclick = (/** @type {Event} */ event) => isRepeatedClick(event) || action();
  return h(
    "button",
    { type: "button", class: `button ${classes}`, "data-key": label, onclick },
    picture && icon(picture),
    label,
  );
}

/** @param {Event} event */
export function isRepeatedClick(event) {
  return event instanceof MouseEvent && event.detail > 1;
}

/**
 * Buttons of which one is pressed.
 * @template {string | number} Value
 * @param {string} label
 * @param {[Value, string][]} options
 * @param {Value} chosen
 * @param {(value: Value) => void} choose
 */
export function choices(label, options, chosen, choose) {
  const buttons = options.map(([value, text]) =>
    h(
      "button",
      {
        type: "button",
        "data-key": value,
        "aria-pressed": `${value === chosen}`,
        onclick: () => choose(value),
      },
      text,
    ),
  );
  return h("div", { class: "choices", role: "group", "aria-label": label }, buttons);
}

/** @param {string} id A digest, or the id of a node or site. */
export function shortId(id) {
  return h("span", "mono", id.slice(0, 12));
}

/** @param {string} date In RFC 3339, by the node's clock. */
export function timeAgo(date) {
  return h("time", { datetime: date }, ago(nodeNow() - Date.parse(date)));
}

/**
 * A command to type, with a button that copies it.
 * @param {string} line
 */
export function copyable(line) {
  const onclick = () => navigator.clipboard.writeText(line);
  return h(
    "div",
    "copyable",
    h("pre", "command", line),
    h(
      "button",
      { type: "button", class: "button quiet square", "aria-label": "Copy", onclick },
      icon("copy"),
    ),
  );
}
