// Inviting machines and sites, and the invitations that still admit them.

import { openDialog } from "../dialog.js";
import { h, update } from "../dom.js";
import { checkbox, field, hint, input, select } from "../fields.js";
import { capitalized, commandLine, date, number } from "../format.js";
import { adminTimeLeftMs, callAsAdmin } from "../session.js";
import { watchStatus } from "../status.js";
import { button, card, copyable, notice, prose, table } from "../widgets.js";
import { commandsFooter, offerAction, reportUnreached } from "./admin-action.js";

/** @import { Page } from "../page.js" */

/**
 * @typedef {object} Invitation
 * @property {string} id
 * @property {boolean} new_site
 * @property {string} inviter
 * @property {string} expires
 * @property {number | null} uses
 * @property {{name: string}[]} admitted
 */

/** @param {Page} page */
export function invitationsCard(page) {
  const list = h("div", "", h("p", "padded muted", "Asking the site's nodes…"));
  /** @type {string[]} */
  let grids = [];
  watchStatus(page.signal, (node) => (grids = node.grids));
  const reload = page.poll(3000, async () => {
    /** @type {Invitation[] | null} */
    const open = adminTimeLeftMs() > 0 ? await callAsAdmin("GET", "/v1/invitations") : null;
    const none = open
      ? "No invitation is open."
      : "An admin session lists the open ones, as `troc grid invitations` does.";
    update(list, open?.length ? invitationTable(page, open, reload) : prose(none, "padded muted"));
  });
  return card(
    "Invitations",
    button("plus", "Invite…", () => offerInvitation(page, grids, reload)),
    list,
    commandsFooter("troc grid invite", "troc node --detach --join TOKEN", "troc grid revoke ID"),
  );
}

/**
 * @param {Page} page
 * @param {string[]} grids
 * @param {() => void} reload
 */
function offerInvitation(page, grids, reload) {
  const fields = [
    h(
      "div",
      "options",
      field("It works for", input("expires", "1d")),
      field("How many it admits", input("uses", "any number")),
    ),
    checkbox("new_site", "Invite another site, and not a machine of this one"),
    grids.length > 1 && field("The grid that the site joins", select("grid", grids)),
  ];
  /** @param {Record<string, string>} typed */
  const read = ({ expires = "", uses = "", new_site, grid }) => ({
    expires: expires.trim() || "1d",
    uses: uses.trim(),
    new_site: Boolean(new_site),
    grid: new_site && grid,
  });
  offerAction(page, "Invite a machine or a site", fields, {
    label: "Make the token",
    command: (typed) => {
      const { expires, uses, new_site, grid } = read(typed);
      return [
        "grid",
        "invite",
        `--expires=${expires}`,
        !!uses && `--uses=${uses}`,
        new_site && "--new-site",
        grid && `--grid=${grid}`,
      ];
    },
    run: async (typed) => {
      const { uses, ...invite } = read(typed);
      if (!/^([1-9]\d{0,8})?$/.test(uses))
        throw new Error("How many it admits: give a whole number from 1 up");
      const { token, id, warning } = await callAsAdmin("POST", "/v1/invitations", {
        ...invite,
        uses: uses ? Number(uses) : null,
      });
      reload();
      openDialog(page, "Run this on the new machine", [
        copyable(commandLine(["troc", "node", "--detach", "--join", token])),
        hint(id ? "Treat the token as a password. It is shown only now." : "This token may be published."),
        warning && notice("canceled", capitalized(warning)),
      ]);
    },
  });
}

/**
 * @param {Page} page
 * @param {Invitation[]} invitations
 * @param {() => void} reload
 */
function invitationTable(page, invitations, reload) {
  /** @param {Invitation} invitation */
  const revoke = ({ id }) =>
    offerAction(
      page,
      "Revoke the invitation?",
      [h("p", "", "Its token admits nobody more. Those that it has admitted stay.")],
      {
        label: "Revoke",
        command: () => ["grid", "revoke", id],
        run: async () => {
          reportUnreached(page, (await callAsAdmin("POST", "/v1/revocations", { invitation: id })).unreached);
          reload();
        },
      },
    );
  /** @param {Invitation} invitation */
  const admitted = ({ admitted, uses }) => [
    `${number(admitted.length)}${uses === null ? "" : ` of ${number(uses)}`}`,
    h("span", "muted", ` ${admitted.map(({ name }) => name).join(", ")}`),
  ];
  return table(invitations, ({ id }) => id, [
    ["Id", "mono", ({ id }) => id],
    ["For", "", ({ new_site }) => (new_site ? "sites" : "machines")],
    ["From", "wrapped", ({ inviter }) => inviter],
    ["Expires", "", ({ expires }) => date(Date.parse(expires))],
    ["Admitted", "wide wrapped", admitted],
    ["", "end", (invitation) => button(null, "Revoke…", () => revoke(invitation))],
  ]);
}
