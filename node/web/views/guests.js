// What other sites run on this node, and have run lately.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { duration, number, size } from "../format.js";
import { callAsAdmin } from "../session.js";
import { button, card, empty, pill, prose, shortId, table, timeAgo } from "../widgets.js";
import { commandsFooter, offerAction } from "./admin-action.js";

/** @import { Page } from "../page.js" */
/** @import { Guest } from "../types.js" */
/** @import { Column } from "../widgets.js" */

const ENDED_SHOWN = 50;
const TONES = { running: "running", paused: "queued", leaving: "canceled", ended: "skipped" };

/** @type {Column<Guest>[]} */
const COLUMNS = [
  ["Id", "muted", (guest) => String(guest.id)],
  [
    "Site",
    "",
    (guest) => [h("span", "cut strong", guest.site), h("span", "muted small", shortId(guest.site_id))],
  ],
  ["Command", "wide wrapped mono", (guest) => guest.command],
  ["Time", "end", (guest) => duration(guest.elapsed_ms)],
  ["Memory", "end", (guest) => size(guest.memory_bytes)],
  ["Processor", "end", (guest) => `${number(Math.round(100 * guest.cores))}%`],
];

/** @param {Page} page */
export function guestsView(page) {
  page.head("Guests", { note: "The tasks that other sites run on this machine." });
  const reload = page.poll(1000, async () => {
    /** @type {Guest[]} */
    const guests = await get("/v1/guests");
    const present = guests.filter(({ state }) => state !== "ended");
    const ended = guests.filter(({ state }) => state === "ended").slice(0, ENDED_SHOWN);
    update(page.body, presentCard(page, present, reload), ended.length > 0 && endedCard(ended));
  });
}

/**
 * @param {Page} page
 * @param {Guest[]} guests
 * @param {() => void} reload
 */
function presentCard(page, guests, reload) {
  /** @param {Guest} guest */
  const stop = (guest) =>
    guest.state !== "leaving" && button(null, "Stop…", () => offerStop(page, guest, reload));
  const list = table(guests, ({ id }) => id, [
    ...COLUMNS,
    ["State", "", ({ state }) => pill(TONES[state], state)],
    ["", "end", stop],
  ]);
  return card(
    "Now",
    null,
    guests.length > 0 ? list : empty("guests", "No guest runs here now"),
    commandsFooter("troc guests stop ID", "troc config set scheduler.sharing none"),
  );
}

/** @param {Guest[]} guests */
function endedCard(guests) {
  return card(
    "Lately",
    h("span", "muted", "Memory is the most used, and processor use is the mean."),
    table(guests, ({ id }) => id, [
      ...COLUMNS,
      ["Ended", "muted", (guest) => guest.ended && timeAgo(guest.ended)],
      ["How", "wrapped", (guest) => prose(guest.outcome ?? "")],
    ]),
  );
}

/**
 * @param {Page} page
 * @param {Guest} guest
 * @param {() => void} reload
 */
function offerStop(page, { id, site }, reload) {
  const effect = `The task goes back to the site ${site}, and its job gets no slot here for 10 minutes.`;
  offerAction(page, `Stop guest ${id}?`, [h("p", "", effect)], {
    label: "Stop",
    command: () => ["guests", "stop", String(id)],
    run: () => callAsAdmin("POST", `/v1/guests/${id}/stop`).then(reload),
  });
}
