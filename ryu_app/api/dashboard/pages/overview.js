// The start page: counters, active blocks, traffic, the network and the latest incidents.

import { defineResource, defineSearch } from "../api.js";
import { Card, FilterForm, FilterSelect, html } from "../components.js";
import { formatDuration, formatNumber, formatTime } from "../format.js";
import { IncidentList } from "../incidents.js";
import { ActiveBlocksCard, BLOCKS_RESOURCE } from "../rules.js";
import { state } from "../state.js";
import { Topology } from "../topology.js";

const TIME_SPANS = [["120", "2 minutes"], ["900", "15 minutes"], ["14400", "4 hours"], ["259200", "3 days"]];
const DEFAULT_TIME_SPAN = "900";
const MIN_SPAN_SECONDS = 60;
const SCORE_PREFIX = "score:";
const MIN_GAP_SECONDS = 25; // a longer interval without a sample is drawn as a gap
const PREVIEW_ROW_COUNT = 5;
const MAX_CHART_MARKERS = 50;
const renderedTimelines = new WeakMap(); // by chart container

const getSpanSeconds = (query) => Number(query.get("seconds") ?? DEFAULT_TIME_SPAN);

function buildPoints(samples, bucketSeconds) {
  return samples.flatMap(([time, value], index) => {
    const isAfterGap = index > 0 && time - samples[index - 1][0] > Math.max(2 * bucketSeconds, MIN_GAP_SECONDS);
    return [...(isAfterGap ? [[1000 * time - 1, null]] : []), [1000 * time, value]];
  });
}

function TimelineChart({ id, title, timeline, lines, yMax }) {
  function updateChart(container) {
    if (!container || renderedTimelines.get(container) === timeline) return;
    renderedTimelines.set(container, timeline);
    // A history that is shorter than the selected span fills the chart's width.
    const historySeconds = timeline.now - (timeline.series.packets?.[0][0] ?? timeline.now);
    const spanSeconds = Math.min(getSpanSeconds(state.route.query), Math.max(historySeconds, MIN_SPAN_SECONDS));
    const markers = [
      ...(state.data.rules?.items ?? []).map(({ at, description }) => ({ x: 1000 * at, kind: "block", tooltip: description, color: "muted" })),
      ...(state.data.drift?.drift ?? []).map(({ at, moved }) => ({ x: 1000 * at, kind: "drift", tooltip: moved, color: "warn" })),
    ];
    const [xMin, xMax] = [1000 * (timeline.now - spanSeconds), 1000 * timeline.now];
    renderChart(container, {
      lines: lines.map(({ series, ...line }) => ({ ...line, points: buildPoints(timeline.series[series] ?? [], timeline.width) })),
      markers: markers.filter(({ x }) => x >= xMin),
      isTimeAxis: true,
      formatX: (x) => formatTime(x / 1000, spanSeconds < 600),
      xMin,
      xMax,
      yMax,
    });
  }
  return html`<figure id=${id}><figcaption class="muted">${title}</figcaption><div ref=${updateChart} /></figure>`;
}

function renderCharts(timeline) {
  const trafficLines = [
    { series: "packets", name: "counted", color: "blue", filled: true },
    { series: "dropped", name: "dropped by rules", color: "bad", filled: true },
  ];
  const scoreSeries = Object.keys(timeline.series).filter((name) => name.startsWith(SCORE_PREFIX)).sort();
  const scoreLines = scoreSeries.map((series) => ({ series, name: series.slice(SCORE_PREFIX.length) }));
  return html`
    <${TimelineChart} id="traffic" title="Packets per second" timeline=${timeline} lines=${trafficLines} />
    <${TimelineChart} id="scores" title="Highest attack score of each detector" timeline=${timeline} lines=${scoreLines} yMax=${1} />`;
}

function StatusCounters({ status }) {
  const counters = {
    Switches: status.switches,
    Hosts: status.hosts,
    "Active blocks": status.blocks,
    "Dropped packets": formatNumber(status.totals.packets_dropped),
    Mode: status.mode,
    Uptime: formatDuration(status.uptime),
  };
  return html`<div class="card"><dl class="stats">${Object.entries(counters).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl></div>`;
}

export const overviewPage = {
  title: "Overview",
  defineResources: (query) => ({
    blocks: BLOCKS_RESOURCE,
    topology: defineResource("topology", { needsEngine: true }),
    timeline: defineResource("timeline", { parameters: { seconds: getSpanSeconds(query) } }),
    incidents: defineSearch("incidents", { limit: PREVIEW_ROW_COUNT }),
    rules: defineSearch("rules", { limit: MAX_CHART_MARKERS }),
    drift: defineResource("drift"),
  }),
  renderPage: () => html`
    ${state.status && html`<${StatusCounters} status=${state.status} />`}
    <${ActiveBlocksCard} pageSize=${PREVIEW_ROW_COUNT} tools=${html`<a href="#/blocks">Block a host</a>`} />
    <div class="columns">
      <${Card} id="topology" title="Network" resource="topology" renderContent=${(topology) => html`<${Topology} ...${topology} />`} />
      <${Card} title="Traffic" resource="timeline" renderContent=${renderCharts} tools=${html`
        <${FilterForm} label="Chart options"><${FilterSelect} name="seconds" label="Time span" options=${TIME_SPANS} defaultValue=${DEFAULT_TIME_SPAN} /><//>`} />
    </div>
    <${Card} id="incidents" title="Latest incidents" resource="incidents" tools=${html`<a href="#/incidents">All incidents</a>`}
      renderContent=${({ items }) => html`<${IncidentList} incidents=${items} emptyText="No incident so far." />`} />`,
};
