// The fields of a new job. The node reads them as the command line reads its options.

import { h, update } from "../dom.js";
import { card, choices, prose } from "../widgets.js";
import { FilePicker } from "./file-picker.js";

/** @import { Attributes, Child } from "../dom.js" */
/** @typedef {"none" | "files" | "values" | "range"} Sweep */

/** @type {[Sweep, string][]} */
const SWEEPS = [
  ["none", "Once"],
  ["files", "Per file"],
  ["values", "Per value"],
  ["range", "Per number"],
];
/** Each option's name, label and example. */
const OPTIONS = /** @type {const} */ ([
  ["cpus", "Slots per task", "1"],
  ["memory", "Memory per task", "like 2GiB"],
  ["disk", "Disk per task", "like 10GiB"],
  ["time", "Time limit", "like 15m"],
  ["retries", "Retries", "0"],
  ["priority", "Priority", "0"],
  ["max_running", "Most tasks at once", "no limit"],
  ["halt_after", "Halt after failures", "never"],
]);
/** Each checkbox's name and label. */
const FLAGS = /** @type {const} */ ([
  ["bash", "Run the script with bash -euo pipefail"],
  ["writable_inputs", "Give each task its own copy of its inputs, to change"],
  ["network", "Tasks need the network"],
  ["site_only", "Keep tasks on this site's nodes"],
]);

export class JobForm {
  /** @type {Sweep} */
  #sweep = "none";

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.shared = new FilePicker("shared", onChange);
    this.each = new FilePicker("each", onChange);
    const command = area({ name: "command", rows: 3, required: true, placeholder: "gzip -k {}" });
    const panels = {
      none: prose("The job is one task.", "muted"),
      files: h(
        "div",
        "field",
        this.each.element,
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
    };
    const tabs = h("div");
    const choose = (/** @type {Sweep} */ sweep) => {
      this.#sweep = sweep;
      for (const [name, panel] of Object.entries(panels)) panel.hidden = name !== sweep;
      update(
        tabs,
        choices("How often to run the command", SWEEPS, sweep, (chosen) => (choose(chosen), onChange())),
      );
    };
    choose(this.#sweep);
    const placeholders =
      "`{}` is a task's value, `{.}` that without its extension, and `{#}` the task's number.";
    const outputs = area({ name: "outputs", rows: 2, placeholder: "{}.gz" });
    this.element = h(
      "form",
      { class: "stack", id: "job", autocomplete: "off", oninput: onChange },
      section(
        "Command",
        null,
        field("Script for sh", command, placeholders),
        field("Name", input("name", "optional")),
      ),
      section("Tasks", tabs, Object.values(panels)),
      section(
        "Files",
        null,
        h("div", "field", h("span", "", "Inputs of every task"), this.shared.element),
        field(
          "Outputs to bring back",
          outputs,
          "One file, folder or glob on each line. stdout and stderr always come back.",
        ),
      ),
      h("details", "card", h("summary", "", h("h2", "", "Options")), options()),
    );
  }

  /** The files to send, by their paths. */
  files() {
    return { shared: this.shared.files, each: this.#sweep === "files" ? this.each.files : new Map() };
  }

  /** What the node takes to preview or submit it. */
  read() {
    const { values, range, ...typed } = Object.fromEntries(new FormData(this.element));
    const { shared, each } = this.files();
    const sweep = { none: null, files: { files: [...each.keys()] }, values: { values }, range: { range } }[
      this.#sweep
    ];
    const flags = Object.fromEntries(FLAGS.map(([name]) => [name, name in typed]));
    return { ...typed, ...flags, command: `${typed["command"]}`, sweep, shared: [...shared.keys()] };
  }
}

function options() {
  /** @type {(name: string, label: string) => HTMLElement} */
  const flag = (name, label) => h("label", "row", h("input", { type: "checkbox", name }), label);
  return h(
    "div",
    "padded stack",
    h(
      "div",
      "options",
      OPTIONS.map(([name, label, example]) => field(label, input(name, example))),
    ),
    field("Variables", area({ name: "env", rows: 2, placeholder: "NAME=value" }), "One on each line."),
    FLAGS.map(([name, label]) => flag(name, label)),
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

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
function field(label, control, help) {
  return h("div", "field", h("label", "field", h("span", "", label), control), help && hint(help));
}

/** @param {string} help */
function hint(help) {
  return prose(help, "muted small");
}

/**
 * @param {string} name
 * @param {string} placeholder
 */
function input(name, placeholder) {
  return h("input", { name, placeholder, spellcheck: "false" });
}

/** @param {Attributes} attributes */
function area(attributes) {
  return h("textarea", { class: "mono", spellcheck: "false", autocapitalize: "off", ...attributes });
}
