// What the form for a new job would run, and what was probably meant otherwise.

import { post } from "../api.js";
import { h } from "../dom.js";
import { commandWithValues, count, number, text } from "../format.js";
import { notice, prose } from "../widgets.js";

/** @import { Bytes } from "../types.js" */
/** @import { JobForm } from "./job-form.js" */
/** @typedef {{task: number, command: Bytes[], outputs: string[]}} PreviewedTask */
/** @typedef {{tasks: number, columns: Bytes[], first: PreviewedTask[], warnings: string[]}} Preview */

/** How many files are opened to see whether they are scripts with Windows' line ends. */
const SCRIPTS_CHECKED = 20;
const SCRIPT_BYTES_CHECKED = 4096;

/** @param {JobForm} form */
export async function previewOf(form) {
  const [fields, { shared, each }] = [form.read(), form.files()];
  if (!fields.command.trim()) return prose("Type a command to see the job's tasks.", "muted");
  try {
    /** @type {Preview} */
    const preview = await post("/page/preview", fields);
    const warnings = [...preview.warnings, ...(await lineEndWarnings(fields.command, [...shared, ...each]))];
    return [...warnings.map((warning) => notice("canceled", warning)), ...describe(preview)];
  } catch (error) {
    return error instanceof Error && notice("failed", error.message);
  }
}

/** @param {Preview} preview */
function describe({ tasks, columns, first }) {
  const rows = first.map(({ task, command, outputs }) =>
    h(
      "li",
      "",
      h("span", "muted small", `Task ${number(task)} runs`),
      h("pre", "", commandWithValues(command)),
      outputs.length > 0 && h("p", "mono muted", `→ ${outputs.join(", ")}`),
    ),
  );
  const names = columns.map((name) => h("code", "", `{${text(name)}}`));
  return [
    h("strong", "large", count(tasks, "task")),
    names.length > 0 && h("div", "row wrap", h("span", "muted", "Columns"), names),
    h("ol", "preview", rows),
  ];
}

/**
 * A shell takes the carriage return of such a line end for a part of the line's last word.
 * @param {string} command
 * @param {[string, File][]} files
 */
async function lineEndWarnings(command, files) {
  const isForShell = (/** @type {string} */ path) => /\.(ba)?sh$/.test(path);
  const candidates = files.filter(([path]) => isForShell(path) || command.includes(path));
  const warnings = [];
  for (const [path, file] of candidates.slice(0, SCRIPTS_CHECKED)) {
    // A file that cannot be read is reported when it is sent.
    const start = await file
      .slice(0, SCRIPT_BYTES_CHECKED)
      .text()
      .catch(() => "");
    if ((isForShell(path) || start.startsWith("#!")) && start.includes("\r\n")) {
      warnings.push(
        `\`${path}\` has Windows' line ends (CRLF), so it will probably fail with "not found"; save it with LF`,
      );
    }
  }
  return warnings;
}
