// The fields of a new job. The node reads them as the command line reads its options.

import { h, update } from "../dom.js";
import { area, checkbox, field, hint, input, typedInto } from "../fields.js";
import { text } from "../format.js";
import { card, choices, prose } from "../widgets.js";
import { FilePicker } from "./file-picker.js";
import { LIMITS, fieldsOf } from "./job-spec.js";
import { TableField } from "./table-field.js";

/** @import { Child } from "../dom.js" */
/** @import { Spec } from "../types.js" */
/** @typedef {"earlier" | "none" | "files" | "values" | "range" | "table"} Sweep */
/** @typedef {{id: string, spec: Spec}} EarlierJob */

/** @type {[Sweep, string][]} */
const SWEEPS = [
  ["earlier", "As before"],
  ["none", "Once"],
  ["files", "Per file"],
  ["values", "Per value"],
  ["range", "Per number"],
  ["table", "Per row"],
];
/** Each option's name, label and example. */
const OPTIONS = /** @type {const} */ ([
  ...LIMITS,
  ["retries", "Retries", "0"],
  ["priority", "Priority", "0"],
  ["max_running", "Most tasks at once", "no limit"],
  ["halt_after", "Halt after failures", "never"],
]);
/** Each checkbox's name and label. */
const FLAGS = /** @type {const} */ ([
  ["bash", "Run the script with bash -euo pipefail"],
  ["writable_inputs", "Give each task its own copy of its inputs, to change"],
  ["keep_failed", "Bring back what a failed task has left"],
  ["network", "Tasks need the network"],
  ["site_only", "Keep tasks on this site's nodes"],
]);

export class JobForm {
  /** @type {Sweep} */
  #sweep = "none";
  #earlier;
  #shared;
  #each;
  #table;
  /** A checkbox for each input of the earlier job. */
  #keptInputs;

  /**
   * @param {() => void} onChange
   * @param {EarlierJob} [earlier] The job that the form starts from.
   */
  constructor(onChange, earlier) {
    this.#earlier = earlier;
    this.#shared = new FilePicker("shared", onChange);
    this.#each = new FilePicker("each", onChange);
    this.#table = new TableField(onChange);
    this.#keptInputs = (earlier?.spec.inputs ?? []).map((path) => checkbox("", text(path), true));
    const filled = earlier ? fieldsOf(earlier.spec) : {};
    if (earlier?.spec.sweep.length)
      this.#sweep = "values" in filled ? "values" : "range" in filled ? "range" : "earlier";
    this.element = h(
      "form",
      { class: "stack", autocomplete: "off", oninput: onChange, onsubmit: (event) => event.preventDefault() },
      commandSection(),
      this.#tasksSection(onChange),
      this.#filesSection(),
      h("details", "card", h("summary", "", h("h2", "", "Options")), options()),
    );
    for (const [name, value] of Object.entries(filled)) {
      const control = this.element.querySelector(`[name=${name}]`) ?? {};
      Object.assign(control, typeof value === "boolean" ? { checked: value } : { value });
    }
  }

  /** @param {() => void} onChange */
  #tasksSection(onChange) {
    const sheetOptions = h(
      "div",
      "options",
      field("Comment mark", input("comment", "none, or like #")),
      field("Quotes", input("quotes", "csv or line")),
    );
    const panels = {
      earlier: prose("The tasks have the values that they had in the earlier job.", "muted"),
      none: prose("The job is one task.", "muted"),
      files: h(
        "div",
        "field",
        this.#each.element,
        hint("Each task gets one of these files, and `{}` is its path."),
      ),
      values: field(
        "Values",
        area({ name: "values", rows: 5 }),
        "One on each line. `{}` is the value, and stays text whatever it holds.",
      ),
      range: field(
        "Range",
        input("range", "1-1000"),
        "`FIRST-LAST` or `FIRST-LAST:STEP`. `{}` is the number.",
      ),
      table: this.#table.element,
    };
    const sweeps = SWEEPS.filter(([sweep]) => sweep !== "earlier" || this.#sweep === "earlier");
    const tabs = h("div");
    const choose = (/** @type {Sweep} */ sweep) => {
      this.#sweep = sweep;
      for (const [name, panel] of Object.entries(panels)) panel.hidden = name !== sweep;
      sheetOptions.hidden = sweep !== "values" && sweep !== "table";
      update(tabs, choices("How often to run the command", sweeps, sweep, choose));
      onChange();
    };
    choose(this.#sweep);
    return section("Tasks", tabs, Object.values(panels), sheetOptions);
  }

  #filesSection() {
    const outputs = area({ name: "outputs", rows: 2, placeholder: "{}.gz" });
    return section(
      "Files",
      null,
      this.#keptInputs.length > 0 &&
        h(
          "div",
          "field",
          h("span", "", "Inputs of the earlier job"),
          this.#keptInputs,
          hint("They are as they were then. Add a file of the same name to replace one."),
        ),
      h("div", "field", h("span", "", "Inputs of every task"), this.#shared.element),
      field(
        "Outputs to bring back",
        outputs,
        "One file, folder or glob on each line. stdout and stderr always come back.",
      ),
    );
  }

  /** The files to send, by their paths. */
  files() {
    /** @type {Map<string, File>} */
    const each = this.#sweep === "files" ? this.#each.files : new Map();
    return { shared: this.#shared.files, each };
  }

  /** What the node takes to preview or submit the job. */
  read() {
    const { values, range, command = "", ...typed } = typedInto(this.element);
    const { shared, each } = this.files();
    const sweeps = {
      earlier: null,
      none: null,
      files: { files: [...each.keys()] },
      values: { values },
      range: { range },
      table: { table: this.#table.read() },
    };
    const flags = Object.fromEntries(FLAGS.map(([name]) => [name, name in typed]));
    const earlier = this.#earlier && {
      id: this.#earlier.id,
      inputs: this.#earlier.spec.inputs.filter((_, index) =>
        this.#keptInputs[index]?.querySelector(":checked"),
      ),
      keeps_sweep: this.#sweep === "earlier",
    };
    return { ...typed, ...flags, command, earlier, sweep: sweeps[this.#sweep], shared: [...shared.keys()] };
  }
}

function commandSection() {
  const placeholders =
    "`{}` is a task's value, `{.}` that without its extension, and `{#}` the task's number.";
  return section(
    "Command",
    null,
    field(
      "Script",
      area({ name: "command", rows: 3, placeholder: "gzip -k {}" }),
      `It runs with \`sh\`. ${placeholders}`,
    ),
    field("Name", input("name", "optional")),
  );
}

function options() {
  return h(
    "div",
    "padded stack",
    h(
      "div",
      "options",
      OPTIONS.map(([name, label, example]) => field(label, input(name, example))),
    ),
    hint("A limit like `1GiB..8GiB` doubles for a task that runs out."),
    field("Variables", area({ name: "env", rows: 2, placeholder: "NAME=value" }), "One on each line."),
    FLAGS.map(([name, label]) => checkbox(name, label)),
  );
}

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} fields
 */
function section(title, tools, ...fields) {
  return card(title, tools, h("div", "padded stack", ...fields));
}
