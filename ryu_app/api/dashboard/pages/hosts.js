// The list of known hosts, and the page of one host.

import { defineSearch } from "../api.js";
import { defineBaseline, HostTable, isHostAffected, ServiceTable, UsageTable } from "../baseline.js";
import { addIndexIds, Badge, Card, CursorPager, FilterForm, HostLink, html, Placeholder, SearchInput, Table } from "../components.js";
import { formatCount, formatNumber, formatTime } from "../format.js";
import { IncidentList } from "../incidents.js";
import { ActiveBlocksCard, BlockForm, BLOCKS_RESOURCE, RuleHistoryCard } from "../rules.js";
import { buildLink, state } from "../state.js";

// A whole address, MAC or network is searched by the server, which also knows the hosts that its list omits.
const SELECTOR_PATTERN = /^(\d+(\.\d+){3}(\/\d+)?|[\da-f:]*::[\da-f:]*(\/\d+)?|[\da-f]{2}(:[\da-f]{2}){5}|[1-9]\d*:\d+)$/;
const HOST_INCIDENT_PAGE_SIZE = 10;

const getSearchText = (query) => (query.get("search") ?? "").trim().toLowerCase();

function renderHostList(baseline, searchText) {
  const isMatch = (host) => SELECTOR_PATTERN.test(searchText) || `${host.ip} ${host.mac}`.includes(searchText);
  return html`
    <${HostTable} hosts=${baseline.hosts.filter(isMatch)} emptyText=${searchText ? "No known host matches." : "No host has completed an exchange yet."} />
    ${baseline.truncated && html`<${Placeholder}>The list is incomplete. Search for a whole address or a network to find the other hosts.<//>`}
    ${searchText && html`<a href=${buildLink("/incidents", { search: searchText })}>Search the incidents for ${searchText}</a>`}`;
}

export const hostsPage = {
  title: "Hosts",
  defineResources: (query) => ({
    blocks: BLOCKS_RESOURCE,
    baseline: defineBaseline(SELECTOR_PATTERN.test(getSearchText(query)) ? getSearchText(query) : null),
  }),
  renderPage: (query) => html`
    <${Card} id="hosts" title="Hosts" resource="baseline" renderContent=${(baseline) => renderHostList(baseline, getSearchText(query))}>
      <${FilterForm} label="Host filter"><${SearchInput} label="Search hosts" placeholder="Address, network, MAC or SWITCH:PORT" /><//>
    <//>`,
};

const USE_COLUMNS = {
  Client: (use) => html`<${HostLink} host=${use.client} />`,
  Server: (use) => html`<${HostLink} host=${use.server} />`,
  Service: (use) => html`${use.service} ${use.is_quarantined && html`<${Badge}>in quarantine<//>`}`,
  "Connections/s": (use) => formatNumber(use.rate),
  "Last seen": (use) => formatTime(use.last_seen),
};

function renderHostBaseline({ hosts, services, uses = [], usage, window_seconds: windowSeconds }) {
  return html`
    <${HostTable} hosts=${hosts} emptyText="This host has not completed any exchange, so it has no baseline." />
    ${services.length > 0 && html`<h3>Offers ${formatCount(services.length, "service")}</h3><${ServiceTable} services=${services} />`}
    ${uses.length > 0 && html`<h3>Peers</h3><${Table} name="peers" columns=${USE_COLUMNS} rows=${addIndexIds(uses)} pageSize=${10} />`}
    ${usage?.length > 0 && html`<h3>Usual rates in ${windowSeconds} s</h3><${UsageTable} usage=${usage} />`}`;
}

export const hostPage = {
  title: "Host",
  navigationPath: "/hosts",
  defineResources: (query) => ({
    blocks: BLOCKS_RESOURCE,
    baseline: defineBaseline(query.get("host")),
    incidents: defineSearch("incidents", { host: query.get("host"), before: query.get("before"), limit: HOST_INCIDENT_PAGE_SIZE }),
    rules: defineSearch("rules", { host: query.get("host"), before: query.get("rules_before") }),
  }),
  renderPage(query) {
    const host = query.get("host");
    const isHostBlock = (block) =>
      [block.ip, block.mac, `${block.rule.switch}:${block.rule.port}`].includes(host) ||
      state.data.baseline?.hosts.some((knownHost) => isHostAffected(knownHost, block));
    return html`
      <div class="toolbar"><h2 class="page-title">Host ${host}</h2><${BlockForm} host=${host} /></div>
      <${ActiveBlocksCard} isIncluded=${isHostBlock} />
      <${Card} id="baseline" title="Baseline" resource="baseline" renderContent=${renderHostBaseline} />
      <${Card} id="incidents" title="Incidents" resource="incidents" renderContent=${({ items, next }) => html`
        <${IncidentList} incidents=${items} emptyText="This host has no incident." />
        <${CursorPager} next=${next} label="incidents" />`} />
      <${RuleHistoryCard} />`;
  },
};
