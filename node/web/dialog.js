// Asking the user before something is done.

import { h, update } from "./dom.js";
import { typedInto } from "./fields.js";
import { button, isRepeatedClick, notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./page.js" */

/**
 * What a dialog's main button does with what was typed. If that fails, the dialog stays and says why.
 * @typedef {{label: string, run: (typed: Record<string, string>) => Promise<unknown>}} Action
 */

/**
 * Shows a form over the view, and gives that form.
 * @param {Page} page
 * @param {string} title
 * @param {Child} body
 * @param {Action} [action]
 */
export function openDialog(page, title, body, action) {
  const problem = h("div", { class: "stack", role: "alert" });
  const ignoreRepeatedClick = (/** @type {Event} */ event) =>
    isRepeatedClick(event) && event.preventDefault();
  const confirm = h("button", { class: "button primary" }, action?.label);
  confirm.addEventListener("click", ignoreRepeatedClick);
  const close = button(null, action ? "Go back" : "Close", () => dialog.close());
  const buttons = h("div", "row wrap buttons", close, action && confirm);
  const form = h("form", { class: "stack", autocomplete: "off" }, h("h2", "", title), body, problem, buttons);
  const dialog = h("dialog", { class: "card padded", "aria-label": title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!action) return;
    confirm.disabled = true;
    try {
      await action.run(typedInto(form));
      dialog.close();
    } catch (error) {
      update(problem, error instanceof Error && notice("failed", error.message));
    }
    confirm.disabled = false;
  };
  dialog.onclose = () => dialog.remove();
  page.element.append(dialog);
  dialog.showModal();
  return form;
}
