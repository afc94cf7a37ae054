// A task's stdout or stderr, followed while the task runs.

import { download, getBytes } from "../api.js";
import { h, update } from "../dom.js";
import { contentBytes, printed, size } from "../format.js";
import { button, card } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Task } from "../types.js" */

/** How much of a log's end is on screen. */
const TAIL_BYTES = 128 << 10;
/** The most that a running task gives at once. */
const STEP_BYTES = 256 << 10;
/** How many such steps one round takes to catch up with it. */
const STEPS = 16;

export class Log {
  #tools = h("div", "row");
  #output = h("pre", { class: "log", tabindex: 0 });
  #decoder = new TextDecoder();
  #offset = 0;
  #tail = "";

  /**
   * @param {Page} page
   * @param {string} taskPath
   * @param {"stdout" | "stderr"} stream
   */
  constructor(page, taskPath, stream) {
    this.page = page;
    this.stream = stream;
    this.path = `${taskPath}/${stream}`;
    this.element = card(stream, this.#tools, this.#output);
  }

  /**
   * Shows what is new.
   * @param {Task} task
   * @param {boolean} afresh Whether what was read before may be of another run.
   */
  async read({ task, state, result }, afresh) {
    const total = result ? contentBytes(result.report[this.stream]) : null;
    if (afresh) {
      this.#offset = Math.max(0, (total ?? 0) - TAIL_BYTES);
      [this.#decoder, this.#tail] = [new TextDecoder(), ""];
    }
    for (let step = 0; step < STEPS && (total || state === "running"); step++) {
      const bytes = await getBytes(`${this.path}?offset=${this.#offset}&limit=${STEP_BYTES}`);
      this.#offset += bytes.byteLength;
      this.#tail = (this.#tail + this.#decoder.decode(bytes, { stream: !result })).slice(-TAIL_BYTES);
      if (bytes.byteLength < STEP_BYTES) break;
    }
    const output = this.#output;
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
    update(
      output,
      printed(this.#tail) || h("span", "muted", result ? "Nothing was printed." : "Nothing yet."),
    );
    if (isAtEnd) output.scrollTop = output.scrollHeight;
    const extent = `${this.#offset > TAIL_BYTES ? "the end of " : ""}${size(this.#offset)}${result ? "" : " so far"}`;
    const save = () => this.page.act(() => download(this.path, `task-${task}-${this.stream}.txt`));
    update(
      this.#tools,
      this.#offset > 0 && h("span", "muted", extent),
      Boolean(total) && button("download", "Download", save, "quiet"),
    );
  }
}
