// The tree of agents in which this site's nodes have arranged themselves.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, number } from "../format.js";
import { bar, card, figure, pill, swatch } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { TreeRow } from "../types.js" */

/** In a larger tree, the agents at the bottom start closed. */
const OPEN_NODES = 200;

/** @param {Page} page */
export function treeView(page) {
  page.head("Tree", {
    note: "Free slots are summed on the way up, and demand is shared out on the way down.",
  });
  /** The agents that the user has opened or closed. @type {Map<string, boolean>} */
  const chosen = new Map();
  page.poll(3000, async () => {
    /** @type {TreeRow[]} */
    const rows = await get("/v1/tree");
    const draw = () => update(page.body, totals(rows), drawing(rows, chosen, draw));
    draw();
  });
}

/** @param {TreeRow[]} rows */
function totals(rows) {
  const workers = rows.filter((row) => row.role === "worker");
  const astray = workers.filter((row) => !row.stable).length;
  const sum = (/** @type {"slots" | "free"} */ field) => workers.reduce((all, row) => all + row[field], 0);
  return h(
    "div",
    "figures",
    figure(
      "Nodes",
      number(workers.length),
      count(rows.filter((row) => row.role === "agent").length, "agent"),
    ),
    figure("Free slots", number(sum("free")), `of ${number(sum("slots"))}`),
    figure(
      "State",
      astray ? "Healing" : "Stable",
      astray ? `${count(astray, "node")} out of place` : "one master",
    ),
  );
}

/** @param {TreeRow} row */
function load({ slots, free, guests }) {
  const label = `${number(free)} of ${count(slots, "slot")} free`;
  return bar(
    label,
    [
      ["running", Math.max(0, slots - free - guests)],
      ["supplied", guests],
    ],
    slots,
  );
}

/**
 * @param {TreeRow[]} rows
 * @param {Map<string, boolean>} chosen
 * @param {() => void} redraw
 */
function drawing(rows, chosen, redraw) {
  const ids = new Set(rows.map((row) => row.id));
  const under = Map.groupBy(rows, (row) => (row.parent && ids.has(row.parent) ? row.parent : null));
  /** @type {(parent: string | null, depth: number) => HTMLElement} */
  const list = (parent, depth) => {
    const children = under.get(parent) ?? [];
    const workers = children.filter((row) => row.role === "worker");
    const chip = (/** @type {TreeRow} */ row) =>
      h(
        "div",
        { class: "worker", "data-key": row.id },
        h("span", "cut", row.node),
        row.slots > 0 && load(row),
      );
    return h(
      "ul",
      "branches",
      children.filter((row) => row.role !== "worker").map((row) => branch(row, depth)),
      workers.length > 0 && h("li", { class: "workers", "data-key": "workers" }, workers.map(chip)),
    );
  };
  /** @type {(row: TreeRow, depth: number) => HTMLElement} */
  const branch = (row, depth) => {
    const isOpen = chosen.get(row.id) ?? (depth === 0 || rows.length <= OPEN_NODES);
    const toggle = () => {
      chosen.set(row.id, !isOpen);
      redraw();
    };
    const head = h(
      "button",
      { class: "role", "aria-expanded": String(isOpen), onclick: toggle },
      pill(row.role === "master" ? "known" : "queued", row.role),
      h("span", "strong cut", row.node),
      load(row),
      h("span", "muted small", `${number(row.free)} of ${number(row.slots)} free`),
    );
    return h("li", { "data-key": row.id }, head, isOpen && list(row.id, depth + 1));
  };
  const legend = h("div", "row legend optional", swatch("running", "taken"), swatch("supplied", "lent"));
  return card("Roles", legend, h("div", "tree", list(null, 0)));
}
