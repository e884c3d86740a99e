// Requests to the API, and the bearer token.

import { DATA_TIMEOUT_MS, PAGE_SIZE } from "./parameters.js";
import { buildUrl, updateState } from "./state.js";

const TOKEN_PATTERN = /^[\x21-\x7e]+$/; // `fetch` throws on other characters in a header
const INVALID_TOKEN_MESSAGE = "The token is wrong or incomplete. Paste all of it.";

// A datapath id can need 64 bits, which a JavaScript number lacks, so such an integer becomes a string.
const preserveLargeInteger = (key, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

export function signIn(token) {
  if (!TOKEN_PATTERN.test(token.trim())) return signOut(INVALID_TOKEN_MESSAGE);
  sessionStorage.setItem("token", token.trim());
  updateState({ isSignedOut: false, signInError: null, statusError: null });
}

export function signOut(signInError = null) {
  sessionStorage.removeItem("token");
  updateState({ isSignedOut: true, signInError, status: null, data: {}, notifications: [] });
}

/** POST `body` to `/api/{path}`, or GET it without a body. Throws an Error with a message for the user. */
export async function sendRequest(path, { body, timeout = DATA_TIMEOUT_MS, signal } = {}) {
  const token = sessionStorage.getItem("token");
  let response, text;
  try {
    response = await fetch(`/api/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(timeout), ...(signal ? [signal] : [])]),
    });
    text = await response.text();
  } catch (error) {
    const cause = error.name === "TimeoutError" ? `no response within ${timeout / 1000} s` : "the connection failed";
    throw new Error(body ? `${cause}; check whether the command took effect` : cause);
  }
  if (response.status === 401 && token === sessionStorage.getItem("token")) signOut(INVALID_TOKEN_MESSAGE);
  if (response.headers.get("content-type") !== "application/json") throw new Error(`HTTP status ${response.status}`);
  const result = JSON.parse(text, preserveLargeInteger);
  if (!response.ok) throw new Error(result.detail);
  return result;
}

/** Return a resource for one response of `/api/{path}`. `options` has `parameters`, `needsEngine`, `interval`. */
export const defineResource = (path, { parameters = {}, ...options } = {}) => ({
  ...options,
  fetchData: (signal) => sendRequest(buildUrl(path, parameters), { signal }),
});

/** Return a resource for one full page of `collection`. The server can return a search in several parts. */
export const defineSearch = (collection, { limit = PAGE_SIZE, before, ...filters }) => ({
  async fetchData(signal) {
    const page = { items: [], next: before };
    do {
      const parameters = { ...filters, limit: limit - page.items.length, before: page.next };
      const response = await sendRequest(buildUrl(collection, parameters), { signal });
      page.items.push(...response[collection]);
      page.next = response.next;
    } while (page.next !== null && page.items.length < limit);
    return page;
  },
});
