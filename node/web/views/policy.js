// The transfer policy in force, and changing it for this node or for the whole site.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { checkbox, field, input, select } from "../fields.js";
import { callAsAdmin } from "../session.js";
import { button, card, prose, table } from "../widgets.js";
import { commandsFooter, offerAction, reportUnreached } from "./admin-action.js";

/** @import { Page } from "../page.js" */
/** @typedef {{name: string, meaning: string, values?: string[]}} Setting */

const SWITCH = ["true", "false"];
/** @type {Setting[]} */
const SETTINGS = [
  {
    name: "share",
    meaning: "How this node offers files. The heuristic goes by the next three settings.",
    values: ["heuristic", "ftp", "bittorrent", "both"],
  },
  { name: "small", meaning: "Under this size, a file is offered by FTP alone." },
  { name: "large", meaning: "Over this size, it is offered by BitTorrent too." },
  { name: "min_sharing", meaning: "In between, it is offered by BitTorrent if so many tasks use it." },
  { name: "prefer", meaning: "Which offer this node takes.", values: ["fastest", "ftp", "bittorrent"] },
  {
    name: "relay",
    meaning: "Whether receivers pass a file on to each other without being told to.",
    values: SWITCH,
  },
  {
    name: "require_encryption",
    meaning: "Whether FTP and BitTorrent without encryption are turned off.",
    values: SWITCH,
  },
  { name: "stall_timeout", meaning: "How long a transfer may make no progress." },
  { name: "max_upload_rate", meaning: "The most that this node sends in a second. 0 is no limit." },
  { name: "max_download_rate", meaning: "The most that it receives in a second. 0 is no limit." },
];
/** @type {Record<string, string>} */
const SOURCES = { site: "the site", file: "this node's file", option: "this node's start" };

/** @param {Page} page */
export function policyCard(page) {
  const list = h("div");
  const reload = page.poll(3000, async () => {
    /** @type {[Record<string, unknown>, {sources: Record<string, string>}]} */
    const [policy, { sources }] = await Promise.all([get("/page/policy"), get("/v1/config/sources")]);
    const valueOf = (/** @type {Setting} */ { name }) => `${policy[name]}`;
    update(
      list,
      table(SETTINGS, ({ name }) => name, [
        ["Setting", "mono", ({ name }) => `transfer.${name}`],
        ["In force", "strong", valueOf],
        [
          "Set by",
          "",
          ({ name }) => SOURCES[sources[`transfer.${name}`] ?? ""] ?? h("span", "muted", "default"),
        ],
        ["Meaning", "wide wrapped muted", ({ meaning }) => meaning],
        [
          "",
          "end",
          (setting) => button(null, "Change…", () => offerChange(page, setting, valueOf(setting), reload)),
        ],
      ]),
    );
  });
  return card(
    "Transfer policy",
    null,
    list,
    commandsFooter("troc config set KEY VALUE", "troc config set --site KEY VALUE"),
  );
}

/**
 * @param {Page} page
 * @param {Setting} setting
 * @param {string} current
 * @param {() => void} reload
 */
function offerChange(page, { name, meaning, values }, current, reload) {
  const key = `transfer.${name}`;
  const control = values ? select("value", ["", ...values], current) : input("value", "", current);
  const fields = [
    prose(meaning),
    field("Value", control, "An empty value withdraws the setting."),
    checkbox("site", "For every node of this site that does not set it itself"),
  ];
  offerAction(page, `Change ${key}`, fields, {
    label: "Change",
    command: ({ value = "", site }) => [
      "config",
      value.trim() ? "set" : "unset",
      site && "--site",
      key,
      value.trim() || false,
    ],
    run: async ({ value = "", site }) => {
      const forSite = await callAsAdmin("POST", "/admin/policy", {
        key,
        value: value.trim() || null,
        site: Boolean(site),
      });
      reload();
      if (!forSite) return;
      const remarks = Object.entries(forSite.not_used).map(
        ([node, reason]) => `${node} does not use it: ${reason}.`,
      );
      reportUnreached(page, forSite.unreached, remarks);
    },
  });
}
