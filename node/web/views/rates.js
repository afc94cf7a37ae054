// The current rate of each transfer, from what it had received a moment ago.

/** The rate is that of about so long. */
const WINDOW_MS = 3000;
/** A transfer that has received nothing for so long is stalled. */
const STALL_MS = 4000;

/** @typedef {{at: number, received: number}} Sample */
/** @typedef {{bytesPerSecond: number | null, stalledMs: number}} Pace `stalledMs` is 0 unless it is stalled. */

export class Rates {
  /** @type {Map<string, {samples: Sample[], movedAt: number}>} */
  #watched = new Map();

  /** @param {Map<string, number>} transfers The bytes that each transfer has received, by its key. */
  note(transfers) {
    const at = performance.now();
    const noted = [...transfers].map(([key, received]) => {
      const { samples = [], movedAt = at } = this.#watched.get(key) ?? {};
      const last = samples.at(-1);
      const recent = samples.filter((sample) => sample === last || sample.at > at - WINDOW_MS);
      const watched = {
        samples: [...recent, { at, received }],
        movedAt: received === last?.received ? movedAt : at,
      };
      return /** @type {const} */ ([key, watched]);
    });
    this.#watched = new Map(noted);
  }

  /**
   * @param {string} key
   * @returns {Pace}
   */
  of(key) {
    const { samples = [], movedAt = 0 } = this.#watched.get(key) ?? {};
    const [first, last] = [samples[0], samples.at(-1)];
    if (!first || !last || first === last) return { bytesPerSecond: null, stalledMs: 0 };
    const stillMs = last.at - movedAt;
    return {
      bytesPerSecond: (1000 * Math.max(0, last.received - first.received)) / (last.at - first.at),
      stalledMs: stillMs >= STALL_MS ? stillMs : 0,
    };
  }
}
