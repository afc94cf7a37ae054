// Choosing or dropping files and folders. Nothing is read or sent until the job is submitted.

import { h, update } from "../dom.js";
import { count, number, size } from "../format.js";
import { icon } from "../icons.js";
import { button, notice } from "../widgets.js";

const ITEMS_SHOWN = 8;
const byName = new Intl.Collator("en", { numeric: true }).compare;

export class FilePicker {
  /** By the path at which tasks find each. @type {Map<string, File>} */
  files = new Map();
  #list = h("ul", "files");
  #warning = h("div", { class: "stack", role: "alert" });
  #onChange;

  /**
   * @param {string} name
   * @param {() => void} onChange
   */
  constructor(name, onChange) {
    this.#onChange = onChange;
    const chooser = (/** @type {boolean} */ webkitdirectory) => {
      const input = h("input", {
        type: "file",
        multiple: true,
        hidden: true,
        webkitdirectory,
        "data-picker": name,
      });
      input.onchange = () => {
        this.#add([...(input.files ?? [])].map((file) => [file.webkitRelativePath || file.name, file]));
        input.value = "";
      };
      return input;
    };
    const [files, folder] = [chooser(false), chooser(true)];
    const zone = h(
      "div",
      "dropzone row wrap",
      button("file", "Add files", () => files.click()),
      button("folder", "Add a folder", () => folder.click()),
      h("span", "muted", "or drop them here"),
    );
    zone.ondragover = (event) => {
      event.preventDefault();
      zone.classList.add("over");
    };
    zone.ondragleave = () => zone.classList.remove("over");
    zone.ondrop = async (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      const entries = [...(event.dataTransfer?.items ?? [])].map((item) => item.webkitGetAsEntry());
      this.#add((await Promise.all(entries.map(filesUnder))).flat());
    };
    this.element = h("div", "picker", files, folder, zone, this.#list, this.#warning);
  }

  /** @param {[string, File][]} files */
  #add(files) {
    const all = [...this.files, ...files].sort(([a], [b]) => byName(a, b));
    this.#set(all);
    const repeated = all.filter(([path], index) => path === all[index + 1]?.[0]).map(([path]) => path);
    if (repeated.length === 0) return;
    const others = repeated.length > 1 ? `, like ${count(repeated.length - 1, "other name")}` : "";
    const remedy = "To keep both, add the folders that they are in.";
    update(
      this.#warning,
      notice(
        "canceled",
        `\`${repeated[0]}\` was added twice${others}. The later file has replaced the earlier. ${remedy}`,
      ),
    );
  }

  /** @param {[string, File][]} files */
  #set(files) {
    this.files = new Map(files);
    update(this.#warning);
    const top = (/** @type {[string, File]} */ [path]) => path.split("/", 1)[0] ?? "";
    const items = [...Map.groupBy(this.files, top)];
    const rows = items.slice(0, ITEMS_SHOWN).map(([name, inside]) => {
      const [isFolder, bytes] = [!this.files.has(name), inside.reduce((sum, [, file]) => sum + file.size, 0)];
      const onclick = () => this.#set([...this.files].filter((file) => top(file) !== name));
      return h(
        "li",
        { class: "row", "data-key": name },
        icon(isFolder ? "folder" : "file"),
        h("span", "cut mono", name),
        h("span", "muted small", isFolder && `${count(inside.length, "file")}, `, size(bytes)),
        h(
          "button",
          { type: "button", class: "button quiet square", "aria-label": `Remove ${name}`, onclick },
          icon("close"),
        ),
      );
    });
    const rest = h("span", "cut muted", `and ${number(items.length - ITEMS_SHOWN)} more`);
    update(
      this.#list,
      rows,
      items.length > ITEMS_SHOWN &&
        h(
          "li",
          "row",
          rest,
          button(null, "Remove all", () => this.#set([]), "quiet"),
        ),
    );
    this.#onChange();
  }
}

/**
 * @param {FileSystemEntry | null} entry
 * @returns {Promise<[string, File][]>}
 */
async function filesUnder(entry) {
  if (!entry) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  for (;;) {
    /** A reader gives a batch at a time. @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return found.flat(2);
    found.push(await Promise.all(batch.map(filesUnder)));
  }
}
