// Tunable constants of the dashboard.

export const STATUS_INTERVAL_MS = 500; // between status requests
export const STATUS_TIMEOUT_MS = 2000; // with the interval, a dead controller is reported within 3 s
export const DATA_INTERVAL_MS = 1500; // between requests for the data of a page
export const BASELINE_INTERVAL_MS = 10_000; // the same for the baseline, which is larger and changes slowly
export const DATA_TIMEOUT_MS = 10_000;
export const COMMAND_TIMEOUT_MS = 60_000; // above the API's timeout for the engine
export const ROW_ORDER_HOLD_MS = 10_000; // a list keeps its order for this long after the pointer moved in it
export const DISPLACED_BUTTON_MS = 1000; // a button ignores clicks for this long after it replaced another
export const NOTIFICATION_MS = 60_000; // how long a command's result and its Undo button are shown
export const MAX_NOTIFICATIONS = 3;
export const PAGE_SIZE = 20; // rows per page
export const MAX_MAP_NODES = 24; // a larger network is shown as a list
export const MIN_MAP_WIDTH_PIXELS = 700; // a narrower window shows the list too
