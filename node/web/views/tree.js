// The tree of agents in which this site's nodes have arranged themselves.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, number } from "../format.js";
import { conditionOf, watchMembers } from "../members.js";
import { bar, card, figure, pill, swatch } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { TreeRow } from "../types.js" */
/** @typedef {TreeRow & {unavailable: number}} Role With how many slots below it take no work and have none. */

/** In a larger tree, the agents at the bottom start closed. */
const OPEN_NODES = 200;

/** @param {Page} page */
export function treeView(page) {
  page.head("Tree", {
    note: "Free slots are summed on the way up, and demand is shared out on the way down.",
  });
  /** The agents that the user has opened or closed. @type {Map<string, boolean>} */
  const chosen = new Map();
  /** @type {TreeRow[] | undefined} */
  let rows;
  /** The idle slots of each node that takes no work. @type {Map<string, number> | undefined} */
  let unavailable;
  const draw = () => {
    if (!rows || !unavailable) return update(page.body, h("p", "muted", "Asking the site's nodes…"));
    const roles = withUnavailableSlots(rows, unavailable);
    update(page.body, totals(roles), drawing(roles, chosen, draw));
  };
  watchMembers(page, (members, _, isComplete) => {
    const resting = members.filter((member) => conditionOf(member) === "unavailable");
    if (isComplete)
      unavailable = new Map(resting.map(({ id, slots, running }) => [id, slots - (running ?? 0)]));
    draw();
  });
  page.poll(3000, async () => {
    rows = await get("/v1/tree");
    draw();
  });
}

/**
 * The tree counts the slots of a node that takes no work as not free, just like slots that are taken.
 * @param {TreeRow[]} rows
 * @param {Map<string, number>} unavailable
 * @returns {Role[]}
 */
function withUnavailableSlots(rows, unavailable) {
  const roles = new Map(rows.map((row) => [row.id, { ...row, unavailable: 0 }]));
  for (const worker of rows.filter((row) => row.role === "worker" && unavailable.has(row.node_id))) {
    // While the tree heals, parents may form a ring.
    const passed = new Set();
    for (let role = roles.get(worker.id); role && !passed.has(role); role = roles.get(role.parent ?? "")) {
      role.unavailable += unavailable.get(worker.node_id) ?? 0;
      role.free = Math.max(0, role.free - worker.free);
      passed.add(role);
    }
  }
  return [...roles.values()];
}

/** @param {Role[]} roles */
function totals(roles) {
  const workers = roles.filter((row) => row.role === "worker");
  const astray = workers.filter((row) => !row.stable).length;
  const sum = (/** @type {"slots" | "free" | "unavailable"} */ field) =>
    workers.reduce((all, row) => all + row[field], 0);
  const unavailable = sum("unavailable") > 0 ? `, and ${number(sum("unavailable"))} unavailable` : "";
  return h(
    "div",
    "figures",
    figure(
      "Nodes",
      number(workers.length),
      count(roles.filter((row) => row.role === "agent").length, "agent"),
    ),
    figure("Free slots", number(sum("free")), `of ${number(sum("slots"))}${unavailable}`),
    figure(
      "State",
      astray ? "Healing" : "Stable",
      astray ? `${count(astray, "node")} out of place` : "one master",
    ),
  );
}

/** @param {Role} role */
function load({ slots, free, guests, unavailable }) {
  if (slots === 0) return [h("span", "muted small", "no slots")];
  const label = `${number(free)} of ${number(slots)} free${unavailable ? `, ${number(unavailable)} unavailable` : ""}`;
  const taken = Math.max(0, slots - free - guests - unavailable);
  return [
    bar(
      label,
      [
        ["running", taken],
        ["supplied", guests],
        ["unavailable", unavailable],
      ],
      slots,
    ),
    h("span", "muted small", label),
  ];
}

/**
 * @param {Role[]} roles
 * @param {Map<string, boolean>} chosen
 * @param {() => void} redraw
 */
function drawing(roles, chosen, redraw) {
  const ids = new Set(roles.map((row) => row.id));
  const under = Map.groupBy(roles, (row) => (row.parent && ids.has(row.parent) ? row.parent : null));
  /** @type {(parent: string | null, depth: number) => HTMLElement} */
  const list = (parent, depth) => {
    const children = under.get(parent) ?? [];
    const workers = children.filter((row) => row.role === "worker");
    const chip = (/** @type {Role} */ row) =>
      h("div", { class: "worker", "data-key": row.id }, h("p", "", row.node), load(row));
    return h(
      "ul",
      "branches",
      children.filter((row) => row.role !== "worker").map((row) => branch(row, depth)),
      workers.length > 0 && h("li", { class: "workers", "data-key": "workers" }, workers.map(chip)),
    );
  };
  /** @type {(row: Role, depth: number) => HTMLElement} */
  const branch = (row, depth) => {
    const isOpen = chosen.get(row.id) ?? (depth === 0 || roles.length <= OPEN_NODES);
    const toggle = () => {
      chosen.set(row.id, !isOpen);
      redraw();
    };
    const head = h(
      "button",
      { class: "role", "aria-expanded": String(isOpen), onclick: toggle },
      pill(row.role === "master" ? "known" : "queued", row.role),
      h("span", "strong", row.node),
      load(row),
    );
    return h("li", { "data-key": row.id }, head, isOpen && list(row.id, depth + 1));
  };
  const legend = h(
    "div",
    "row legend",
    swatch("running", "taken"),
    swatch("supplied", "lent"),
    swatch("unavailable", "unavailable"),
  );
  return card("Roles", legend, h("div", "tree", list(null, 0)));
}
