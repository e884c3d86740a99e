// Formats numbers and times for display.

const DURATION_UNITS = [[86_400, "d"], [3600, "h"], [60, "min"]];

export const formatNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

/** Compare two addresses or ids, with digit sequences in numeric order. */
export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Return `unixTime` in the local time zone, with the date unless it is today. */
export function formatTime(unixTime, showSeconds = true) {
  const date = new Date(unixTime * 1000);
  const dateOptions = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const timeOptions = { hour: "2-digit", minute: "2-digit", second: showSeconds ? "2-digit" : undefined, hourCycle: "h23" };
  return date.toLocaleString(undefined, { ...dateOptions, ...timeOptions });
}

export function formatDuration(seconds) {
  const [unitSeconds, unit] = DURATION_UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / unitSeconds)}\u00a0${unit}`;
}

/** Return the IP address of `host`, else its MAC, else `SWITCH:PORT`, as the API names hosts. */
export const getHostName = (host) => host.ip ?? host.mac ?? `${host.switch}:${host.port}`;
