// Leafing through a list that the node gives a page at a time.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export class Pager {
  /** What each page after the first, up to the current one, comes after. @type {(string | number)[]} */
  #cursors = [];

  /** @param {number} rows How many a page has. */
  constructor(rows) {
    this.rows = rows;
  }

  /** It asks for one row more than is shown, which tells whether a page follows. */
  get query() {
    return `limit=${this.rows + 1}${this.#cursors.length ? `&after=${this.#cursors.at(-1)}` : ""}`;
  }

  rewind() {
    this.#cursors = [];
  }

  /**
   * The rows to show of those that `query` got, and the buttons under them.
   * @template Row
   * @param {Row[]} got
   * @param {(row: Row) => string | number} cursor
   * @param {() => void} reload
   */
  page(got, cursor, reload) {
    const [rows, before] = [got.slice(0, this.rows), this.#cursors];
    const last = got.length > this.rows && rows.at(-1);
    /** @type {(way: "previous" | "next", cursors: (string | number)[] | false) => HTMLElement} */
    const step = (way, cursors) => {
      const onclick = () => {
        this.#cursors = cursors || this.#cursors;
        reload();
      };
      const labels = { "aria-label": `${way} page`, "aria-disabled": `${!cursors}` };
      return h("button", { type: "button", class: "button square", onclick, ...labels }, icon(way));
    };
    const buttons = h(
      "footer",
      "pager",
      h("span", "muted", `Page ${before.length + 1}`),
      step("previous", before.length > 0 && before.slice(0, -1)),
      step("next", last ? [...before, cursor(last)] : false),
    );
    return { rows, buttons: (before.length > 0 || Boolean(last)) && buttons };
  }
}
