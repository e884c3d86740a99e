// Polls the status and the resources of the current page, each independently, so that none delays another.

import { sendRequest } from "./api.js";
import { DATA_INTERVAL_MS, STATUS_INTERVAL_MS, STATUS_TIMEOUT_MS } from "./parameters.js";
import { state, updateState } from "./state.js";

const SLOW_REQUEST_BACKOFF_FACTOR = 3; // a resource is requested for at most a quarter of the time
let pollingController = new AbortController();
let currentResources = {};

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function pollStatus(signal) {
  while (!signal.aborted && !state.isSignedOut) {
    const changes = await sendRequest("status", { timeout: STATUS_TIMEOUT_MS, signal }).then(
      (status) => ({ status, statusError: null }),
      (error) => ({ statusError: error.message }),
    );
    if (!signal.aborted) updateState(changes);
    await sleep(STATUS_INTERVAL_MS);
  }
}

async function pollResource(name, { fetchData, needsEngine, interval = DATA_INTERVAL_MS }, signal) {
  while (!signal.aborted && !state.isSignedOut) {
    const startTime = performance.now();
    let errorMessage = null;
    try {
      // Requests that wait for the engine would use up the browser's connections, and delay the status.
      if (needsEngine && state.status?.ready === false) throw new Error("the engine is not running");
      const response = await fetchData(signal);
      if (!signal.aborted) state.data[name] = response;
    } catch (error) {
      errorMessage = error.message;
    }
    if (signal.aborted) return;
    updateState({ dataErrors: { ...state.dataErrors, [name]: errorMessage } });
    const backoff = SLOW_REQUEST_BACKOFF_FACTOR * (performance.now() - startTime);
    await sleep(errorMessage ? DATA_INTERVAL_MS : Math.max(interval, needsEngine ? 0 : backoff));
  }
}

/** Cancel all polling, and poll the status and `resources` from now on. A hidden tab does not poll. */
export function restartPolling(resources = currentResources) {
  pollingController.abort();
  pollingController = new AbortController();
  currentResources = resources;
  if (document.hidden) return;
  pollStatus(pollingController.signal);
  for (const [name, resource] of Object.entries(resources)) pollResource(name, resource, pollingController.signal);
}
