// The grid by site, and this node.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, number, size } from "../format.js";
import { icon } from "../icons.js";
import { conditionOf, hasNamesake, watchMembers } from "../members.js";
import { button, card, empty, facts, figure, notice, prose, shortId } from "../widgets.js";
import { contextCard } from "./context.js";
import { indexMeanings, nodeTile } from "./node-tile.js";

/** @import { Condition } from "../members.js" */
/** @import { Page } from "../page.js" */
/** @import { Member, NodeStatus } from "../types.js" */

/** How many nodes of a site are shown until the user asks for all. Nodes in trouble are always shown. */
const NODES_SHOWN = 48;
const REACH = { reachable: "others can dial it", behind_nat: "behind NAT", unknown: "not tested" };
/** @type {Map<Condition, string>} */
const TROUBLES = new Map([
  ["gone", "gone"],
  ["silent", "not answering"],
  ["unavailable", "not taking work"],
]);

/** @param {Page} page */
export function gridView(page) {
  /** The sites of which all nodes are shown. */
  const opened = new Set();
  /** How many tasks are paused on the other nodes of this site. @type {{node: string, tasks: number}[]} */
  let paused = [];
  page.poll(3000, async () => {
    paused = await get("/page/paused");
  });

  const reload = watchMembers(page, (members, node, isComplete) => {
    /** @param {Member} member */
    const tile = (member) => {
      const isOwn = member.id === node.id;
      const pausedTasks = isOwn
        ? node.paused
        : (paused.find((other) => other.node === member.id)?.tasks ?? 0);
      return nodeTile(member, { isOwn, pausedTasks, hasNamesake: hasNamesake(member, members) });
    };
    const siteCards = [...Map.groupBy(members, (member) => member.site_id)].map(([id, nodes]) => {
      const isShown = (/** @type {Member} */ member, /** @type {number} */ index) =>
        opened.has(id) || index < NODES_SHOWN || TROUBLES.has(conditionOf(member));
      return siteCard(id, nodes, nodes.filter(isShown).map(tile), () => (opened.add(id), reload()));
    });
    page.head("Grid", {
      note: node.grids.join(", ") || "This node is in no grid, and runs its jobs by itself.",
      actions: h("a", { class: "button", href: "#/admin" }, icon("admin"), "Invite, drain or remove nodes"),
    });
    update(
      page.body,
      node.excluded && notice("failed", `This node is no member of its site any more: ${node.excluded}`),
      h("div", "figures", isComplete ? totals(members, node) : unknownTotals()),
      h(
        "div",
        "columns",
        h("div", "stack", siteCards, isComplete && members.length === 1 && invitation(node)),
        h("div", "stack", ownCard(node), indexMeanings(), contextCard(node.context ?? [])),
      ),
    );
  });
}

/**
 * @param {Member[]} members
 * @param {"running" | "slots"} field
 */
function sum(members, field) {
  return members.reduce((total, member) => total + (member[field] ?? 0), 0);
}

function unknownTotals() {
  return ["Sites", "Nodes", "Slots", "In use"].map((label) => figure(label, "…", "not known yet"));
}

/**
 * @param {Member[]} members
 * @param {NodeStatus} node
 */
function totals(members, node) {
  const live = members.filter((member) => !member.gone);
  /** @type {(some: number, all: number) => string} */
  const outOf = (some, all) => (some < all ? `${number(some)} of ${number(all)}` : number(all));
  const sites = (/** @type {Member[]} */ nodes) => new Set(nodes.map((member) => member.site_id)).size;
  const goneSites = sites(members) - sites(live);
  return [
    figure(
      "Sites",
      outOf(sites(live), sites(members)),
      goneSites ? h("span", "bad", `${number(goneSites)} gone`) : `this one is ${node.site}`,
    ),
    figure("Nodes", outOf(live.length, members.length), troubles(members) ?? "all available"),
    figure("Slots", number(sum(live, "slots")), `${number(node.slots)} on this node`),
    useFigure(live),
  ];
}

/**
 * Counts the members that take no work, if there are any.
 * @param {Member[]} members
 */
function troubles(members) {
  const byCondition = Map.groupBy(members, conditionOf);
  const counts = [...TROUBLES].flatMap(([condition, words]) => {
    const some = byCondition.get(condition);
    return some ? [`${number(some.length)} ${words}`] : [];
  });
  return counts.length > 0
    ? h("span", byCondition.has("gone") ? "bad" : "warning", counts.join(" · "))
    : null;
}

/** @param {Member[]} members Some may not say how many of their slots are in use. */
function useFigure(members) {
  const telling = members.filter((member) => member.running != null);
  const [busy, slots] = [sum(telling, "running"), sum(telling, "slots")];
  const share = slots ? Math.round((100 * busy) / slots) : 0;
  const known = slots < sum(members, "slots") ? " whose use is known" : "";
  return figure("In use", `${share}%`, `${number(busy)} of ${count(slots, "slot")}${known}`);
}

/**
 * @param {string} id
 * @param {Member[]} nodes
 * @param {HTMLElement[]} tiles
 * @param {() => void} showAll
 */
function siteCard(id, nodes, tiles, showAll) {
  const live = nodes.filter((node) => !node.gone);
  const slots = count(sum(live, "slots"), "slot");
  const use = live.every((node) => node.running != null)
    ? `${number(sum(live, "running"))} of ${slots} in use`
    : slots;
  return h(
    "section",
    { class: "card site", "data-key": id },
    h(
      "header",
      "",
      h("div", "row wrap", h("h2", "", nodes[0]?.site), h("span", "muted small", shortId(id))),
      live.length
        ? h("span", "muted", `${count(live.length, "node")} · ${use}`)
        : h("span", "bad", "the whole site is gone"),
    ),
    h("div", "nodes", tiles),
    tiles.length < nodes.length &&
      h("footer", "pager", button(null, `Show all ${number(nodes.length)}`, showAll)),
  );
}

/** @param {NodeStatus} node */
function ownCard(node) {
  const { weakness } = node.sandbox;
  return card(
    "This node",
    null,
    facts([
      ["Name", node.name],
      ["Id", shortId(node.id)],
      ["Listens on", h("span", "mono", node.listen)],
      ["Reach", REACH[node.reachability]],
      node.relays.length > 0 && ["Its relays", node.relays.map(({ name }) => name).join(", ")],
      node.relaying.bytes > 0 && ["Relayed for others", size(node.relaying.bytes)],
      ["Sandbox", weakness ? prose(`takes no guests: ${weakness}`) : "full"],
    ]),
  );
}

/** @param {NodeStatus} node */
function invitation(node) {
  const first = node.grids.length ? "Run" : "Run `troc grid create lab` and";
  const advice = `${first} \`troc grid invite\` here, and \`troc node --detach --join TOKEN\` on each other machine.`;
  return h("div", "card", empty("grid", "There is no other node", prose(advice)));
}
