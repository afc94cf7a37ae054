// What this node observes of its machine.

import { h } from "../dom.js";
import { capitalized, duration, number, size } from "../format.js";
import { card, facts } from "../widgets.js";

/** @import { Observation } from "../types.js" */

/** How the built-in observations that are not plain numbers read. @type {Map<string, (value: number) => string>} */
const UNITS = new Map([
  ["free_memory", size],
  ["free_disk", size],
  ["temperature", (degrees) => `${number(degrees)} °C`],
  ["battery", (percent) => `${number(percent)}%`],
  ["user_idle", (seconds) => duration(1000 * seconds)],
  ["time_of_day", (seconds) => new Date(1000 * seconds).toISOString().slice(11, 16)],
]);

/** @param {Observation[]} context */
export function contextCard(context) {
  const rows = context.map((observation) => {
    const label = capitalized(observation.name.replaceAll("_", " "));
    return /** @type {[string, HTMLElement]} */ ([label, reading(observation)]);
  });
  return context.length > 0 && card("Context", h("span", "muted small", "value and quality"), facts(rows));
}

/** @param {Observation} observation */
function reading({ name, value, quality }) {
  if (value === null) return h("span", "muted", "missing");
  const label = `quality ${Math.round(100 * quality)}%`;
  const dial = h("i", {
    class: "dial",
    role: "img",
    "aria-label": label,
    title: label,
    style: `--full: ${quality}`,
  });
  return h("span", "row", typeof value === "number" ? (UNITS.get(name) ?? number)(value) : `${value}`, dial);
}
