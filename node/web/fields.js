// The parts that forms are built of.

import { h } from "./dom.js";
import { prose } from "./widgets.js";

/** @import { Attributes } from "./dom.js" */

const TYPING_PAUSE_MS = 250;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export function field(label, control, help) {
  return h("div", "field", h("label", "field", h("span", "", label), control), help && hint(help));
}

/** @param {string} help */
export function hint(help) {
  return prose(help, "muted small");
}

/**
 * @param {string} name
 * @param {string} placeholder
 */
export function input(name, placeholder, value = "") {
  return h("input", { name, placeholder, value, spellcheck: "false", autocapitalize: "off" });
}

/** @param {Attributes} attributes */
export function area(attributes) {
  return h("textarea", { class: "mono", spellcheck: "false", autocapitalize: "off", ...attributes });
}

/**
 * @param {string} name
 * @param {string} label
 */
export function checkbox(name, label, checked = false) {
  return h("label", "row", h("input", { type: "checkbox", name, checked }), label);
}

/**
 * @param {string} name
 * @param {string[]} values
 * @param {string} [chosen]
 */
export function select(name, values, chosen) {
  return h(
    "select",
    { name },
    values.map((value) => h("option", { selected: value === chosen }, value)),
  );
}

/**
 * What is typed into a form, by the fields' names. A checkbox is there only if it is checked.
 * @param {HTMLFormElement} form
 */
export function typedInto(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`]));
}

/**
 * Gives a function that does the work once it has not been called for a moment.
 * @param {() => void} work
 */
export function afterTyping(work) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, TYPING_PAUSE_MS);
  };
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => void} search
 */
export function searchBox(label, value, search) {
  const box = h("input", { type: "search", class: "search", placeholder: label, "aria-label": label, value });
  box.oninput = afterTyping(() => search(box.value.trim()));
  return box;
}
