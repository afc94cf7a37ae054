// The start: signing in, and showing the view that the address names.

import { ApiError, keepNode } from "./api.js";
import { duration } from "./format.js";
import { Frame, lockedScreen } from "./frame.js";
import { Page } from "./page.js";
import { poll } from "./poll.js";
import { signIn } from "./session.js";
import { refreshStatus, silenceMs } from "./status.js";
import { adminView } from "./views/admin.js";
import { cacheView } from "./views/cache.js";
import { gridView } from "./views/grid.js";
import { guestsView } from "./views/guests.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { ledgerView } from "./views/ledger.js";
import { poolsView } from "./views/pools.js";
import { submitView } from "./views/submit.js";
import { taskView } from "./views/task.js";
import { transfersView } from "./views/transfers.js";
import { treeView } from "./views/tree.js";
import { usageView } from "./views/usage.js";

/** @type {[RegExp, (page: Page, ...parts: string[]) => void][]} */
const ROUTES = [
  [/^#\/grid$/, gridView],
  [/^#\/tree$/, treeView],
  [/^#\/jobs$/, jobsView],
  [/^#\/jobs\/(\w+)$/, jobView],
  [/^#\/jobs\/(\w+)\/tasks\/(\d+)$/, taskView],
  [/^#\/submit$/, submitView],
  [/^#\/guests$/, guestsView],
  [/^#\/transfers$/, transfersView],
  [/^#\/cache$/, cacheView],
  [/^#\/usage$/, usageView],
  [/^#\/ledger$/, ledgerView],
  [/^#\/pools$/, poolsView],
  [/^#\/admin$/, adminView],
];
/** The end of an address that `troc dashboard` prints. */
const SIGN_IN = /^#(key|admin)=(\w+)$/;
/** A node that takes longer than this to give its status may have frozen. */
const MAX_SILENCE_MS = 4000;

let session = new AbortController();

async function start() {
  session.abort();
  const { signal } = (session = new AbortController());
  const [, kind, key] = SIGN_IN.exec(location.hash) ?? [];
  if (key) {
    history.replaceState(null, "", kind === "admin" ? "#/admin" : "#/grid");
    // A used key does no harm while an earlier session lasts.
    await signIn(key, kind === "admin").catch(() => {});
  }
  const frame = new Frame(signal);
  const open = () => {
    document.body.replaceChildren(frame.element);
    showViews(frame, signal);
    keepNode(signal);
  };
  /** @param {unknown} error */
  const report = (error) => {
    if (error instanceof ApiError && error.status === 401) {
      session.abort();
      document.body.replaceChildren(lockedScreen(Boolean(key)));
      return;
    }
    if (!frame.element.isConnected) open();
    frame.showOutage(error);
  };
  poll(signal, 1000, refreshStatus, report);
  const reportSilence = () => {
    if (silenceMs() > MAX_SILENCE_MS)
      report(new Error(`the node has not answered for ${duration(silenceMs())}`));
  };
  const timer = setInterval(reportSilence, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/**
 * Shows the view that the address names, now and whenever the address changes.
 * @param {Frame} frame
 * @param {AbortSignal} signal Ends it.
 */
function showViews(frame, signal) {
  let view = new AbortController();
  /** @type {Page | undefined} */
  let page;
  const show = () => {
    view.abort();
    view = new AbortController();
    const [path = ""] = location.hash.split("?", 1);
    const route = ROUTES.find(([pattern]) => pattern.test(path));
    if (!route) return location.replace("#/grid");
    page = new Page(AbortSignal.any([signal, view.signal]));
    route[1](page, ...(route[0].exec(path)?.slice(1) ?? []));
    frame.show(page.element);
  };
  /** @param {HashChangeEvent} event */
  const showUnlessUserStays = ({ oldURL }) => {
    if (page?.leaveWarning && !confirm(page.leaveWarning)) history.pushState(null, "", oldURL);
    else show();
  };
  addEventListener("hashchange", showUnlessUserStays, { signal });
  addEventListener("beforeunload", (event) => page?.leaveWarning && event.preventDefault(), { signal });
  show();
}

addEventListener("hashchange", () => SIGN_IN.test(location.hash) && start());
// Another tab has signed in.
addEventListener("storage", () => session.signal.aborted && start());
start();
