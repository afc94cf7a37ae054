// The traffic of each protocol, over the last minutes.

import { h, svg } from "../dom.js";
import { rate, size } from "../format.js";
import { PROTOCOLS, traffic } from "../status.js";

/** @import { NodeStatus, Protocol } from "../types.js" */

/** A swarm moves whole pieces, so one sample would often be zero. */
const SAMPLES_AVERAGED = 3;

/** @param {NodeStatus} node */
export function trafficCards(node) {
  const protocols = /** @type {Protocol[]} */ (Object.keys(PROTOCOLS));
  return h(
    "div",
    "figures protocols",
    protocols.map((protocol) => protocolCard(protocol, node)),
  );
}

/**
 * @param {Protocol} protocol
 * @param {NodeStatus} node
 */
function protocolCard(protocol, node) {
  const samples = traffic.map(({ at, rates }) => ({
    at,
    both: (rates[protocol]?.sent ?? 0) + (rates[protocol]?.received ?? 0),
  }));
  const latest = samples.slice(-SAMPLES_AVERAGED);
  const { sent, received } = node.transfer[protocol];
  return h(
    "div",
    `card figure traffic ${protocol}`,
    h("span", "muted", PROTOCOLS[protocol]),
    h("strong", "", rate(latest.reduce((sum, { both }) => sum + both / latest.length, 0))),
    h("span", "muted small", `${size(sent)} sent · ${size(received)} received`),
    sparkline(samples),
  );
}

/** @param {{at: number, both: number}[]} samples */
function sparkline(samples) {
  const [first, last] = [samples[0]?.at ?? 0, samples.at(-1)?.at ?? 0];
  const [peak, span] = [Math.max(1, ...samples.map(({ both }) => both)), Math.max(1, last - first)];
  const x = (/** @type {number} */ at) => (100 - (100 * (last - at)) / span).toFixed(2);
  const points = samples.map(({ at, both }) => `${x(at)},${(29 - (26 * both) / peak).toFixed(2)}`).join(" ");
  return svg(
    "svg",
    { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `${x(first)},30 ${points} 100,30` }),
    svg("polyline", { points }),
  );
}
