// Leafing through a list that the node gives a page at a time.

import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @import { Page } from "./page.js" */

export class Pager {
  #page;
  #reload;

  /**
   * @param {Page} page Its address has the parameter `after`, which lists what each page up to the current one
   *   comes after.
   * @param {() => void} reload
   */
  constructor(page, reload) {
    this.#page = page;
    this.#reload = reload;
  }

  get #cursors() {
    return this.#page.params.get("after")?.split(".") ?? [];
  }

  /** @param {string[]} cursors */
  #goTo(cursors) {
    this.#page.setParams({ after: cursors.join(".") });
    this.#reload();
  }

  /**
   * The query for the current page, with those of the address's parameters that the node takes too.
   * @param {number} limit
   * @param {string[]} filters
   */
  query(limit, ...filters) {
    const query = new URLSearchParams([...this.#page.params].filter(([name]) => filters.includes(name)));
    const after = this.#cursors.at(-1);
    if (after) query.set("after", after);
    query.set("limit", `${limit}`);
    return `${query}`;
  }

  /**
   * Changes what is listed, and goes to the first page of that.
   * @param {Record<string, string>} filters
   */
  filter(filters) {
    this.#page.setParams(filters);
    this.#goTo([]);
  }

  /**
   * Goes to the first page if the list has shrunk, so that the current page is empty. Says whether it has.
   * @param {unknown[]} rows
   */
  rewindIfPastEnd(rows) {
    const isPastEnd = rows.length === 0 && this.#cursors.length > 0;
    if (isPastEnd) this.#goTo([]);
    return isPastEnd;
  }

  /**
   * The buttons under a page, unless it is the only one.
   * @param {string | number | null | undefined} next What the next page comes after, if there is one.
   */
  buttons(next) {
    const before = this.#cursors;
    /** @type {(way: "previous" | "next", cursors: string[] | false) => HTMLElement} */
    const step = (way, cursors) => {
      const onclick = () => cursors && this.#goTo(cursors);
      const labels = { "aria-label": `${way} page`, "aria-disabled": `${!cursors}` };
      return h("button", { type: "button", class: "button square", onclick, ...labels }, icon(way));
    };
    return (
      (before.length > 0 || next != null) &&
      h(
        "footer",
        "pager",
        h("span", "muted", `Page ${before.length + 1}`),
        step("previous", before.length > 0 && before.slice(0, -1)),
        step("next", next != null && [...before, `${next}`]),
      )
    );
  }
}
