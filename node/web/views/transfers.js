// Transfers: what is moving, who sends it to whom, and what has lately finished or failed.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { ago, count, duration, number, rate, shortName, size } from "../format.js";
import { icon } from "../icons.js";
import { watchMembers } from "../members.js";
import { PROTOCOLS, watchStatus } from "../status.js";
import { bar, card, empty, notice, pill, prose, table } from "../widgets.js";
import { BlobNames } from "./blob-names.js";
import { Rates } from "./rates.js";
import { swarmGraph } from "./swarm-graph.js";
import { trafficCards } from "./traffic.js";

/** @import { Page } from "../page.js" */
/** @import { NodeStatus, Transfer } from "../types.js" */
/** @import { Column } from "../widgets.js" */
/** @import { Pace } from "./rates.js" */
/** @typedef {Transfer & {age_ms: number}} Ended */
/** @typedef {{moving: Transfer[], finished: Ended[], broken: Ended[]}} Activity */

const ROWS = 100;
const SWARMS_DRAWN = 3;

/** @param {Page} page */
export function transfersView(page) {
  const [blobs, rates, fetchRates] = [new BlobNames(), new Rates(), new Rates()];
  const [top, lists] = [h("div", "stack"), h("div", "stack")];
  /** @type {Map<string, string>} */
  let names = new Map();
  /** @type {Set<string>} */
  let ownSite = new Set();
  /** @type {NodeStatus | undefined} */
  let node;
  page.head("Transfers", {
    note: "What this node receives and sends, and what others fetch under its direction.",
    actions: h("a", { class: "button", href: "#/admin" }, icon("admin"), "Transfer policy"),
  });
  page.body.append(top, lists);
  watchMembers(page, (members, own) => {
    const wholeNames = members.map(({ name }) => name);
    names = new Map(members.map(({ id, name }) => [id, shortName(name, wholeNames)]));
    ownSite = new Set(members.filter(({ site_id }) => site_id === own.site_id).map(({ id }) => id));
  });
  watchStatus(page.signal, (latest) => {
    node = latest;
    fetchRates.note(new Map(node.fetches.map(({ url, received }) => [url, received])));
    const { rejected } = node.transfer;
    update(
      top,
      trafficCards(node),
      rejected > 0 &&
        notice("canceled", `Thrown away for not matching the digest: ${count(rejected, "download")}.`),
    );
  });

  const nameOf = (/** @type {string} */ id) => names.get(id) ?? id.slice(0, 12);
  /** @type {Column<Transfer>[]} */
  const columns = [
    ["File", "wide", ({ digest }) => blobs.describe(digest)],
    [
      "Protocol",
      "",
      ({ protocol }) => (protocol ? pill(protocol, PROTOCOLS[protocol]) : pill("queued", "no source")),
    ],
    ["From", "", ({ from }) => (from.length > 1 ? count(from.length, "node") : from.map(nameOf).join(", "))],
    ["To", "", ({ to }) => nameOf(to)],
    ["Size", "end", (transfer) => size(transfer.size)],
  ];

  page.poll(1000, async () => {
    /** @type {Activity} */
    const activity = await get("/page/transfers");
    rates.note(new Map(activity.moving.map((transfer) => [keyOf(transfer), transfer.received])));
    const moving = activity.moving.toSorted((a, b) => b.size - a.size || keyOf(a).localeCompare(keyOf(b)));
    const [shown, finished, failed] = [
      moving.slice(0, ROWS),
      latestOf(activity.finished),
      latestOf(failuresIn(activity)),
    ];
    const digests = [...shown, ...finished, ...failed].map(({ digest }) => digest);
    await blobs.learn([...new Set(digests)], (id) => ownSite.has(id));

    const fetches = node?.fetches ?? [];
    const swarms = [...Map.groupBy(moving, ({ digest }) => digest)]
      .filter(([, transfers]) => transfers.length > 1 || transfers.some(({ from }) => from.length > 1))
      .slice(0, SWARMS_DRAWN)
      .map(([digest, transfers]) =>
        h(
          "div",
          { class: "padded", "data-key": digest },
          blobs.describe(digest),
          swarmGraph(transfers, nameOf),
        ),
      );
    const rateNow = (/** @type {Transfer} */ transfer) =>
      transfer.protocol && paceLabel(rates.of(keyOf(transfer)));
    const ended = (/** @type {Ended} */ { age_ms }) => ago(age_ms);
    update(
      lists,
      card(
        "Under way",
        moving.length > ROWS && h("span", "muted", `the largest ${ROWS} of ${number(moving.length)}`),
        moving.length > 0 &&
          table(shown, keyOf, [...columns, ["Rate now", "end", rateNow], ["Done", "progress", progress]]),
        fetches.length > 0 && fetchTable(fetches, fetchRates),
        moving.length + fetches.length === 0 &&
          empty(
            "transfers",
            "Nothing is moving",
            prose("Files of up to 4 KiB travel inside messages, and never show here."),
          ),
      ),
      swarms.length > 0 &&
        card(
          "Who sends to whom",
          h("span", "muted small", "Neighbours in a swarm trade pieces both ways."),
          swarms,
        ),
      failed.length > 0 &&
        card(
          "Failed lately",
          h("span", "muted small", "One end stopped answering, gave up, or no longer needed the file."),
          table(failed, keyOf, [...columns, ["Got to", "end bad", percent], ["Ended", "end", ended]]),
        ),
      finished.length > 0 &&
        card(
          "Finished lately",
          null,
          table(finished, keyOf, [
            ...columns,
            ["Mean rate", "end", (transfer) => rate(transfer.bytes_per_second)],
            ["Ended", "end", ended],
          ]),
        ),
    );
  });
}

