// Requests to the node.
//
// The session's token is in localStorage, which belongs to one port. A cookie would go to every port.

import { noteNodeTime } from "./clock.js";

const TOKEN = "troc-session";
/** Longer than the node takes to give up on another node. */
const PATIENCE_MS = 60_000;

/** A refusal by the node, or with status 0 no answer at all. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} body
   */
  constructor(status, body = "") {
    super(status ? (problem(body) ?? `the node says ${status} ${body}`) : "the node does not answer");
    this.status = status;
  }
}

/**
 * @param {string} body
 * @returns {string | undefined}
 */
function problem(body) {
  try {
    return JSON.parse(body).error;
  } catch {
    return undefined;
  }
}

function authorization(token = localStorage.getItem(TOKEN)) {
  return `Bearer ${token}`;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const headers = { authorization: authorization(), "content-type": "application/json", ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError(0);
  });
  noteNodeTime(response.headers.get("date"));
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

/** @param {string} path */
export async function get(path) {
  return (await send(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

/** @param {string} path */
export async function getBytes(path) {
  return (await send(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).arrayBuffer();
}

/**
 * @param {string} path
 * @param {unknown} [body]
 */
export async function post(path, body = null) {
  return (await send(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * Makes a request with another token than the session's.
 * @param {string} token
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export async function callWith(token, method, path, body = null) {
  const headers = { authorization: authorization(token) };
  return (
    await send(path, { method, headers, body: method === "POST" ? JSON.stringify(body) : null })
  ).json();
}

/** @param {string} path */
export async function remove(path) {
  await send(path, { method: "DELETE" });
}

/**
 * Sends a file. Unlike `fetch`, XMLHttpRequest tells how far it is.
 * @param {string} path
 * @param {Blob} file
 * @param {AbortSignal} signal
 * @param {(bytes: number) => void} onProgress
 * @returns {Promise<any>} The node's answer.
 */
export function upload(path, file, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    request.open("POST", path);
    request.setRequestHeader("authorization", authorization());
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onloadend = () => {
      signal.removeEventListener("abort", abort);
      if (request.status === 200) resolve(JSON.parse(request.responseText));
      else reject(new ApiError(request.status, request.responseText));
    };
    signal.addEventListener("abort", abort);
    request.send(file);
  });
}

/**
 * Has the browser save what a route gives. A link cannot carry the token, so it gets a ticket for one use.
 * @param {string} path
 * @param {string} name
 */
export async function download(path, name) {
  const ticket = await post("/page/downloads", path);
  Object.assign(document.createElement("a"), { href: `/downloads/${ticket}`, download: name }).click();
}

/** @param {string} token */
export function keepSession(token) {
  localStorage.setItem(TOKEN, token);
}

/**
 * Keeps a node that leaves when idle, until the signal. One tab holds one request open for all, as a browser
 * has few connections and slows the timers of hidden tabs.
 * @param {AbortSignal} signal
 */
export async function keepNode(signal) {
  const hold = async () => (await send("/page/presence", { signal })).text();
  while (!signal.aborted) {
    await navigator.locks.request("presence", { signal }, hold).catch(() => {});
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}
