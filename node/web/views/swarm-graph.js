// Who sends a blob to whom, with its nodes in a ring.

import { h, svg } from "../dom.js";
import { count } from "../format.js";

/** @import { Transfer } from "../types.js" */
/** @typedef {{x: number, y: number}} Point */

const [SIZE, RING_RADIUS, NODE_RADIUS, ARROW_LENGTH] = [300, 128, 14, 9];
/** More would overlap in the ring. */
const MAX_NODES = 28;

/**
 * @param {Transfer[]} transfers Those of one blob.
 * @param {(id: string) => string} nameOf
 */
export function swarmGraph(transfers, nameOf) {
  const ids = [...new Set(transfers.flatMap(({ to, from }) => [to, ...from]))];
  const all = ids.sort(
    (a, b) => nameOf(a).localeCompare(nameOf(b), "en", { numeric: true }) || a.localeCompare(b),
  );
  const nodes = all.slice(0, MAX_NODES).map((id, index, { length }) => {
    const angle = (2 * Math.PI * index) / length;
    const transfer = transfers.find(({ to }) => to === id);
    const place = {
      x: SIZE / 2 + RING_RADIUS * Math.sin(angle),
      y: SIZE / 2 - RING_RADIUS * Math.cos(angle),
    };
    return { id, number: index + 1, transfer, ...place };
  });
  const arrows = nodes.flatMap((receiver) =>
    nodes.filter(({ id }) => receiver.transfer?.from.includes(id)).map((sender) => arrow(sender, receiver)),
  );
  const marks = nodes.map(({ number, transfer, x, y }) =>
    svg(
      "g",
      { class: transfer ? "receiver" : "holder", transform: `translate(${x.toFixed(1)} ${y.toFixed(1)})` },
      svg("circle", { r: NODE_RADIUS }),
      svg("text", { y: 4 }, number),
    ),
  );
  const lines = nodes.map(({ id, number, transfer }) =>
    h(
      "li",
      { "data-key": id },
      h("b", "", number),
      h("p", "", nameOf(id), h("span", "muted", ` ${roleOf(transfer, nameOf)}`)),
    ),
  );
  const labels = { role: "img", "aria-label": "Who sends to whom; the list beside it says the same" };
  return h(
    "div",
    "swarm",
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, ...labels }, arrows, marks),
    h(
      "ol",
      "",
      lines,
      all.length > nodes.length &&
        h("li", "muted", `${count(all.length - nodes.length, "more node")} not drawn`),
    ),
  );
}

/**
 * @param {Transfer | undefined} transfer What the node receives.
 * @param {(id: string) => string} nameOf
 */
function roleOf(transfer, nameOf) {
  if (!transfer) return "sends";
  const share = `has ${Math.floor((100 * transfer.received) / Math.max(1, transfer.size))}%`;
  return transfer.from.length
    ? `${share}, from ${transfer.from.map(nameOf).sort().join(", ")}`
    : `${share}, and waits for a source`;
}

/**
 * @param {Point} from
 * @param {Point} to
 */
function arrow(from, to) {
  const length = Math.hypot(to.x - from.x, to.y - from.y) - NODE_RADIUS - 2;
  const degrees = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
  return svg("path", {
    d: `M${NODE_RADIUS} 0H${length.toFixed(1)}l${-ARROW_LENGTH} -3.5v7l${ARROW_LENGTH} -3.5`,
    transform: `translate(${from.x.toFixed(1)} ${from.y.toFixed(1)}) rotate(${degrees.toFixed(1)})`,
  });
}
