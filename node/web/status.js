// The node's status, which several views share, and its traffic over the last minutes.

import { get } from "./api.js";

/** @import { NodeStatus, Protocol } from "./types.js" */
/** @typedef {{at: number, rates: Record<string, {sent: number, received: number}>}} Sample */

const HISTORY_MS = 120_000;
/** @type {Record<Protocol, string>} */
export const PROTOCOLS = { ftp: "FTP", bittorrent: "BitTorrent", stream: "Stream" };

/** Bytes a second by protocol, the oldest first. @type {Sample[]} */
export const traffic = [];
/** @type {{at: number, node: NodeStatus} | undefined} */
let latest;
/** When the request for the status was made, while it has no answer. @type {number | null} */
let askedAt = null;
const changes = new EventTarget();

export async function refreshStatus() {
  askedAt = performance.now();
  /** @type {NodeStatus} */
  const node = await get("/v1/node").finally(() => (askedAt = null));
  const at = performance.now();
  // A node that has restarted counts from zero again.
  if (latest?.node.pid === node.pid)
    traffic.push({ at, rates: rates(latest.node, node, (at - latest.at) / 1000) });
  while (traffic[0] && traffic[0].at < at - HISTORY_MS) traffic.shift();
  latest = { at, node };
  changes.dispatchEvent(new Event("change"));
}

/** For how long the node has left a request for its status unanswered. */
export function silenceMs() {
  return askedAt === null ? 0 : performance.now() - askedAt;
}

/**
 * @param {NodeStatus} before
 * @param {NodeStatus} after
 * @param {number} seconds
 */
function rates(before, after, seconds) {
  const protocols = /** @type {Protocol[]} */ (Object.keys(PROTOCOLS));
  /** @type {(protocol: Protocol, way: "sent" | "received") => number} */
  const rate = (protocol, way) =>
    Math.max(0, after.transfer[protocol][way] - before.transfer[protocol][way]) / seconds;
  return Object.fromEntries(
    protocols.map((protocol) => [
      protocol,
      { sent: rate(protocol, "sent"), received: rate(protocol, "received") },
    ]),
  );
}

/**
 * Draws with the status whenever it is new.
 * @param {AbortSignal} signal Ends it.
 * @param {(node: NodeStatus) => void} draw
 * @returns {() => void} Draws again.
 */
export function watchStatus(signal, draw) {
  const redraw = () => latest && draw(latest.node);
  changes.addEventListener("change", redraw, { signal });
  redraw();
  return redraw;
}
