// Signing in, and the admin session.
//
// The admin session's token is in sessionStorage, so it ends with its tab.

import { ApiError, callWith, keepSession } from "./api.js";
import { nodeNow } from "./clock.js";

const ADMIN = "troc-admin";
const ADMIN_SESSIONS = "/sessions/admin";

/**
 * Trades the key in the address that `troc dashboard` printed for a session.
 * @param {string} key
 * @param {boolean} isForAdmin Whether the address is from `troc dashboard --admin`.
 */
export async function signIn(key, isForAdmin) {
  if (!isForAdmin) return keepSession(await callWith(key, "POST", "/sessions"));
  const { session, admin, admin_lasts_seconds } = await callWith(key, "POST", ADMIN_SESSIONS);
  keepSession(session);
  sessionStorage.setItem(
    ADMIN,
    JSON.stringify({ token: admin, endsMs: nodeNow() + 1000 * admin_lasts_seconds }),
  );
}

/** @returns {{token: string, endsMs: number} | null} */
function adminSession() {
  return JSON.parse(sessionStorage.getItem(ADMIN) ?? "null");
}

/** This is 0 without an admin session. */
export function adminTimeLeftMs() {
  return Math.max(0, (adminSession()?.endsMs ?? 0) - nodeNow());
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export async function callAsAdmin(method, path, body) {
  try {
    return await callWith(adminSession()?.token ?? "", method, path, body);
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 401)) throw error;
    sessionStorage.removeItem(ADMIN);
    throw new Error("The admin session has ended; `troc dashboard --admin` starts another.", {
      cause: error,
    });
  }
}

export async function endAdminSession() {
  await callAsAdmin("DELETE", ADMIN_SESSIONS);
  sessionStorage.removeItem(ADMIN);
}
