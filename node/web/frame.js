// What surrounds every view: the navigation, the node's state, and the choice of theme.

import { h, update } from "./dom.js";
import { capitalized } from "./format.js";
import { icon } from "./icons.js";
import { watchStatus } from "./status.js";
import { empty, notice, prose } from "./widgets.js";

const SECTIONS = /** @type {const} */ ([
  "grid",
  "tree",
  "jobs",
  "guests",
  "transfers",
  "cache",
  "usage",
  "ledger",
  "pools",
  "admin",
]);
const THEMES = ["auto", "light", "dark"];
const THEME = "troc-theme";

export class Frame {
  #links = h("nav", { "aria-label": "Views" });
  #node = h("div", "own-node");
  #outage = h("div", { class: "outage", role: "alert" });
  #main = h("main", { tabindex: -1 });
  element = h(
    "div",
    "frame",
    h("button", { class: "button skip", onclick: () => this.#main.focus() }, "Skip to the content"),
    h(
      "aside",
      "sidebar",
      brand(),
      h("a", { class: "button primary", href: "#/submit" }, icon("plus"), "New job"),
      this.#links,
      h("footer", "", this.#node, themeButton()),
    ),
    h("div", "content", this.#outage, this.#main),
  );

  /** @param {AbortSignal} signal */
  constructor(signal) {
    watchStatus(signal, ({ name, site, version }) => {
      update(this.#node, h("strong", "cut", name), h("span", "muted small cut", `${site} · troc ${version}`));
    });
  }

  /** @param {HTMLElement} view */
  show(view) {
    const links = SECTIONS.map((name) => {
      const current = location.hash.startsWith(`#/${name}`) && "page";
      return h("a", { href: `#/${name}`, "aria-current": current }, icon(name), capitalized(name));
    });
    update(this.#links, links);
    const isFirst = !this.#main.hasChildNodes();
    this.#main.replaceChildren(view);
    if (!isFirst) this.#main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  /** @param {unknown} error Why the node's status cannot be had, or null. */
  showOutage(error) {
    const cause = error instanceof Error && capitalized(error.message);
    const advice = "What you see may be out of date. If the node has restarted, run `troc dashboard` again.";
    this.element.classList.toggle("offline", Boolean(cause));
    update(this.#outage, cause && notice("canceled", `${cause}. ${advice}`));
  }
}

function brand() {
  return h("div", "brand", h("img", { src: "/icon.svg", alt: "", width: 26, height: 26 }), "troc");
}

function themeButton() {
  const element = h("button", { class: "button quiet square" }, icon("theme"));
  const apply = (theme = "auto") => {
    document.documentElement.dataset["theme"] = theme;
    element.title = element.ariaLabel = `Theme: ${theme}`;
    element.onclick = () => {
      const next = THEMES[THEMES.indexOf(theme) + 1] ?? "auto";
      localStorage.setItem(THEME, next);
      apply(next);
    };
  };
  apply(localStorage.getItem(THEME) ?? undefined);
  return element;
}

/** @param {boolean} hadKey Whether the page was opened by an address from `troc dashboard`. */
export function lockedScreen(hadKey) {
  document.title = "Sign in · troc";
  const why = hadKey ? "An address signs in once, and a session ends when its node stops. " : "";
  const advice = prose(
    `${why}Run \`troc dashboard\` on the node's machine, and open the address that it prints.`,
  );
  return h("main", "locked", brand(), h("div", "card", empty("lock", "Sign in to see this node", advice)));
}
