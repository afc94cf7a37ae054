// What this node observes of its machine.

import { h } from "../dom.js";
import { capitalized } from "../format.js";
import { card, facts } from "../widgets.js";

/** @import { Observation } from "../types.js" */

/** @param {Observation[]} context */
export function contextCard(context) {
  const rows = context.map((observation) => {
    const label = capitalized(observation.name.replaceAll("_", " "));
    return /** @type {[string, import("../dom.js").Child]} */ ([label, reading(observation)]);
  });
  return context.length > 0 && card("Context", h("span", "muted small", "what rules can read"), facts(rows));
}

/** @param {Observation} observation */
function reading({ value, quality, problem }) {
  if (value === null) return h("span", "muted", "missing", problem && h("div", "small", problem));
  return [value, quality < 0.995 && h("span", "muted small", ` · quality ${Math.round(100 * quality)}%`)];
}
