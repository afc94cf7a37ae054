// Reading a job's description as the fields of the form for a new job.

import { commandLine, text } from "../format.js";

/** @import { Range, Spec } from "../types.js" */

/** The name and label of each limit on a task, with an example. */
export const LIMITS = /** @type {const} */ ([
  ["cpus", "Slots per task", "1"],
  ["memory", "Memory per task", "like 2GiB"],
  ["disk", "Disk per task", "like 10GiB"],
  ["time", "Time limit", "like 15m"],
]);

/** @param {Pick<Spec, "command" | "shell" | "options">} spec A job's description, or one of its listed tasks. */
export function scriptOf({ command, shell, options }) {
  return shell || options?.bash ? command.map(text).join(" ") : commandLine(command);
}

/**
 * Whether the job is one command with one sweep, as a job from the form is.
 * @param {Spec} spec
 */
export function fitsForm({ tasks, options }) {
  return tasks.length === 0 && !options?.step && !options?.open;
}

/**
 * The limits as one would type them. A limit that is not set is empty.
 * @param {Spec} spec
 */
export function limitsOf({ cpus, memory, disk, time, options }) {
  /** @type {(first: string | null, most?: string) => string} */
  const growing = (first, most) => (most ? `${first}..${most}` : (first ?? ""));
  return {
    cpus: `${cpus ?? ""}`,
    memory: growing(memory, options?.most_memory),
    disk: growing(disk, options?.most_disk),
    time: growing(time, options?.most_time),
  };
}

/**
 * What the form's text fields and checkboxes hold for this job, by their names.
 * @param {Spec} spec
 * @returns {Record<string, string | boolean>}
 */
export function fieldsOf(spec) {
  return {
    ...limitsOf(spec),
    ...sweepFieldOf(spec),
    name: spec.name ?? "",
    command: scriptOf(spec),
    outputs: spec.outputs.map(text).join("\n"),
    env: spec.env.map(([name, value]) => `${text(name)}=${text(value)}`).join("\n"),
    retries: `${spec.retries || ""}`,
    priority: `${spec.priority || ""}`,
    max_running: `${spec.max_running ?? ""}`,
    halt_after: `${spec.halt_after ?? ""}`,
    bash: Boolean(spec.options?.bash),
    writable_inputs: Boolean(spec.options?.writable_inputs),
    keep_failed: Boolean(spec.options?.keep_failed),
    network: spec.network,
    site_only: spec.site_only,
  };
}

/**
 * The field `values` or `range`, if one of them can hold the whole sweep.
 * @param {Spec} spec
 * @returns {{values?: string, range?: string}}
 */
function sweepFieldOf({ sweep: [group, ...others] }) {
  if (!group || others.length > 0) return {};
  if (group.range) return { range: rangeText(group.range) };
  const isOneLine = (/** @type {unknown} */ value) => typeof value === "string" && /^.*\S.*$/.test(value);
  return group.values?.length && group.values.every(isOneLine) ? { values: group.values.join("\n") } : {};
}

/** @param {Range} range */
function rangeText({ first, last, step, width }) {
  const padded = (/** @type {number} */ end) =>
    end < 0 ? `-${`${-end}`.padStart(width - 1, "0")}` : `${end}`.padStart(width, "0");
  return `${padded(first)}-${padded(last)}${step > 1 ? `:${step}` : ""}`;
}
