// The favours between this site and each other one.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, number } from "../format.js";
import { bar, card, empty, figure, prose, shortId, swatch, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { LedgerLine } from "../types.js" */

const ROWS = 200;
const OWED_MEANING =
  "Owed is not received minus supplied. It grows with what this site receives, and shrinks with what it then " +
  "supplies, but never below zero. So what it supplies while it owes nothing is a gift.";

/** @param {Page} page */
export function ledgerView(page) {
  page.head("Ledger", {
    note: "The time of one slot that this site has received from others, and supplied to them.",
  });
  page.poll(2000, async () => {
    /** @type {LedgerLine[]} */
    const lines = await get("/v1/ledger");
    const advice = prose(
      "Favours show here once tasks run across sites. `troc grid invite --new-site` brings one in.",
    );
    update(
      page.body,
      lines.length ? accounts(lines) : h("div", "card", empty("ledger", "No trade yet", advice)),
    );
  });
}

/** @param {number} seconds */
function time(seconds) {
  return seconds === 0 ? "0 s" : duration(1000 * seconds);
}

/** @param {LedgerLine[]} lines */
function accounts(lines) {
  /** @type {(label: string, field: "received" | "supplied" | "owed", word: string) => HTMLElement} */
  const total = (label, field, word) => {
    const amounts = lines.map((line) => line[field]).filter(Boolean);
    return figure(
      label,
      time(amounts.reduce((a, b) => a + b, 0)),
      `${word} ${count(amounts.length, "site")}`,
    );
  };
  const most = lines.reduce((most, line) => Math.max(most, line.received, line.supplied), 0);
  /** @param {LedgerLine} line */
  const balance = ({ received, supplied }) =>
    h(
      "div",
      "balance",
      bar(`${time(received)} received`, [["received", received]], most),
      bar(`${time(supplied)} supplied`, [["supplied", supplied]], most),
    );
  const more = lines.length > ROWS && h("span", "muted", `${ROWS} of ${number(lines.length)} sites`);
  return [
    h(
      "div",
      "figures",
      total("Received", "received", "from"),
      total("Supplied", "supplied", "to"),
      total("Owed", "owed", "to"),
    ),
    prose(OWED_MEANING, "muted"),
    card(
      "Sites",
      h("div", "row legend", more, swatch("received", "received"), swatch("supplied", "supplied")),
      table(lines.slice(0, ROWS), (line) => line.site_id, [
        [
          "Site",
          "",
          (line) => [h("span", "cut strong", line.site), h("span", "muted small", shortId(line.site_id))],
        ],
        ["Received", "end", (line) => time(line.received)],
        ["", "wide", balance],
        ["Supplied", "", (line) => time(line.supplied)],
        ["Owed to it", "end strong", (line) => time(line.owed)],
      ]),
    ),
  ];
}
