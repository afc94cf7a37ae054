// A new job: its form, a preview of its tasks, and sending it with its files.

import { post, remove, upload } from "../api.js";
import { h, update } from "../dom.js";
import { capitalized, count, number, size } from "../format.js";
import { bar, button, card, notice, prose } from "../widgets.js";
import { JobForm } from "./job-form.js";

/** @import { Page } from "../page.js" */
/** @typedef {{tasks: number, first: {task: number, values: string[], outputs: string[]}[]}} Preview */

const TYPING_PAUSE_MS = 250;
/** A browser has six connections to the node, and the page needs some. */
const UPLOADS_AT_ONCE = 3;

/** @param {Page} page */
export function submitView(page) {
  const [preview, state] = [h("div", { class: "stack", "aria-live": "polite" }), h("div", "stack")];
  const submit = h("button", { class: "button primary", form: "job" }, "Submit the job");
  let [timer, edits] = [0, 0];
  const form = new JobForm(() => {
    clearTimeout(timer);
    timer = setTimeout(showPreview, TYPING_PAUSE_MS);
  });

  async function showPreview() {
    const [edit, fields] = [++edits, form.read()];
    const shown = fields.command.trim()
      ? await post("/page/preview", fields).then(describe, (error) =>
          notice("canceled", capitalized(error.message)),
        )
      : prose("Type a command to see the job's tasks.", "muted");
    if (edit === edits) update(preview, shown);
  }

  form.element.onsubmit = async (event) => {
    event.preventDefault();
    const stop = new AbortController();
    const signal = AbortSignal.any([page.signal, stop.signal]);
    submit.disabled = true;
    showPreview();
    try {
      const job = await send(form, signal, (sent, total) => {
        const label = `Sending ${size(sent)} of ${size(total)}`;
        const line = h(
          "div",
          "row spread",
          h("span", "muted", label),
          button(null, "Stop", () => stop.abort(), "quiet"),
        );
        update(state, line, bar(label, [["running", sent]], total));
      });
      if (!page.signal.aborted) location.hash = `#/jobs/${job.id}`;
    } catch (error) {
      // It takes the place of the preview until the next edit.
      clearTimeout(timer);
      edits++;
      if (!signal.aborted && error instanceof Error)
        update(preview, notice("failed", capitalized(error.message)));
    }
    update(state);
    submit.disabled = false;
  };

  page.head("New job", { trail: [["#/jobs", "Jobs"]] });
  const aside = card("Preview", null, h("div", "padded stack", preview, state, submit));
  page.body.append(h("div", "columns", form.element, h("div", "sticky", aside)));
  showPreview();
}

/** @param {Preview} preview */
function describe({ tasks, first }) {
  const rows = first
    .filter(({ values, outputs }) => values.length + outputs.length > 0)
    .map(({ task, values, outputs }) =>
      h(
        "li",
        "",
        h("span", "muted small", `Task ${number(task)}`),
        values.map((value) => h("span", "cut mono", value)),
        outputs.length > 0 && h("span", "cut mono muted", `→ ${outputs.join(", ")}`),
      ),
    );
  return [h("strong", "large", count(tasks, "task")), rows.length > 0 && h("ol", "preview", rows)];
}

/**
 * Uploads the files into a draft, which the node keeps until it becomes a job or is dropped.
 * @param {JobForm} form
 * @param {AbortSignal} signal
 * @param {(sent: number, total: number) => void} onProgress
 * @returns {Promise<import("../types.js").Job>}
 */
async function send(form, signal, onProgress) {
  const [fields, { shared, each }] = [form.read(), form.files()];
  // A mistake shows before any upload.
  await post("/page/preview", fields);
  const files = new Map([...shared, ...each]);
  const total = [...files.values()].reduce((sum, file) => sum + file.size, 0);
  const [draft, failed, queue] = [
    `/page/drafts/${await post("/page/drafts")}`,
    new AbortController(),
    files.entries(),
  ];
  const going = AbortSignal.any([signal, failed.signal]);
  /** @type {Record<string, unknown>[]} */
  const uploads = [];
  let sent = 0;
  const work = async () => {
    for (const [path, file] of queue) {
      let counted = 0;
      const [executable, route] = [await isProgram(path, file), `${draft}/blobs`];
      const blob = await upload(route, file, going, (bytes) => {
        [sent, counted] = [sent + bytes - counted, bytes];
        onProgress(sent, total);
      });
      uploads.push({ path, blob, executable, modified_ms: file.lastModified });
    }
  };
  try {
    await Promise.all(Array.from({ length: UPLOADS_AT_ONCE }, work));
    signal.throwIfAborted();
    return await post(`${draft}/job`, { form: fields, uploads });
  } finally {
    failed.abort();
    // The node drops it by itself after a while.
    remove(draft).catch(() => {});
  }
}

/**
 * A browser does not tell a file's mode, so its first bytes decide whether it may be run.
 * @param {string} path
 * @param {File} file
 */
async function isProgram(path, file) {
  const start = await file
    .slice(0, 4)
    .text()
    .catch(() => {
      throw new Error(`${path} cannot be read, or has changed since it was chosen; add it again`);
    });
  return start.startsWith("#!") || start === "\x7fELF";
}
