// Transfers: the traffic of each protocol, what is moving, and what has lately.

import { get } from "../api.js";
import { h, svg, update } from "../dom.js";
import { ago, count, number, rate, size } from "../format.js";
import { PROTOCOLS, traffic, watchStatus } from "../status.js";
import { bar, card, empty, notice, pill, prose, shortId, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Member, NodeStatus, Protocol, Transfer } from "../types.js" */
/** @import { Column } from "../widgets.js" */

const ROWS = 100;

/** @param {Page} page */
export function transfersView(page) {
  /** Nodes that leave keep their names. @type {Map<string, string>} */
  const names = new Map();
  /** @type {(Transfer & {age_ms: number})[]} */
  let finished = [];
  page.head("Transfers", { note: "What this node receives, and what others fetch under its direction." });

  const redraw = watchStatus(page.signal, (node) => {
    names.set(node.id, node.name);
    const name = (/** @type {string} */ id) => names.get(id) ?? id.slice(0, 12);
    /** @type {Column<Transfer>[]} */
    const columns = [
      ["Blob", "optional", ({ digest }) => shortId(digest)],
      [
        "Protocol",
        "",
        ({ protocol }) => (protocol ? pill(protocol, PROTOCOLS[protocol]) : pill("queued", "waiting")),
      ],
      ["Source", "", ({ from }) => from.map(name).join(", ")],
      ["Receiver", "", ({ to }) => name(to)],
      ["Size", "optional end", (transfer) => size(transfer.size)],
      ["Rate", "end", (transfer) => transfer.protocol && rate(transfer.bytes_per_second)],
    ];
    const key = (/** @type {Transfer} */ { digest, to }) => digest + to;
    const moving = node.transfers.toSorted((a, b) => b.size - a.size || key(a).localeCompare(key(b)));
    const { rejected } = node.transfer;
    update(
      page.body,
      h(
        "div",
        "figures protocols",
        /** @type {Protocol[]} */ (Object.keys(PROTOCOLS)).map((protocol) => protocolCard(protocol, node)),
      ),
      rejected > 0 &&
        notice("canceled", `Thrown away for not matching the digest: ${count(rejected, "download")}.`),
      card(
        "Under way",
        moving.length > ROWS && h("span", "muted", `the largest ${ROWS} of ${number(moving.length)}`),
        moving.length
          ? table(moving.slice(0, ROWS), key, [...columns, ["Done", "progress", progress]])
          : empty(
              "transfers",
              "Nothing is moving",
              prose("Files of up to 4 KiB travel inside messages, and never show here."),
            ),
      ),
      node.fetches.length > 0 && card("From addresses", null, fetchTable(node)),
      finished.length > 0 &&
        card(
          "Finished lately",
          null,
          table(finished, key, [...columns, ["Ended", "optional end", ({ age_ms }) => ago(age_ms)]]),
        ),
    );
  });
  page.poll(1000, async () => {
    finished = await get("/page/transfers");
    redraw();
  });
  page.poll(10_000, async () => {
    for (const { id, name } of /** @type {Member[]} */ (await get("/v1/peers"))) names.set(id, name);
    redraw();
  });
}

/** @param {Transfer} transfer */
function progress({ protocol, received, size }) {
  const share = `${Math.floor((100 * received) / Math.max(1, size))}%`;
  return h(
    "div",
    "row",
    bar(share, [[protocol ?? "queued", received]], size),
    h("span", "muted small share", share),
  );
}

/** @param {NodeStatus} node */
function fetchTable({ fetches }) {
  return table(fetches, ({ url }) => url, [
    ["Address", "wide", ({ url }) => h("span", "cut mono", url)],
    ["Received", "end", ({ received }) => size(received)],
  ]);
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
  const { sent, received } = node.transfer[protocol];
  return h(
    "div",
    `card figure traffic ${protocol}`,
    h("span", "muted", PROTOCOLS[protocol]),
    h("strong", "", rate(samples.at(-1)?.both ?? 0)),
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
