// What a job was submitted with: its whole command, its software, its files and its limits.

import { h } from "../dom.js";
import { count, number, text } from "../format.js";
import { card, facts } from "../widgets.js";
import { LIMITS, limitsOf, scriptOf } from "./job-spec.js";

/** @import { Batch, Bytes, Job, Spec } from "../types.js" */

const BATCHES_SHOWN = 60;
const WORDS_SHOWN = 20;

/**
 * @param {Job} job
 * @param {Batch[]} batches The job's first batches.
 */
export function descriptionCard(job, batches) {
  const [first] = batches;
  if (!first) return null;
  if (!job.has_batches) return card("Command", null, describe(first.spec));
  const shown = batches.slice(0, BATCHES_SHOWN).map(({ first_task, spec }) => {
    const name = spec.options?.step?.name ?? `From task ${number(first_task)}`;
    return h("details", { "data-key": first_task }, h("summary", "", name), describe(spec));
  });
  const more = batches.length > shown.length && h("span", "muted", `the first ${shown.length}`);
  return card("Commands", more, h("div", "batches", shown));
}

/** @param {Spec} spec */
function describe(spec) {
  const { software, resources = {} } = spec.options ?? {};
  const [firstListed] = spec.tasks;
  const limits = limitsOf(spec);
  /** @type {[label: string, words: Bytes[]][]} */
  const lists = [
    ["Software", software?.bundles.map((name) => text(name).replace(/^--software /, "")) ?? []],
    ["Image", software?.image ? [text(software.image).replace(/^--image /, "")] : []],
    ["Inputs", spec.inputs],
    ["Outputs", spec.outputs],
    ["Resources", Object.entries(resources).map(([name, units]) => `${name}=${units}`)],
    ["Requires", spec.require],
    ["Avoids", spec.avoid],
  ];
  const platform =
    software &&
    [
      software.platform.arch,
      software.platform.glibc &&
        `glibc ${software.platform.glibc.major}.${software.platform.glibc.minor} or later`,
    ]
      .filter(Boolean)
      .join(", ");
  return h(
    "div",
    "padded stack details",
    h("pre", "command", scriptOf(firstListed ?? spec)),
    spec.tasks.length > 1 &&
      h(
        "p",
        "muted",
        `This is the first of ${count(spec.tasks.length, "command")}. Each task shows its own.`,
      ),
    facts([
      ...lists.map(([label, words]) => words.length > 0 && /** @type {const} */ ([label, wordList(words)])),
      !!platform && ["The software needs", platform],
      ...LIMITS.map(([name, label]) => !!limits[name] && /** @type {const} */ ([label, limits[name]])),
      spec.retries > 0 && ["Retries", spec.retries],
    ]),
  );
}

/** @param {Bytes[]} words */
function wordList(words) {
  const more = words.length > WORDS_SHOWN && `and ${number(words.length - WORDS_SHOWN)} more`;
  return h(
    "span",
    "row wrap",
    words.slice(0, WORDS_SHOWN).map((word) => h("code", "", text(word))),
    more,
  );
}
