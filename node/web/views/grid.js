// The grid by site, and this node.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { capitalized, count, number } from "../format.js";
import { watchStatus } from "../status.js";
import { bar, button, card, empty, facts, figure, pill, prose, shortId } from "../widgets.js";
import { contextCard } from "./context.js";

/** @import { Page } from "../page.js" */
/** @import { Member, NodeStatus } from "../types.js" */

/** How many nodes of a site are shown until the user asks for all. */
const NODES_SHOWN = 48;
/** More slots than this are drawn as one bar. */
const SLOTS_DRAWN = 32;
const INDICES = /** @type {const} */ ([
  ["performance", "About 1 for a common machine, and higher for a better one"],
  ["mobility", "How often it would leave during a task of an hour"],
  ["link", "The cost of the link to it: at least 1, and higher for a worse one"],
]);
const REACH = { reachable: "others can dial it", behind_nat: "behind NAT", unknown: "not tested" };

/** @param {Page} page */
export function gridView(page) {
  /** @type {Member[] | undefined} */
  let peers;
  /** The sites of which all nodes are shown. */
  const opened = new Set();

  const redraw = watchStatus(page.signal, (node) => {
    const own = {
      ...node,
      address: node.listen,
      unavailable: node.disk_full ? "its disk is full" : node.unavailable,
    };
    const members = [own, ...(peers ?? [])];
    const sites = [...Map.groupBy(members, (member) => member.site_id)];
    const slots = sum(members, "slots");
    const resting = members.filter((member) => member.unavailable).length;
    const siteCards = sites.map(([id, nodes]) =>
      siteCard(nodes, node, opened.has(id), () => (opened.add(id), redraw())),
    );
    page.head("Grid", {
      note: node.grids.join(", ") || "This node is in no grid, and runs its jobs by itself.",
    });
    update(
      page.body,
      h(
        "div",
        "figures",
        figure("Sites", peers ? number(sites.length) : "…", `this one is ${node.site}`),
        figure(
          "Nodes",
          peers ? number(members.length) : "…",
          resting ? `${resting} not taking work` : "all available",
        ),
        figure("Slots", peers ? number(slots) : "…", `${number(node.slots)} on this node`),
        useFigure(members),
      ),
      h(
        "div",
        "columns",
        h("div", "stack", siteCards, peers?.length === 0 && invitation(node)),
        h("div", "stack", ownCard(node), contextCard(node.context ?? [])),
      ),
    );
  });
  page.poll(2000, async () => {
    /** @type {Member[]} */
    const found = await get("/v1/peers");
    const compare = new Intl.Collator("en", { numeric: true }).compare;
    peers = found.sort((a, b) => compare(a.site, b.site) || compare(a.name, b.name));
    redraw();
  });
}

/**
 * @param {Member[]} members
 * @param {"running" | "slots"} field
 */
function sum(members, field) {
  return members.reduce((total, member) => total + (member[field] ?? 0), 0);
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
 * @param {Member[]} nodes Of one site.
 * @param {NodeStatus} own
 * @param {boolean} isOpen
 * @param {() => void} open
 */
function siteCard(nodes, own, isOpen, open) {
  const shown = isOpen ? nodes : nodes.slice(0, NODES_SHOWN);
  const slots = count(sum(nodes, "slots"), "slot");
  const use = nodes.every((node) => node.running != null)
    ? `${number(sum(nodes, "running"))} of ${slots} in use`
    : slots;
  return card(
    nodes[0]?.site ?? "",
    h("span", "muted", `${count(nodes.length, "node")} · ${use}`),
    h(
      "div",
      "nodes",
      shown.map((node) => nodeTile(node, node.id === own.id)),
    ),
    shown.length < nodes.length &&
      h("footer", "pager", button(null, `Show all ${number(nodes.length)}`, open)),
  );
}

/**
 * @param {Member} node
 * @param {boolean} isOwn
 */
function nodeTile(node, isOwn) {
  const { slots, running, unavailable } = node;
  const indices = INDICES.map(([name, title]) => {
    const value = node[name];
    return (
      value != null &&
      h("div", { title }, h("dt", "", name), h("dd", "", number(Math.round(value * 100) / 100)))
    );
  });
  const use = running == null ? count(slots, "slot") : `${number(running)} of ${count(slots, "slot")}`;
  const where = isOwn ? "this node" : node.relay ? `through ${node.relay}` : node.address;
  return h(
    "article",
    { class: "node", "data-key": node.id },
    h("div", "row spread wrap", h("h3", { title: node.id }, node.name), statePill(node)),
    slotMeter(node, use),
    h("div", "row spread muted small", h("span", "", slots ? use : "only submits"), h("span", "cut", where)),
    node.version && h("div", "muted small", `troc ${node.version}`),
    unavailable && prose(capitalized(unavailable), "small"),
    indices.some(Boolean) && h("dl", "indices small", indices),
  );
}

/** @param {Member} node */
function statePill({ slots, running, unavailable }) {
  if (slots === 0) return pill("queued", "no slots");
  if (unavailable) return pill("canceled", "unavailable");
  return running ? pill("running", "working") : pill("succeeded", running === 0 ? "idle" : "up");
}

/**
 * @param {Member} node
 * @param {string} label
 */
function slotMeter({ slots, running }, label) {
  if (slots > SLOTS_DRAWN) return bar(label, [["running", running ?? 0]], slots);
  const cells = Array.from({ length: slots }, (_, slot) => h("i", slot < (running ?? 0) ? "running" : ""));
  return h("div", { class: "slots", "aria-hidden": "true" }, cells);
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
      ["Sandbox", weakness ? prose(`takes no guests: ${weakness}`) : "full"],
    ]),
  );
}

/** @param {NodeStatus} node */
function invitation(node) {
  const first = node.grids.length ? "Run" : "Run `troc grid create lab` and";
  const advice = `${first} \`troc grid invite\` here, and \`troc node --detach --join TOKEN\` on each other machine.`;
  return h("div", "card", empty("grid", "No other node answers", prose(advice)));
}
