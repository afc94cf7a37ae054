// The start: signing in, and showing the view that the address names.

import { ApiError, keepNode, signIn } from "./api.js";
import { Frame, lockedScreen } from "./frame.js";
import { Page } from "./page.js";
import { poll } from "./poll.js";
import { refreshStatus } from "./status.js";
import { cacheView } from "./views/cache.js";
import { gridView } from "./views/grid.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { ledgerView } from "./views/ledger.js";
import { poolsView } from "./views/pools.js";
import { submitView } from "./views/submit.js";
import { taskView } from "./views/task.js";
import { transfersView } from "./views/transfers.js";
import { treeView } from "./views/tree.js";

/** @type {[RegExp, (page: Page, ...parts: string[]) => void][]} */
const ROUTES = [
  [/^#\/grid$/, gridView],
  [/^#\/tree$/, treeView],
  [/^#\/jobs$/, jobsView],
  [/^#\/jobs\/(\w+)$/, jobView],
  [/^#\/jobs\/(\w+)\/tasks\/(\d+)$/, taskView],
  [/^#\/submit$/, submitView],
  [/^#\/transfers$/, transfersView],
  [/^#\/cache$/, cacheView],
  [/^#\/ledger$/, ledgerView],
  [/^#\/pools$/, poolsView],
];

let session = new AbortController();

async function start() {
  session.abort();
  const { signal } = (session = new AbortController());
  const key = /^#key=(\w+)$/.exec(location.hash)?.[1];
  if (key) {
    history.replaceState(null, "", "#/grid");
    // A used key does no harm while an earlier session lasts.
    await signIn(key).catch(() => {});
  }
  const frame = new Frame(signal);
  let view = new AbortController();
  const show = () => {
    view.abort();
    view = new AbortController();
    const route = ROUTES.find(([pattern]) => pattern.test(location.hash));
    if (!route) return location.replace("#/grid");
    const page = new Page(AbortSignal.any([signal, view.signal]));
    route[1](page, ...(route[0].exec(location.hash)?.slice(1) ?? []));
    frame.show(page.element);
  };
  poll(signal, 1000, refreshStatus, (error) => {
    if (error instanceof ApiError && error.status === 401) {
      session.abort();
      document.body.replaceChildren(lockedScreen(Boolean(key)));
    } else if (frame.element.isConnected) {
      frame.showOutage(error);
    } else {
      document.body.replaceChildren(frame.element);
      frame.showOutage(error);
      addEventListener("hashchange", show, { signal });
      show();
      keepNode(signal);
    }
  });
}

addEventListener("hashchange", () => location.hash.startsWith("#key=") && start());
// Another tab has signed in.
addEventListener("storage", () => session.signal.aborted && start());
start();
