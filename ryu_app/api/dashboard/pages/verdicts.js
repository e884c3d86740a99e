// The operator's verdicts with the exceptions that they create, the allowlist, and the detectors' label queries.

import { defineResource } from "../api.js";
import { setVerdict, VERDICT_NAMES } from "../commands.js";
import { Badge, Card, CommandButton, CursorPager, HostLink, html, Placeholder, Table } from "../components.js";
import { capitalizeText, formatTime } from "../format.js";
import { VerdictButtons } from "../incidents.js";
import { PAGE_SIZE } from "../parameters.js";
import { state } from "../state.js";

const describeTraffic = ({ ip, target, service }) => `traffic from ${ip ?? "many or spoofed sources"} to ${target} ${service}`;

const TRAFFIC_COLUMNS = {
  Time: (row) => formatTime(row.at),
  Traffic: (row) => html`${row.ip ? html`<${HostLink} host=${row.ip} />` : "Many or spoofed sources"} to ${row.target} ${row.service}`,
};

const VERDICT_COLUMNS = {
  ...TRAFFIC_COLUMNS,
  Verdict: (row) => html`<${Badge} tone=${row.isRemoved ? "muted" : "good"}>${row.isRemoved ? "withdrawn" : VERDICT_NAMES[row.verdict]}<//>`,
  Exception: (row) => capitalizeText(row.reach ?? "none"),
  Action: (row) => html`
    <${CommandButton} name="Withdraw verdict ${row.id} on ${describeTraffic(row)}" isDisabled=${row.isRemoved}
      command=${() => setVerdict(row.id, describeTraffic(row), null, row.verdict)}>Withdraw<//>`,
};

const LABEL_QUERY_COLUMNS = {
  ...TRAFFIC_COLUMNS,
  Label: (row) => row.feedback ?? "none",
  Action: (row) => html`<${VerdictButtons} event=${row} subject="${describeTraffic(row)} (question ${row.id})" labels=${{ benign: "Benign", attack: "Attack" }} />`,
};

const renderLabelQueries = ({ questions }) => html`
  <${Table} name="questions" columns=${LABEL_QUERY_COLUMNS} rows=${questions} emptyText="The detectors have no question." />
  <${CursorPager} next=${questions[PAGE_SIZE - 1]?.row ?? null} label="questions" />`;

export const verdictsPage = {
  title: "Verdicts",
  defineResources: (query) => ({
    verdicts: defineResource("verdicts", { needsEngine: true }),
    questions: defineResource("questions", { parameters: { limit: PAGE_SIZE, before: query.get("before") } }),
  }),
  renderPage: () => html`
    <${Card} id="verdicts" title="Verdicts and their exceptions" resource="verdicts" renderContent=${({ verdicts }) => html`
      <${Table} name="verdicts" columns=${VERDICT_COLUMNS} rows=${verdicts} emptyText="No verdict so far. Give one on an incident." />`} />
    <${Card} id="allowlist" title="Allowlist">
      ${state.status?.allow.length > 0 && html`<ul class="code-list">${state.status.allow.map((entry) => html`<li><code>${entry}</code></li>`)}</ul>`}
      <${Placeholder}>
        ${state.status?.allow.length === 0 && "It is empty. "}To change it, edit <code>allow</code> in the configuration file, which is reloaded without a restart.
      <//>
    <//>
    <${Card} id="questions" title="Questions" subtitle="flows whose labels would be most informative" resource="questions" renderContent=${renderLabelQueries} />`,
};
