// What the site's jobs and its guests have used, and how their files have travelled.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { commandLine, count, duration, number, rate, size } from "../format.js";
import { PROTOCOLS } from "../status.js";
import { bar, card, choices, copyable, empty, notice, pill, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Protocol } from "../types.js" */
/** @import { Column } from "../widgets.js" */

/**
 * @typedef {object} UsageRow
 * @property {string | null} user
 * @property {string | null} job
 * @property {string | null} job_name
 * @property {string | null} site
 * @property {string | null} node
 * @property {string | null} ran_at
 * @property {number} runs
 * @property {number} slot_seconds
 * @property {number} cpu_seconds
 * @property {number} gpu_seconds
 */

/**
 * @typedef {object} TransferRow
 * @property {boolean} is_result
 * @property {number} least_bytes
 * @property {number} below_bytes
 * @property {Protocol | null} protocol
 * @property {number} files
 * @property {number} bytes
 * @property {number} seconds
 */

/** Each report asks every node of the site. */
const PAUSE_MS = 30_000;
const ROWS = 200;
/** @type {[string, string][]} */
const PERIODS = [
  ["1d", "Day"],
  ["7d", "Week"],
  ["30d", "30 days"],
  ["365d", "Year"],
];
/** @type {Column<UsageRow>} */
const USER = ["User", "wrapped strong", (row) => row.user ?? h("span", "muted", "a guest")];
/** @type {Column<UsageRow>} */
const SITE = ["Of the site", "wrapped", (row) => row.site];
/** @type {Column<UsageRow>} */
const RAN_AT = ["Ran at", "wrapped", (row) => row.ran_at ?? h("span", "muted", "not recorded")];
/** The columns that say whose runs a row sums, for each thing that usage is summed by. @type {Map<string, Column<UsageRow>[]>} */
const LABELS = new Map([
  ["user", [USER, SITE]],
  ["site", [SITE, RAN_AT]],
  ["node", [["Node", "wrapped strong", (row) => row.node], RAN_AT]],
  ["job", [["Job", "wrapped strong", (row) => row.job_name ?? row.job], USER, SITE]],
]);

/** @param {Page} page */
export function usageView(page) {
  const [runs, files] = [h("div", "stack"), h("div", "stack")];
  const [by, since] = [() => page.params.get("by") ?? "user", () => page.params.get("since") ?? "30d"];
  page.body.append(runs, files);

  const reload = page.poll(PAUSE_MS, async () => {
    const choose = (/** @type {Record<string, string>} */ changes) => (page.setParams(changes), reload());
    page.head("Usage", {
      note: "What this site's jobs have used, and what guests have used of its nodes.",
      actions: choices("Period", PERIODS, since(), (since) => choose({ since })),
    });
    const query = { since: since(), by: by() };
    /** @type {[{rows: UsageRow[], missing: string[]}, {rows: TransferRow[]}]} */
    const [usage, transfers] = await Promise.all([
      get(`/v1/site/usage?${new URLSearchParams(query)}`),
      get(`/v1/site/transfers?since=${encodeURIComponent(query.since)}`),
    ]);
    /** @type {[string, string][]} */
    const options = [...LABELS.keys()].map((name) => [name, `By ${name}`]);
    update(
      runs,
      usage.missing.length > 0 &&
        notice(
          "canceled",
          `This lacks the records of machines that are off or too old: ${usage.missing.join(", ")}`,
        ),
      card(
        "Runs",
        choices("What to sum by", options, query.by, (by) => choose({ by })),
        usage.rows.length
          ? usageTable(usage.rows, LABELS.get(query.by) ?? [])
          : empty("usage", "No task has run in this period"),
        h(
          "footer",
          "commands",
          usage.rows.length > ROWS &&
            h("p", "muted", `${ROWS} of ${count(usage.rows.length, "row")} are shown.`),
          copyable(commandLine(["troc", "usage", "--since", query.since, "--by", query.by, "--csv"])),
        ),
      ),
    );
    update(
      files,
      transfers.rows.length > 0 && card("Files, by size and protocol", null, transferTable(transfers.rows)),
    );
  });
}

/**
 * @param {UsageRow[]} rows
 * @param {Column<UsageRow>[]} labels
 */
function usageTable(rows, labels) {
  const total = rows.reduce((sum, row) => sum + row.slot_seconds, 0);
  /** @param {UsageRow} row */
  const share = ({ slot_seconds }) => {
    const percent = `${total ? Math.round((100 * slot_seconds) / total) : 0}%`;
    return h(
      "div",
      "row",
      bar(percent, [["running", slot_seconds]], total),
      h("span", "muted small share", percent),
    );
  };
  return table(rows.slice(0, ROWS), (row) => rows.indexOf(row), [
    ...labels,
    ["Runs", "end", (row) => number(row.runs)],
    ["Slot time", "end", (row) => duration(1000 * row.slot_seconds)],
    ["Share", "progress", share],
    ["Processor time", "end", (row) => duration(1000 * row.cpu_seconds)],
    ["GPU time", "end", (row) => (row.gpu_seconds ? duration(1000 * row.gpu_seconds) : "none")],
  ]);
}

/** @param {TransferRow[]} rows */
function transferTable(rows) {
  return table(rows, (row) => rows.indexOf(row), [
    ["Kind", "", (row) => (row.is_result ? "results" : "inputs")],
    ["Size", "", (row) => `${size(row.least_bytes)} to ${size(row.below_bytes)}`],
    [
      "Came by",
      "",
      ({ protocol }) => (protocol ? pill(protocol, PROTOCOLS[protocol]) : pill("succeeded", "the cache")),
    ],
    ["Files", "end", (row) => number(row.files)],
    ["In all", "end", (row) => size(row.bytes)],
    ["Mean rate", "end", (row) => row.seconds > 0 && rate(row.bytes / row.seconds)],
  ]);
}
