// The dialog of an action that changes the grid. It always shows the command, and acts only in an admin session.

import { openDialog } from "../dialog.js";
import { h, update } from "../dom.js";
import { hint, typedInto } from "../fields.js";
import { commandLine } from "../format.js";
import { adminTimeLeftMs } from "../session.js";
import { copyable } from "../widgets.js";

/** @import { Action } from "../dialog.js" */
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../page.js" */
/** @import { Unreached } from "../types.js" */

/**
 * @param {Page} page
 * @param {string} title
 * @param {Child[]} fields
 * @param {Action & {command: (typed: Record<string, string>) => (string | false | undefined)[]}} action `command`
 *   gives the words after `troc`.
 */
export function offerAction(page, title, fields, action) {
  const isAdmin = adminTimeLeftMs() > 0;
  const command = h("div");
  const advice = isAdmin
    ? "The same, as a command:"
    : "Run this on the node's machine. To do it here, open the address that `troc dashboard --admin` prints.";
  const body = h("div", "stack", ...fields, h("div", "field", hint(advice), command));
  const form = openDialog(page, title, body, isAdmin ? action : undefined);
  const showCommand = () => {
    const words = action.command(typedInto(form)).filter((word) => typeof word === "string");
    update(command, copyable(commandLine(["troc", ...words])));
  };
  form.oninput = showCommand;
  showCommand();
}

/**
 * The commands that do what a card's buttons do.
 * @param {string[]} lines
 */
export function commandsFooter(...lines) {
  return h("footer", "commands", lines.map(copyable));
}

/**
 * Says which machines have yet to hear of a change, if any.
 * @param {Page} page
 * @param {Unreached} unreached
 * @param {string[]} remarks Whatever else the user must know.
 */
export function reportUnreached(page, { off, too_old }, remarks = []) {
  const lines = [...remarks];
  if (off.length > 0)
    lines.push(`These did not answer, and get the change when they are back: ${off.join(", ")}.`);
  if (too_old.length > 0) lines.push(`These get the change once they are upgraded: ${too_old.join(", ")}.`);
  if (lines.length > 0)
    openDialog(
      page,
      "Done, but not everywhere",
      lines.map((line) => h("p", "", line)),
    );
}
