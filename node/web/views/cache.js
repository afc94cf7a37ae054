// The cache, by level.

import { ApiError, get } from "../api.js";
import { h, update } from "../dom.js";
import { capitalized, count, size } from "../format.js";
import { Pager } from "../pager.js";
import { watchStatus } from "../status.js";
import { bar, card, choices, empty, figure, pill, prose, table } from "../widgets.js";

/** @import { Page } from "../page.js" */
/** @import { CachedBlob, Level } from "../types.js" */

const ROWS = 20;
/** @type {[Level, string][]} */
const LEVELS = [
  ["known", "inputs and results that this node owns"],
  ["supplying", "copies that may be evicted"],
  ["working", "pinned for tasks, or pushed"],
];

/** @param {Page} page */
export function cacheView(page) {
  const pager = new Pager(page, () => reload());
  const [usage, list] = [h("div", "stack"), h("div", "stack")];
  page.head("Cache", { note: "Each blob counts at the innermost level that it is in." });
  page.body.append(usage, list);

  watchStatus(page.signal, ({ cache: { levels, copied_bytes, max_bytes, owned_bytes } }) => {
    const figures = LEVELS.map(([name, meaning]) =>
      figure(
        capitalized(name),
        size(levels[name].bytes),
        `${count(levels[name].blobs, "blob")} · ${meaning}`,
      ),
    );
    const copies = `${size(copied_bytes)} of ${size(max_bytes)}`;
    update(
      usage,
      h("div", "figures", figures),
      h(
        "section",
        "card padded stack",
        h("div", "row spread", h("h2", "", "Room for copies"), h("span", "", copies)),
        bar(copies, [["supplying", copied_bytes]], Math.max(max_bytes, copied_bytes)),
        prose(
          `\`cache.max_bytes\` sets it. The ${size(owned_bytes)} that this node owns count against no limit.`,
          "muted small",
        ),
      ),
    );
  });

  const reload = page.poll(2000, async () => {
    /** @type {CachedBlob[] | null} */
    const blobs = await get(`/v1/blobs?${pager.query(ROWS + 1, "level")}`).catch((error) => {
      if (error instanceof ApiError && error.status === 403) return null;
      throw error;
    });
    if (!blobs)
      return update(list, card("Blobs", null, empty("lock", "Only the node's own user may list them")));
    if (pager.rewindIfPastEnd(blobs)) return;
    const [rows, level] = [blobs.slice(0, ROWS), page.params.get("level") ?? ""];
    /** @type {[string, string][]} */
    const options = [
      ["", "All"],
      ...LEVELS.map(([name]) => /** @type {[string, string]} */ ([name, capitalized(name)])),
    ];
    const filter = choices("Level", options, level, (chosen) => pager.filter({ level: chosen }));
    const none = empty("cache", level ? "No blob is at this level" : "The cache is empty");
    const buttons = pager.buttons(blobs.length > ROWS ? rows.at(-1)?.digest : null);
    update(list, card("Blobs", filter, rows.length ? blobTable(rows) : none, buttons));
  });
}

/** @param {CachedBlob[]} blobs */
function blobTable(blobs) {
  return table(blobs, (blob) => blob.digest, [
    ["File", "wide half", fileName],
    ["SHA-256", "wide half", (blob) => h("span", "cut mono muted", blob.digest)],
    ["Level", "", (blob) => pill(blob.level)],
    ["Held as", "", (blob) => (blob.owned ? "owned" : "copy")],
    ["Size", "end", (blob) => size(blob.size)],
  ]);
}

/** @param {CachedBlob} blob */
function fileName({ file, job, job_name }) {
  const link = job && h("a", { class: "cut small", href: `#/jobs/${job}` }, job_name ?? `Job ${job}`);
  return [file && h("span", "cut mono", file), link];
}
