// What a view is given: a place to draw, polling that ends with it, its part of the address, and a way to
// show errors.

import { ApiError } from "./api.js";
import { h, update } from "./dom.js";
import { poll } from "./poll.js";
import { notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */

export class Page {
  #header = h("header", "page-header");
  #notices = h("div", { class: "stack", role: "alert" });
  /** The last error of each thing that the view does. @type {Map<unknown, string>} */
  #errors = new Map();
  body = h("div", "stack");
  element = h("div", "stack page", this.#header, this.#notices, this.body);
  /** While this is set, the user is asked it before leaving the view. */
  leaveWarning = "";
  /** What follows the `?` in the view's address. */
  params = new URLSearchParams(location.hash.split("?").slice(1).join("?"));

  /** @param {AbortSignal} signal Tells that the user has gone to another view. */
  constructor(signal) {
    this.signal = signal;
  }

  /**
   * @param {string} title
   * @param {{trail?: [href: string, label: string][], badge?: Child, note?: Child, actions?: Child}} [parts]
   */
  head(title, { trail, badge, note, actions } = {}) {
    if (!this.signal.aborted) document.title = `${title} · troc`;
    const links = trail?.map(([href, label]) => h("a", { href }, label));
    update(
      this.#header,
      links && h("nav", { class: "trail", "aria-label": "Breadcrumb" }, links),
      h("div", "title", h("div", "row", h("h1", "", title), badge), note && h("p", "muted", note)),
      h("div", "row actions", actions),
    );
  }

  /**
   * Keeps the view's filters and page in its address, so that Back and a reload return to them.
   * @param {Record<string, string>} changes An empty value removes its parameter.
   */
  setParams(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value) this.params.set(name, value);
      else this.params.delete(name);
    }
    const [path] = location.hash.split("?", 1);
    if (!this.signal.aborted)
      history.replaceState(null, "", this.params.size ? `${path}?${this.params}` : path);
  }

  /**
   * @param {number} pauseMs
   * @param {() => Promise<void>} work
   */
  poll(pauseMs, work) {
    // The frame tells of a node that is gone, and of a session that is over.
    const isForFrame = (/** @type {unknown} */ error) =>
      error instanceof ApiError && [0, 401].includes(error.status);
    return poll(this.signal, pauseMs, work, (error) => this.#report(work, isForFrame(error) ? null : error));
  }

  /**
   * Does what the user asked for, one thing at a time, and shows why if it fails.
   * @param {() => Promise<unknown>} action
   */
  async act(action) {
    if (this.element.ariaBusy) return;
    this.element.ariaBusy = "true";
    this.#report("action", null);
    await action().catch((error) => this.#report("action", error));
    this.element.ariaBusy = null;
  }

  /**
   * @param {unknown} source
   * @param {unknown} error
   */
  #report(source, error) {
    if (error instanceof Error) this.#errors.set(source, error.message);
    else this.#errors.delete(source);
    update(
      this.#notices,
      [...new Set(this.#errors.values())].map((message) => notice("failed", message)),
    );
  }
}
