// The pools that this node manages: their nodes, their cost, and why they rent and release.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, number } from "../format.js";
import { card, empty, figure, notice, pill, prose, table, timeAgo } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Pool } from "../types.js" */

const NAMES_SHOWN = 3;
const TONES = {
  planned: "queued",
  starting: "queued",
  ready: "succeeded",
  draining: "running",
  stopping: "canceled",
};
const money = new Intl.NumberFormat("en", { maximumFractionDigits: 4 });

/** @param {Page} page */
export function poolsView(page) {
  page.head("Pools", { note: "The nodes that this one rents when tasks wait for too long." });
  page.poll(1000, async () => {
    /** @type {Pool[]} */
    const pools = await get("/v1/pools");
    const advice = prose("A `[pools.NAME]` table in this node's settings makes one.");
    update(
      page.body,
      pools.length ? pools.map(poolSection) : h("div", "card", empty("pools", "No pools", advice)),
    );
  });
}

/** @param {Pool} pool */
function poolSection(pool) {
  const { name, nodes, budget, delay_ms, verdict } = pool;
  const problems = pool.problems.map(({ text, retry_in_ms }) => {
    const retry = retry_in_ms > 0 ? ` (next try in ${duration(retry_in_ms)})` : "";
    return notice("failed", text + retry);
  });
  return h(
    "section",
    { class: "stack", "data-key": name },
    h(
      "div",
      "row wrap",
      h("h2", "", name),
      h("span", "muted", `from the provider ${pool.provider}, released by ${pool.release}`),
    ),
    problems,
    h(
      "div",
      "figures",
      figure("Nodes", number(nodes.length), `from ${number(pool.min)} to ${number(pool.max)}`),
      figure(
        "Cost so far",
        money.format(pool.cost),
        budget == null ? "no budget" : `of a budget of ${money.format(budget)}`,
      ),
      figure("Mean delay", delay_ms == null ? "…" : duration(delay_ms), verdict ?? "not measured yet"),
    ),
    nodes.length > 0 && card("Rented nodes", null, nodeTable(nodes)),
    pool.decisions.length > 0 && card("Last decisions", null, decisionTable(pool.decisions)),
  );
}

/** @param {Pool["nodes"][number]} node */
function stateText({ state, queue_reason }) {
  return queue_reason ? `queued: ${queue_reason}` : state;
}

/** @param {Pool["nodes"]} nodes */
function nodeTable(nodes) {
  return table(nodes, (node) => node.name, [
    ["Node", "wide strong", (node) => node.name],
    ["State", "", (node) => pill(TONES[node.state], stateText(node))],
    ["Running", "end", (node) => number(node.running)],
    ["Requested", "end", (node) => timeAgo(node.requested)],
    ["Cost", "end", (node) => money.format(node.cost)],
  ]);
}

/** @param {Pool["decisions"]} decisions */
function decisionTable(decisions) {
  /** @param {string[]} names */
  const shown = (names) =>
    names.length > NAMES_SHOWN ? count(names.length, "node") : names.map((name) => h("div", "", name));
  return table(decisions, ({ time, action, nodes }) => `${time} ${action} ${nodes[0]}`, [
    ["When", "muted", (decision) => timeAgo(decision.time)],
    ["Decision", "strong", (decision) => decision.action],
    ["Nodes", "", (decision) => shown(decision.nodes)],
    ["Reason", "wide wrapped", (decision) => prose(decision.reason)],
  ]);
}
