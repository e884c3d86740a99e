// The dashboard's state. Each update renders the whole page again, and Preact applies the differences.

export const state = {
  route: { path: "/", query: new URLSearchParams() },
  isSignedOut: false,
  signInError: null,
  status: null, // the last response of /api/status
  statusError: null, // why the last status request failed
  data: {}, // the responses for the current page, by resource name
  dataErrors: {}, // by resource name
  pageIndices: {}, // the displayed page of each table, by table name
  notifications: [],
};

export const stateEvents = new EventTarget();

export function updateState(changes = {}) {
  Object.assign(state, changes);
  stateEvents.dispatchEvent(new Event("change"));
}

/** Return the URL fragment of the page `path` with the non-empty values of `parameters`. */
export const buildLink = (path, parameters = {}) => `#${buildUrl(path, parameters)}`;

export function buildUrl(path, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return query.size ? `${path}?${query}` : path;
}
