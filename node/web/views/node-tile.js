// One node of the grid: whether it takes work, and how much it has.

import { h } from "../dom.js";
import { count, date, number } from "../format.js";
import { conditionOf } from "../members.js";
import { bar, facts, pill, prose, shortId, timeAgo } from "../widgets.js";

/** @import { Condition } from "../members.js" */
/** @import { Member } from "../types.js" */

/** More slots than this are drawn as one bar. */
const SLOTS_DRAWN = 32;
const INDICES = /** @type {const} */ ([
  ["performance", "about 1 for a common machine, and higher for a better one"],
  ["mobility", "how often it would leave during a task of an hour"],
  ["link", "the cost of the link to it: at least 1, and higher for a worse one"],
]);
/** @type {Record<Condition, [tone: string, label: string]>} */
const PILLS = {
  gone: ["failed", "gone"],
  silent: ["canceled", "not answering"],
  "no slots": ["queued", "no slots"],
  unavailable: ["canceled", "unavailable"],
  working: ["running", "working"],
  idle: ["succeeded", "idle"],
};

/** @param {Member} node */
export function conditionPill(node) {
  return pill(...PILLS[conditionOf(node)]);
}

/**
 * @param {Member} node
 * @param {{isOwn: boolean, hasNamesake: boolean, pausedTasks: number}} about
 */
export function nodeTile(node, { isOwn, hasNamesake, pausedTasks }) {
  return h(
    "article",
    { class: node.gone ? "node gone" : "node", "data-key": node.id },
    h("div", "row spread wrap", h("h3", "", node.name), conditionPill(node)),
    hasNamesake && h("div", "muted small", shortId(node.id)),
    node.gone ? absence(node, node.gone.last_seen) : work(node, isOwn, pausedTasks),
  );
}

/**
 * @param {Member} node
 * @param {string} lastSeen
 */
function absence({ slots }, lastSeen) {
  return [
    h("p", "small", "last seen ", timeAgo(lastSeen)),
    h("p", "muted small", `${date(Date.parse(lastSeen))} · it had ${count(slots, "slot")}`),
  ];
}

/**
 * @param {Member} node
 * @param {boolean} isOwn
 * @param {number} pausedTasks
 */
function work(node, isOwn, pausedTasks) {
  const { slots, running, unavailable } = node;
  const indices = INDICES.map(([name]) => {
    const value = node[name];
    return (
      value != null && h("div", "", h("dt", "", name), h("dd", "", number(Math.round(value * 100) / 100)))
    );
  });
  const use =
    running == null
      ? `${count(slots, "slot")}, use unknown`
      : `${number(running)} of ${count(slots, "slot")}`;
  const where = isOwn ? "this node" : node.relay ? `through the relay ${node.relay}` : node.address;
  return [
    slotMeter(node, use),
    h("div", "row spread wrap muted small", h("span", "", slots ? use : "only submits"), h("p", "", where)),
    node.version && h("div", "muted small", `troc ${node.version}`),
    pausedTasks > 0 && h("p", "small warning", `${count(pausedTasks, "task")} paused`),
    slots > 0 && unavailable && prose(unavailable, "small"),
    indices.some(Boolean) && h("dl", "indices small", indices),
  ];
}

/**
 * @param {Member} node
 * @param {string} label
 */
function slotMeter({ slots, running, unavailable }, label) {
  const [busy, rest] = [running ?? 0, running == null || unavailable ? "unavailable" : ""];
  if (slots > SLOTS_DRAWN)
    return bar(
      label,
      [
        ["running", busy],
        ["unavailable", rest ? slots - busy : 0],
      ],
      slots,
    );
  const cells = Array.from({ length: slots }, (_, slot) => h("i", slot < busy ? "running" : rest));
  return h("div", { class: "slots", "aria-hidden": "true" }, cells);
}

export function indexMeanings() {
  return h(
    "details",
    "card meanings",
    h("summary", "", h("h2", "", "What the figures mean")),
    facts([...INDICES]),
  );
}
