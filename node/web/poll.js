// Asking again and again, at a pace that a busy node can bear.

/** After a slow answer, the pause is this many times as long as it took. */
const REST_FACTOR = 3;
const MAX_PAUSE_MS = 15_000;

/**
 * Does some work now, and then after each pause while the tab can be seen. Two rounds never overlap.
 * @param {AbortSignal} signal Ends it.
 * @param {number} pauseMs
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} report Gets each round's error, or null.
 * @returns {() => void} Starts the next round at once.
 */
export function poll(signal, pauseMs, work, report) {
  let isDue = false;
  let wake = () => {};
  const hurry = () => {
    isDue = true;
    wake();
  };
  document.addEventListener("visibilitychange", () => document.hidden || hurry(), { signal });
  (async () => {
    while (!signal.aborted) {
      const start = performance.now();
      isDue = false;
      const error = await work().then(
        () => null,
        (error) => error,
      );
      if (!signal.aborted) report(error);
      if (isDue) continue;
      const rest = Math.min(MAX_PAUSE_MS, REST_FACTOR * (performance.now() - start));
      await new Promise((resolve) => {
        wake = () => resolve(null);
        setTimeout(() => document.hidden || resolve(null), Math.max(pauseMs, rest));
      });
    }
  })();
  return hurry;
}
