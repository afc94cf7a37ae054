// The grid's nodes, with those that are gone but have not been removed or banned.

import { get } from "./api.js";
import { watchStatus } from "./status.js";

/** @import { Page } from "./page.js" */
/** @import { Member, NodeStatus } from "./types.js" */
/** @typedef {"gone" | "silent" | "no slots" | "unavailable" | "working" | "idle"} Condition */

const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Draws whenever this node's status or the list of the others is new.
 * @param {Page} page
 * @param {(members: Member[], node: NodeStatus, isComplete: boolean) => void} draw This node is the first member.
 *   It is the only one until the list is complete.
 * @returns {() => void} Asks for the list again at once.
 */
export function watchMembers(page, draw) {
  /** @type {Member[] | undefined} */
  let peers;
  const redraw = watchStatus(page.signal, (node) => {
    draw([{ ...node, address: node.listen }, ...(peers ?? [])], node, Boolean(peers));
  });
  return page.poll(2000, async () => {
    /** @type {Member[]} */
    const found = await get("/v1/peers?all=true");
    peers = found
      .filter(({ gone }) => !gone?.excluded)
      .sort((a, b) => byName(a.site, b.site) || byName(a.name, b.name));
    redraw();
  });
}

/**
 * A member is silent if it is connected, but has not said in time what it is doing.
 * @param {Member} member
 * @returns {Condition}
 */
export function conditionOf({ gone, slots, running, unavailable }) {
  if (gone) return "gone";
  if (running == null) return "silent";
  if (slots === 0) return "no slots";
  if (unavailable) return "unavailable";
  return running > 0 ? "working" : "idle";
}

/**
 * Whether another member has the same name, so that an id must be shown beside it.
 * @param {Member} member
 * @param {Member[]} members
 */
export function hasNamesake({ id, name }, members) {
  return members.some((other) => other.name === name && other.id !== id);
}
