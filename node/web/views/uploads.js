// Sending a job's files into a draft at the node. Small files go many to a request.

import { upload } from "../api.js";

/** @import { BlobRef } from "../types.js" */
/** @typedef {[path: string, file: File]} PickedFile */
/** @typedef {{blob: BlobRef, part?: {offset: number, size: number}}} Stored Where a file is at the node. */
/** @typedef {Stored & {path: string, executable: boolean, modified_ms: number}} Upload */
/** @typedef {(route: string, body: Blob, fileBytes: number) => Promise<any>} Send */

/** A browser has six connections to the node, and the page needs some. */
const REQUESTS_AT_ONCE = 3;
/** Reading small files takes a browser longer than sending them, so it reads for the next requests meanwhile. */
const REQUESTS_PREPARED_AT_ONCE = 12;
const SMALL_BYTES = 64 << 10;
/** So many small files stay under the 8 MiB of a pack. */
const FILES_PER_REQUEST = 125;
/** The first bytes of a script and of an ELF program. */
const PROGRAM_STARTS = ["#!", "\x7fELF"];

/**
 * @param {string} draft The draft's route.
 * @param {{shared: Map<string, File>, each: Map<string, File>}} files
 * @param {AbortSignal} signal
 * @param {(sent: number, total: number) => void} onProgress
 */
export async function uploadAll(draft, { shared, each }, signal, onProgress) {
  const total = [...shared.values(), ...each.values()].reduce((sum, file) => sum + file.size, 0);
  let sent = 0;
  const sendInTurn = atMostAtOnce(REQUESTS_AT_ONCE, signal);
  const prepareInTurn = atMostAtOnce(REQUESTS_PREPARED_AT_ONCE, signal);
  /** @type {Send} */
  const send = (route, body, fileBytes) => {
    let counted = 0;
    const count = (/** @type {number} */ bytes) => {
      sent += Math.min(bytes, fileBytes) - counted;
      counted = Math.min(bytes, fileBytes);
      onProgress(sent, total);
    };
    return sendInTurn(() => upload(`${draft}/${route}`, body, signal, count));
  };
  if (total > 0) onProgress(0, total);
  const requests = planRequests([...shared], [...each], send);
  return (await Promise.all(requests.map(prepareInTurn))).flat();
}

/**
 * Gives a function that runs its argument once fewer than `limit` earlier ones still run.
 * @param {number} limit
 * @param {AbortSignal} signal Keeps those that still wait from running.
 * @returns {<T>(work: () => Promise<T>) => Promise<T>}
 */
function atMostAtOnce(limit, signal) {
  /** @type {(() => void)[]} */
  const waiting = [];
  let unfinished = 0;
  return async (work) => {
    if (++unfinished > limit) await new Promise((resolve) => waiting.push(() => resolve(null)));
    try {
      signal.throwIfAborted();
      return await work();
    } finally {
      unfinished--;
      waiting.shift()?.();
    }
  };
}

/**
 * The small files of a folder share blobs, as they do when the command line ships it. Any other file is a blob.
 * @param {PickedFile[]} shared
 * @param {PickedFile[]} each
 * @param {Send} send
 */
function planRequests(shared, each, send) {
  const isSmall = (/** @type {PickedFile} */ [, file]) => file.size < SMALL_BYTES;
  const isInFolder = (/** @type {PickedFile} */ [path]) => path.includes("/");
  const packed = shared.filter((file) => isSmall(file) && isInFolder(file));
  const batched = [...shared.filter((file) => !isInFolder(file)), ...each].filter(isSmall);
  const large = [...shared, ...each].filter((file) => !isSmall(file));
  return [
    ...inGroups(packed).map((files) => () => sendPack(files, send)),
    ...inGroups(batched).map((files) => () => sendBatch(files, send)),
    ...large.map((file) => () => sendLarge(file, send)),
  ];
}

/** @param {PickedFile[]} files */
function inGroups(files) {
  return [...Map.groupBy(files, (_, index) => Math.floor(index / FILES_PER_REQUEST)).values()];
}

/**
 * @param {PickedFile} picked
 * @param {Send} send
 */
async function sendLarge([path, file], send) {
  const start = await read(path, file.slice(0, 4));
  return [describe([path, file], start, { blob: await send("blobs", file, file.size) })];
}

/**
 * @param {PickedFile[]} files
 * @param {Send} send
 */
async function sendPack(files, send) {
  const { bytes, parts } = await readTogether(files);
  const blob = await send("blobs", new Blob([bytes]), bytes.length);
  return parts.map(({ picked, content }) =>
    describe(picked, content, { blob, part: { offset: content.byteOffset, size: content.length } }),
  );
}

/**
 * @param {PickedFile[]} files
 * @param {Send} send
 */
async function sendBatch(files, send) {
  const { bytes, parts } = await readTogether(files);
  // Each file comes after its length, in four big-endian bytes.
  const body = new Uint8Array(bytes.length + 4 * parts.length);
  parts.forEach(({ content }, index) => {
    const start = content.byteOffset + 4 * index;
    new DataView(body.buffer).setUint32(start, content.length);
    body.set(content, start + 4);
  });
  const blobs = await send("batch", new Blob([body]), bytes.length);
  return parts.map(({ picked, content }, index) => describe(picked, content, { blob: blobs[index] }));
}

/**
 * Reads files into one buffer, which a browser does much faster than it reads each by itself.
 * @param {PickedFile[]} files
 */
async function readTogether(files) {
  const buffer = await new Blob(files.map(([, file]) => file)).arrayBuffer().catch(async (error) => {
    for (const [path, file] of files) await read(path, file);
    throw error;
  });
  let end = 0;
  const parts = files.map((picked) => ({
    picked,
    content: new Uint8Array(buffer).subarray(end, (end += picked[1].size)),
  }));
  if (end !== buffer.byteLength)
    throw new Error("A file has changed since it was chosen; add the files again.");
  return { bytes: new Uint8Array(buffer), parts };
}

/**
 * @param {string} path
 * @param {Blob} file
 */
async function read(path, file) {
  try {
    return new Uint8Array(await file.arrayBuffer());
  } catch (cause) {
    throw new Error(`\`${path}\` cannot be read, or has changed since it was chosen; add it again`, {
      cause,
    });
  }
}

/**
 * A browser does not tell a file's mode, so its first bytes decide whether it may be run.
 * @param {PickedFile} picked
 * @param {Uint8Array} start
 * @param {Stored} stored
 * @returns {Upload}
 */
function describe([path, file], start, stored) {
  const mark = String.fromCharCode(...start.subarray(0, 4));
  const executable = PROGRAM_STARTS.some((programStart) => mark.startsWith(programStart));
  return { path, executable, modified_ms: file.lastModified, ...stored };
}
