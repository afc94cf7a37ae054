// A table of values, from a file or pasted from a spreadsheet. The node reads it as it reads `--table`.

import { h, update } from "../dom.js";
import { area, field } from "../fields.js";
import { size } from "../format.js";
import { button, notice } from "../widgets.js";

/** @import { Bytes } from "../types.js" */

/** A table that is not UTF-8 takes four times its size in the form, which may have 32 MiB. */
const MAX_TABLE_BYTES = 7 << 20;

export class TableField {
  /** @type {Bytes | null} */
  #file = null;
  #pasted = area({ "data-table": "pasted", rows: 5, wrap: "off", placeholder: "sample,dose\na,0.5\nb,2" });
  #state = h("div", "row wrap");

  /** @param {() => void} onChange */
  constructor(onChange) {
    const help =
      "One task for each row under the header. `{sample}` is the task's cell in the column `sample`.";
    const pasting = field("Table", this.#pasted, help);
    const chooser = h("input", { type: "file", hidden: true, "data-picker": "table" });
    /** @param {File} [file] */
    const choose = async (file) => {
      const isTooLarge = file && file.size > MAX_TABLE_BYTES;
      this.#file = file && !isTooLarge ? await bytesOf(file) : null;
      chooser.value = "";
      this.#pasted.hidden = this.#file !== null;
      const tooLarge = `\`${file?.name}\` is over ${size(MAX_TABLE_BYTES)}; submit it with \`troc run --table\``;
      update(
        this.#state,
        file && !isTooLarge
          ? [h("span", "cut mono", file.name), button("close", "Remove the table", () => choose(), "quiet")]
          : [
              button("file", "Choose a CSV or TSV file", () => chooser.click()),
              h("span", "muted", "or paste its cells above"),
            ],
        isTooLarge && notice("failed", tooLarge),
      );
      onChange();
    };
    chooser.onchange = () => choose(chooser.files?.[0]);
    choose();
    this.element = h("div", "field", pasting, chooser, this.#state);
  }

  read() {
    return this.#file ?? this.#pasted.value;
  }
}

/**
 * The file as it was saved, so that the node finds its encoding.
 * @param {File} file
 */
async function bytesOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return [...bytes];
  }
}
