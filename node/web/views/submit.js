// A new job: its form, its preview, and sending it.

import { ApiError, get, post, remove } from "../api.js";
import { h, update } from "../dom.js";
import { afterTyping } from "../fields.js";
import { size } from "../format.js";
import { bar, button, card, notice } from "../widgets.js";
import { JobForm } from "./job-form.js";
import { previewOf } from "./preview.js";
import { uploadAll } from "./uploads.js";

/** @import { Page } from "../page.js" */
/** @import { EarlierJob } from "./job-form.js" */

const LEAVE_WARNING = "The job's files are still being sent. Leave, and lose the job?";
const LOST_ANSWER =
  "The node did not answer, so the job may or may not exist. Submit it again: unless you edit it, that makes no second job.";

/** @param {Page} page */
export function submitView(page) {
  const id = page.params.get("from");
  const kept = "It also has the earlier job's software, rules and other options that the form does not show.";
  page.head("New job", { trail: [["#/jobs", "Jobs"]], note: id && kept });
  if (!id) return showForm(page);
  page.act(async () => {
    const [{ spec }] = await get(`/v1/jobs/${encodeURIComponent(id)}/batches`);
    showForm(page, { id, spec });
  });
}

/**
 * @param {Page} page
 * @param {EarlierJob} [earlier]
 */
function showForm(page, earlier) {
  const preview = h("div", { class: "stack", "aria-live": "polite" });
  const state = h("div", { class: "stack", role: "status" });
  /** Names the form as it is now. The node makes one job for a key, however often it is sent. */
  let key = "";
  const refreshPreview = afterTyping(async () => {
    const [previewedKey, shown] = [key, await previewOf(form)];
    if (previewedKey === key) update(preview, shown);
  });
  const form = new JobForm(() => {
    key = `dashboard-${crypto.randomUUID()}`;
    if (!page.leaveWarning) update(state);
    refreshPreview();
  }, earlier);

  const submit = button(null, "Submit the job", submitForm, "primary");
  async function submitForm() {
    const stop = new AbortController();
    const signal = AbortSignal.any([page.signal, stop.signal]);
    submit.disabled = true;
    page.leaveWarning = LEAVE_WARNING;
    update(state);
    try {
      const job = await send(form, key, signal, (sent, total) => update(state, progress(sent, total, stop)));
      if (!page.signal.aborted) location.hash = `#/jobs/${job.id}`;
    } catch (error) {
      const isLost = error instanceof ApiError && error.status === 0;
      update(
        state,
        !signal.aborted && error instanceof Error && notice("failed", isLost ? LOST_ANSWER : error.message),
      );
    }
    page.leaveWarning = "";
    submit.disabled = false;
  }

  const aside = card("Preview", null, h("div", "padded stack", preview, state, submit));
  page.body.append(h("div", "columns", form.element, h("div", "sticky", aside)));
}

/**
 * @param {number} sent
 * @param {number} total
 * @param {AbortController} stop
 */
function progress(sent, total, stop) {
  const label = `Sending ${size(sent)} of ${size(total)}`;
  return [
    h(
      "div",
      "row spread",
      h("span", "muted", label),
      button(null, "Stop", () => stop.abort(), "quiet"),
    ),
    bar(label, [["running", sent]], total),
  ];
}

/**
 * Uploads the files into a draft, which the node keeps until it becomes a job or is dropped.
 * @param {JobForm} form
 * @param {string} key
 * @param {AbortSignal} signal
 * @param {(sent: number, total: number) => void} onProgress
 * @returns {Promise<import("../types.js").Job>}
 */
async function send(form, key, signal, onProgress) {
  const [fields, files] = [form.read(), form.files()];
  // A mistake shows before any upload.
  await post("/page/preview", fields);
  const draft = `/page/drafts/${await post("/page/drafts")}`;
  const ended = new AbortController();
  try {
    const uploads = await uploadAll(draft, files, AbortSignal.any([signal, ended.signal]), onProgress);
    signal.throwIfAborted();
    return await post(`${draft}/job`, { form: fields, uploads, key });
  } finally {
    ended.abort();
    // The node drops it by itself after a while.
    remove(draft).catch(() => {});
  }
}
