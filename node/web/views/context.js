// What this node observes of its machine.

import { h } from "../dom.js";
import { capitalized } from "../format.js";
import { card, facts } from "../widgets.js";

/** @import { Observation } from "../types.js" */

/** @param {Observation[]} context */
export function contextCard(context) {
  const rows = context.map((observation) => {
    const label = capitalized(observation.name.replaceAll("_", " "));
    return /** @type {[string, HTMLElement]} */ ([label, reading(observation)]);
  });
  return context.length > 0 && card("Context", h("span", "muted small", "value and quality"), facts(rows));
}

/** @param {Observation} observation */
function reading({ value, quality, problem }) {
  if (value === null) return h("span", { class: "muted", title: problem }, "missing");
  const label = `quality ${Math.round(100 * quality)}%`;
  const dial = h("i", {
    class: "dial",
    role: "img",
    "aria-label": label,
    title: label,
    style: `--full: ${quality}`,
  });
  return h("span", "row", value, dial);
}
