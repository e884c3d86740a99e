// The parts of the learned baseline that several pages show.

import { defineResource } from "./api.js";
import { addIndexIds, Badge, HostLink, html, Table } from "./components.js";
import { compareNames, formatNumber, formatTime } from "./format.js";
import { BASELINE_INTERVAL_MS } from "./parameters.js";
import { EnforcementBadge } from "./rules.js";
import { state } from "./state.js";

export const defineBaseline = (host) =>
  defineResource("baseline", { parameters: { host }, needsEngine: true, interval: BASELINE_INTERVAL_MS });

/** Return whether a block names the baseline's `host` as its offender, or matches its whole port or MAC. */
export const isHostAffected = (host, { ip, scope, rule }) =>
  ip === host.ip ||
  (rule.switch === host.switch && rule.port === host.port && (scope === "port" || (rule.mac === host.mac && !rule.src)));

const findHostBlock = (host) => state.data.blocks?.blocks.find((block) => isHostAffected(host, block));

const HOST_COLUMNS = {
  Address: (host) => html`
    <${HostLink} host=${host.ip} /> ${host.is_router && html`<${Badge}>router<//>`} ${findHostBlock(host) && html`<${EnforcementBadge} block=${findHostBlock(host)} />`}`,
  MAC: (host) => host.mac,
  "Switch port": (host) => `${host.switch}:${host.port}`,
  "First seen": (host) => formatTime(host.first_seen),
  "Last seen": (host) => formatTime(host.last_seen),
};

export const HostTable = ({ hosts, emptyText }) =>
  html`<${Table} name="hosts" columns=${HOST_COLUMNS} rows=${addIndexIds(hosts.toSorted((a, b) => compareNames(a.ip, b.ip)))} emptyText=${emptyText} />`;

const SERVICE_COLUMNS = {
  Server: (row) => html`<${HostLink} host=${row.server} />`,
  Service: (row) => row.service,
  Clients: (row) => row.client_count,
  "Connections/s": (row) => formatNumber(row.rate),
};

export const ServiceTable = ({ services }) =>
  html`<${Table} name="services" columns=${SERVICE_COLUMNS} rows=${addIndexIds(services)} pageSize=${10} emptyText="No service has been learned yet." />`;

const USAGE_FIELDS = { Connections: "connections", Targets: "targets", "New targets": "new_targets", "Open connections": "open_connections", Packets: "packets", Bytes: "bytes" };
const USAGE_COLUMNS = {
  Service: (row) => row.service,
  ...Object.fromEntries(Object.entries(USAGE_FIELDS).map(([heading, field]) => [heading, (row) => formatNumber(row[field])])),
};

export const UsageTable = ({ usage }) =>
  html`<${Table} name="usage" columns=${USAGE_COLUMNS} rows=${addIndexIds(usage ?? [])} pageSize=${10} emptyText="No usual rate has been learned yet." />`;
