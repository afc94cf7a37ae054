// Numbers, times and bytes as people read them.

/** @import { Bytes, Content, Outcome } from "./types.js" */

const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) < 100 ? rough : whole).format(Math.abs(value) < 100 ? value : Math.round(value));
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(Math.round(bytes) / 1024 ** power)} ${units[power]}`;
}

/** @param {number} bytesPerSecond */
export function rate(bytesPerSecond) {
  return `${size(bytesPerSecond)}/s`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 9950) return `${Math.round(ms / 100) / 10} s`;
  const seconds = Math.round(ms / 1000);
  /** @type {(large: number, largeUnit: string, small: number, smallUnit: string) => string} */
  const pair = (large, largeUnit, small, smallUnit) =>
    `${number(Math.floor(large))} ${largeUnit}${small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : ""}`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return pair(seconds / 60, "min", seconds % 60, "s");
  if (seconds < 86_400) return pair(seconds / 3600, "h", (seconds % 3600) / 60, "min");
  return pair(seconds / 86_400, "d", (seconds % 86_400) / 3600, "h");
}

/** @param {number} ms How long ago. */
export function ago(ms) {
  return ms < 10_000 ? "just now" : `${duration(ms).split(" ", 2).join(" ")} ago`;
}

/** @param {number} ms Since 1970. */
export function date(ms) {
  return new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** @param {Bytes} bytes */
export function text(bytes) {
  return typeof bytes === "string" ? bytes : new TextDecoder().decode(Uint8Array.from(bytes));
}

/** @param {string} word */
function shellWord(word) {
  return /^[\w./:,+@%=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * A command as one would type it.
 * @param {Bytes[]} words
 */
export function commandLine(words) {
  return words.map(text).map(shellWord).join(" ");
}

/**
 * What a task runs. A script gets its values in the variables `troc_1`, `troc_2` and so on, and here they are put
 * in their places.
 * @param {Bytes[]} command
 */
export function commandWithValues(command) {
  const words = command.map(text);
  const position = words.indexOf("-c") + 1;
  const isScript =
    position > 0 && ["sh", "bash"].includes(words[0] ?? "") && words[position + 1] === words[0];
  const [script = "", , ...values] = words.slice(position);
  const prelude = /^(troc_\d+=\$\{\d+\}; )+set --; /;
  if (!isScript || prelude.test(script) !== values.length > 0) return commandLine(command);
  if (values.length === 0) return script;
  return script
    .replace(prelude, "")
    .replaceAll(/"\$\{troc_(\d+)\}"|\$\{troc_(\d+)\}/g, (_, asWord, inQuotes) =>
      asWord
        ? shellWord(values[asWord - 1] ?? "")
        : (values[inQuotes - 1] ?? "").replaceAll(/[\\"$`]/g, "\\$&"),
    );
}

/**
 * What a terminal would leave of some output: no colour codes, and only the last state of a redrawn line.
 * @param {string} output
 */
export function printed(output) {
  const lines = output.replaceAll(/\p{Cc}\[[\d;?]*[A-Za-z]/gu, (code) => (code[0] === "\x1b" ? "" : code));
  return lines
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
}

/** @param {Outcome} ending */
export function outcome(ending) {
  if ("exited" in ending) return `exit code ${ending.exited}`;
  if ("signaled" in ending) return `killed by signal ${ending.signaled}`;
  return "failed" in ending ? ending.failed : ending.unable;
}

/** @param {Content} content */
export function contentBytes(content) {
  if ("blob" in content) return content.blob.size;
  if ("packed" in content) return content.packed.size;
  return (typeof content.inline === "string" ? new TextEncoder().encode(content.inline) : content.inline)
    .length;
}

/** @param {string} sentence It must not start with a name, whose case matters. */
export function capitalized(sentence) {
  return sentence.replace(/^[a-z]/, (letter) => letter.toUpperCase());
}

/**
 * Leaves out the domain of a name like `lab-07.example.edu`, unless another name would then be the same.
 * @param {string} name
 * @param {string[]} names
 */
export function shortName(name, names) {
  const withoutDomain = (/** @type {string} */ whole) => whole.replace(/(\.[\w-]+)+\.[a-z]+$/i, "");
  const short = withoutDomain(name);
  return names.some((other) => other !== name && withoutDomain(other) === short) ? name : short;
}
