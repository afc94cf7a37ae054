// The node's clock. The browser's may be wrong, and every time that the page shows is the node's.

/** An answer's `Date` header has whole seconds, and the answer takes a while to arrive. */
const MAX_LAG_MS = 5000;

/** What the node's clock showed when the page was loaded. */
let originMs = performance.timeOrigin;
let isKnown = false;

/** @param {string | null} date The `Date` header of an answer that has just arrived. */
export function noteNodeTime(date) {
  const atLeastMs = Date.parse(date ?? "") - performance.now();
  if (Number.isNaN(atLeastMs)) return;
  if (!isKnown || atLeastMs > originMs || atLeastMs < originMs - MAX_LAG_MS) originMs = atLeastMs;
  isKnown = true;
}

/** In milliseconds since 1970. */
export function nodeNow() {
  return originMs + performance.now();
}
