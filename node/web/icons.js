// Line drawings on a square of 20.

import { svg } from "./dom.js";

const PATHS = {
  grid: "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z",
  tree: "M7.5 2.5h5v4h-5zM2.5 13.5h5v4h-5zM12.5 13.5h5v4h-5zM10 6.5V10M5 13.5V10h10v3.5",
  jobs: "M3 5h9M6 10h11M4.5 15H13",
  guests: "M10 3a3 3 0 1 0 0 6 3 3 0 0 0 0-6M4 17v-1a4 4 0 0 1 4-4h4a4 4 0 0 1 4 4v1",
  transfers: "M6.5 16V4M3 7.5 6.5 4 10 7.5M13.5 4v12M10 12.5l3.5 3.5 3.5-3.5",
  cache: "m10 2.5 7.5 4-7.5 4-7.5-4zM2.5 10l7.5 4 7.5-4M2.5 13.5l7.5 4 7.5-4",
  ledger:
    "M10 3v14M6.5 17h7M4.5 5.5h11M2 11.5l2.5-6 2.5 6a2.6 2.6 0 0 1-5 0M13 11.5l2.5-6 2.5 6a2.6 2.6 0 0 1-5 0",
  pools: "M6 15.5a3.5 3.5 0 0 1-.4-7 4.6 4.6 0 0 1 8.9 1 3 3 0 0 1 0 6z",
  usage: "M4 17V10M10 17V3M16 17V7",
  admin: "M3 6h8M15 6h2M3 14h2M9 14h8M13 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4M7 12a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  edit: "m3.5 16.5 1-4 9-9 3 3-9 9zM11.5 5.5l3 3",
  copy: "M7 7h9.5v9.5H7zM13 7V3.5H3.5V13H7",
  plus: "M10 4v12M4 10h12",
  close: "m5 5 10 10M15 5 5 15",
  download: "M10 3v10M6 9l4 4 4-4M4 16.5h12",
  retry: "M16 10a6 6 0 1 1-2-4.5L16 7.5M16 3.5v4h-4",
  stop: "M5 5h10v10H5z",
  forget: "M4 6h12M8 6V3.5h4V6M5.5 6l.7 10.5h7.6L14.5 6",
  previous: "m12 5-5 5 5 5",
  next: "m8 5 5 5-5 5",
  file: "M5 2.5h6l4 4v11H5zM11 2.5v4h4",
  folder: "M2.5 4.5h5l2 2h8v9.5h-15z",
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
  warning: "M10 3 2 17h16zM10 8.5v3.5M10 14.5v.1",
  theme: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14v14M10 7h6.2M10 10h7M10 13h6.2",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
