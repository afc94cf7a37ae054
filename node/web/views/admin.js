// Administering the site: invitations, its nodes, and the transfer policy.

import { duration } from "../format.js";
import { adminTimeLeftMs, endAdminSession } from "../session.js";
import { watchStatus } from "../status.js";
import { button, inlineCode, pill } from "../widgets.js";
import { invitationsCard } from "./invitations.js";
import { policyCard } from "./policy.js";
import { siteNodesCard } from "./site-nodes.js";

/** @import { Page } from "../page.js" */

const WITHOUT_SESSION =
  "Each button shows the command for its action. To act from this page, open the address that `troc dashboard --admin` prints.";

/** @param {Page} page */
export function adminView(page) {
  const redraw = watchStatus(page.signal, () => {
    const leftMs = adminTimeLeftMs();
    if (leftMs === 0) return page.head("Admin", { note: inlineCode(WITHOUT_SESSION) });
    page.head("Admin", {
      badge: pill("running", "admin session"),
      note: `This tab can change the grid for another ${duration(leftMs)}.`,
      actions: button("lock", "End the session", () => page.act(() => endAdminSession().then(redraw))),
    });
  });
  page.body.append(invitationsCard(page), siteNodesCard(page), policyCard(page));
}
