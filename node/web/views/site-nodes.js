// This site's nodes, to drain, resume or remove.

import { h, update } from "../dom.js";
import { checkbox } from "../fields.js";
import { number } from "../format.js";
import { conditionOf, hasNamesake, watchMembers } from "../members.js";
import { adminTimeLeftMs, callAsAdmin } from "../session.js";
import { button, card, prose, shortId, table, timeAgo } from "../widgets.js";
import { commandsFooter, offerAction, reportUnreached } from "./admin-action.js";
import { conditionPill } from "./node-tile.js";

/** @import { Page } from "../page.js" */
/** @import { Member } from "../types.js" */
/** @typedef {Member & {word: string}} Target `word` names the node in a command. */

/** @param {Page} page */
export function siteNodesCard(page) {
  const list = h("div");
  const reload = watchMembers(page, (members, own, isComplete) => {
    const nodes = members.filter(({ site_id }) => site_id === own.site_id);
    /** @param {Member} node */
    const actions = (node) => {
      const isNameClear = !hasNamesake(node, members) && !node.name.startsWith("-");
      const target = { ...node, word: isNameClear ? node.name : node.id };
      return h(
        "div",
        "row buttons",
        conditionOf(node) === "unavailable" &&
          button(null, "Resume…", () => offerResume(page, target, reload)),
        !node.gone && button(null, "Drain…", () => offerDrain(page, target, reload)),
        node.id !== own.id &&
          button(null, "Remove…", () => page.act(() => offerRemoval(page, target, reload))),
      );
    };
    /** @param {Member} node */
    const name = (node) => [
      node.name,
      hasNamesake(node, members) && h("div", "muted small", shortId(node.id)),
    ];
    update(
      list,
      table(nodes, ({ id }) => id, [
        ["Node", "strong", name],
        ["State", "", conditionPill],
        [
          "Slots in use",
          "",
          ({ running, slots }) => running != null && `${number(running)} of ${number(slots)}`,
        ],
        ["", "wide wrapped muted", remark],
        ["", "end", actions],
      ]),
      !isComplete && h("p", "padded muted", "Asking the other nodes…"),
    );
  });
  return card(
    "This site's nodes",
    null,
    list,
    commandsFooter("troc node drain --node NAME", "troc node resume --node NAME", "troc grid remove NAME"),
  );
}

/** @param {Member} node */
function remark({ gone, slots, unavailable }) {
  return gone ? ["last seen ", timeAgo(gone.last_seen)] : slots > 0 && unavailable && prose(unavailable);
}

/**
 * @param {Page} page
 * @param {Target} node
 * @param {() => void} reload
 */
function offerDrain(page, { id, name, word }, reload) {
  const fields = [
    h("p", "", "It takes no more tasks until it is resumed or restarted, and hands back those that it has."),
    checkbox("finish", "Let its running tasks end first"),
  ];
  offerAction(page, `Drain ${name}?`, fields, {
    label: "Drain",
    command: ({ finish }) => ["node", "drain", finish && "--finish", "--node", word],
    run: ({ finish }) => callAsAdmin("POST", `/v1/nodes/${id}/${finish ? "finish" : "drain"}`).then(reload),
  });
}

/**
 * @param {Page} page
 * @param {Target} node
 * @param {() => void} reload
 */
function offerResume(page, { id, name, word }, reload) {
  offerAction(
    page,
    `Resume ${name}?`,
    [h("p", "", "This ends a drain. A rule or a full disk may still keep tasks off it.")],
    {
      label: "Resume",
      command: () => ["node", "resume", "--node", word],
      run: () => callAsAdmin("POST", `/v1/nodes/${id}/resume`).then(reload),
    },
  );
}

/**
 * @param {Page} page
 * @param {Target} node
 * @param {() => void} reload
 */
async function offerRemoval(page, { id, name, word }, reload) {
  /** @type {{kept?: {name: string}[], unidentified?: string[]}} */
  const { kept = [], unidentified = [] } =
    adminTimeLeftMs() > 0 ? await callAsAdmin("POST", "/v1/previews/removal", { node: id }) : {};
  const fields = [
    h(
      "p",
      "",
      "It stops being a member of this site, and cannot come back with the identity that it has now.",
    ),
    kept.length > 0 &&
      h("p", "", `Those that it has invited stay: ${kept.map(({ name }) => name).join(", ")}.`),
    unidentified.length > 0 &&
      h("p", "", `Nodes not seen since the upgrade from 0.1.0 stay too: ${unidentified.length}.`),
  ];
  offerAction(page, `Remove ${name}?`, fields, {
    label: "Remove",
    command: () => ["grid", "remove", word],
    run: async () => {
      reportUnreached(page, (await callAsAdmin("POST", "/v1/removals", { node: id })).unreached);
      reload();
    },
  });
}
