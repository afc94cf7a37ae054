// A task's stdout or stderr, followed while the task runs.

import { download, getBytes } from "../api.js";
import { h, update } from "../dom.js";
import { contentBytes, printed, size } from "../format.js";
import { button, card } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { Attempt, Task } from "../types.js" */

/**
 * The run whose logs are shown. A retry numbers attempts from 1 again, so `earlier` counts the runs before this one.
 * @typedef {{attempt: number, earlier: number, isOver: boolean}} Run
 */

/** How much of a log's end is on screen. */
const TAIL_BYTES = 128 << 10;
/** The most that a running task gives at once. */
const STEP_BYTES = 256 << 10;

/**
 * @param {Task} task
 * @param {Attempt[]} past The task's runs that gave it no result.
 * @returns {Run | null}
 */
export function runWithLogs({ state, result, running }, past) {
  const current = result ?? running;
  if (current) return { attempt: current.attempt, earlier: past.length, isOver: Boolean(result) };
  const last = past.at(-1);
  return state === "canceled" && last?.has_logs
    ? { attempt: last.attempt, earlier: past.length - 1, isOver: true }
    : null;
}

export class Log {
  #tools = h("div", "row wrap");
  #output = h("pre", { class: "log", tabindex: 0 });
  #decoder = new TextDecoder();
  /** @type {Run | null} */
  #run = null;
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
    document.addEventListener("selectionchange", () => this.#drawText(), { signal: page.signal });
  }

  /**
   * Shows what is new.
   * @param {Task} task
   * @param {Run | null} run With null, the lines of the last run stay.
   */
  async read({ task, result }, run) {
    if (run) {
      if (run.attempt !== this.#run?.attempt || run.earlier !== this.#run.earlier) this.#skipTo(0);
      this.#run = run;
      await this.#catchUp(result ? contentBytes(result.report[this.stream]) : null);
    }
    this.#drawText();
    const extent = `${this.#offset > TAIL_BYTES ? "the end of " : ""}${size(this.#offset)}${run?.isOver === false ? " so far" : ""}`;
    const save = () => this.page.act(() => download(this.path, `task-${task}-${this.stream}.txt`));
    update(
      this.#tools,
      this.#run && h("span", "muted", `attempt ${this.#run.attempt}`, this.#offset > 0 && ` · ${extent}`),
      run?.isOver && this.#offset > 0 && button("download", "Download", save, "quiet"),
    );
  }

  /** @param {number} offset */
  #skipTo(offset) {
    this.#offset = offset;
    this.#decoder = new TextDecoder();
    this.#tail = "";
  }

  /**
   * @param {number} offset
   * @param {number} limit
   */
  #fetch(offset, limit) {
    return getBytes(`${this.path}?attempt=${this.#run?.attempt}&offset=${offset}&limit=${limit}`);
  }

  /** @param {number | null} total The log's size, which only a result gives. */
  async #catchUp(total) {
    if (total !== null && total - this.#offset > STEP_BYTES) this.#skipTo(total - TAIL_BYTES);
    let bytes = await this.#fetch(this.#offset, STEP_BYTES);
    if (total === null && bytes.byteLength === STEP_BYTES) {
      this.#skipTo((await this.#findOffsetNearEnd(this.#offset + STEP_BYTES)) - TAIL_BYTES);
      bytes = await this.#fetch(this.#offset, STEP_BYTES);
    }
    this.#offset += bytes.byteLength;
    this.#tail = (this.#tail + this.#decoder.decode(bytes, { stream: !this.#run?.isOver })).slice(
      -TAIL_BYTES,
    );
  }

  /**
   * A supplier does not tell the size of a log, so this asks for single bytes. It gives an offset at most
   * TAIL_BYTES before the end.
   * @param {number} reached A size that the log is known to have.
   */
  async #findOffsetNearEnd(reached) {
    const exists = async (/** @type {number} */ offset) => (await this.#fetch(offset, 1)).byteLength > 0;
    let step = TAIL_BYTES;
    while (await exists(reached + step)) {
      reached += step;
      step *= 2;
    }
    while (step > TAIL_BYTES) {
      step /= 2;
      if (await exists(reached + step)) reached += step;
    }
    return reached;
  }

  /** The text stands still while the user has some of it selected. */
  #drawText() {
    const [output, selection] = [this.#output, getSelection()];
    if (selection && !selection.isCollapsed && selection.containsNode(output, true)) return;
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
    update(
      output,
      printed(this.#tail) || h("span", "muted", this.#run?.isOver ? "Nothing was printed." : "Nothing yet."),
    );
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }
}