/** @param {Transfer} transfer */
function keyOf({ digest, to }) {
  return digest + to;
}

/**
 * The transfers that have broken off, unless a later attempt has finished.
 * @param {Activity} activity
 */
function failuresIn({ finished, broken }) {
  const mends = (/** @type {Ended} */ later, /** @type {Ended} */ failure) =>
    keyOf(later) === keyOf(failure) && later.age_ms <= failure.age_ms;
  return broken.filter((failure) => !finished.some((later) => mends(later, failure)));
}

/**
 * The latest attempt of each transfer, the newest first.
 * @param {Ended[]} attempts
 */
function latestOf(attempts) {
  const newestFirst = attempts.toSorted((a, b) => a.age_ms - b.age_ms);
  return [...Map.groupBy(newestFirst, keyOf).values()].flatMap((same) => same.slice(0, 1)).slice(0, ROWS);
}

/** @param {Pace} pace */
function paceLabel({ bytesPerSecond, stalledMs }) {
  if (stalledMs > 0) return pill("canceled", `stalled for ${duration(stalledMs)}`);
  return bytesPerSecond === null ? "…" : rate(bytesPerSecond);
}

/** @param {Transfer} transfer */
function percent({ received, size }) {
  return `${Math.floor((100 * received) / Math.max(1, size))}%`;
}

/** @param {Transfer} transfer */
function progress(transfer) {
  const { protocol, received, size } = transfer;
  return h(
    "div",
    "row",
    bar(percent(transfer), [[protocol ?? "queued", received]], size),
    h("span", "muted small share", percent(transfer)),
  );
}

/**
 * @param {NodeStatus["fetches"]} fetches
 * @param {Rates} rates
 */
function fetchTable(fetches, rates) {
  return table(fetches, ({ url }) => url, [
    ["From an address", "wide", ({ url }) => h("span", "cut mono", url)],
    ["Rate now", "end", ({ url }) => paceLabel(rates.of(url))],
    ["Received", "end", ({ received }) => size(received)],
  ]);
}
