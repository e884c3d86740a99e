// The list of incidents, each with its alerts, its rules and the verdict buttons.

import { setVerdict, VERDICT_NAMES } from "./commands.js";
import { Badge, CommandButton, HostLink, html, Placeholder } from "./components.js";
import { capitalizeText, formatCount, formatTime } from "./format.js";
import { describeEnforcement, findActiveBlock } from "./protection.js";
import { describeEnding } from "./rules.js";
import { stabilizeRows } from "./stable_layout.js";

/** A button for each verdict in `labels` on the alert or label query `event`, which `subject` describes. */
export const VerdictButtons = ({ event: { id, feedback }, subject, labels }) => html`
  <span class="button-group">
    ${Object.entries(labels).map(([verdict, verdictLabel]) => {
      const [label, newVerdict] = verdict === feedback ? ["Withdraw verdict", null] : [verdictLabel, verdict];
      return html`<${CommandButton} key=${verdict} name="${label}: ${subject}" command=${() => setVerdict(id, subject, newVerdict, feedback)}>${label}<//>`;
    })}
  </span>`;

function describeIncidentState({ state, rules }) {
  const enforcements = rules.filter((rule) => rule.released_at === null).map((rule) => describeEnforcement(findActiveBlock(rule.id)));
  return enforcements.find(({ isEnforced }) => isEnforced) ?? enforcements[0] ?? { label: state, tone: state === "ended" ? "muted" : "warn" };
}

function listIncidentEvents({ alerts, rules, decisions }) {
  const events = [
    ...alerts.map(({ id, at, detector, target, service, reason }) => ({ at, text: `Alert ${id} by ${detector}, for ${target} ${service}: ${reason}` })),
    ...rules.map((rule) => ({ at: rule.at, text: `Block ${rule.id} (${rule.scope} scope): ${rule.description}; ${describeEnding(rule)}` })),
    ...decisions.filter(({ type }) => type === "withheld").map(({ at, reason }) => ({ at, text: `Not blocked: ${reason}` })),
  ];
  return events.sort((a, b) => a.at - b.at);
}

function IncidentItem({ incident }) {
  const { id, host, title, alerts, rules, verdict } = incident;
  const { label, tone } = describeIncidentState(incident);
  const labelledAlert = alerts.find((alert) => alert.feedback) ?? alerts[0];
  const counts = `${formatCount(alerts.length, "alert")}, ${formatCount(rules.length + incident.rules_left_out, "rule")}`;
  return html`
    <li data-row=${id}>
      <div class="toolbar">
        <h3>
          <${Badge} tone=${tone}>${label}<//> <${HostLink} host=${host} /> ${title} ${verdict && html`<${Badge} tone="good">${VERDICT_NAMES[verdict]}<//>`}
        </h3>
        ${labelledAlert && html`
          <${VerdictButtons} event=${labelledAlert} subject="${title} by ${host} (alert ${labelledAlert.id})" labels=${{ benign: "False alarm", attack: "Confirm" }} />`}
      </div>
      ${alerts.length > 0 && html`<p>${capitalizeText(incident.reason)}</p>`}
      <details>
        <summary class="muted">${[formatTime(incident.at), ...incident.detectors, counts].join(" · ")}</summary>
        <dl class="facts">${listIncidentEvents(incident).map(({ at, text }) => html`<dt>${formatTime(at)}</dt><dd>${text}</dd>`)}</dl>
        ${incident.rules_left_out > 0 && html`<${Placeholder}>The host's page lists ${formatCount(incident.rules_left_out, "older rule")}.<//>`}
      </details>
    </li>`;
}

export function IncidentList({ incidents, emptyText }) {
  const rows = stabilizeRows("incidents", incidents);
  if (!rows.length) return html`<${Placeholder}>${emptyText}<//>`;
  return html`<ul class="incidents" data-list="incidents">${rows.map((incident) => html`<${IncidentItem} key=${incident.id} incident=${incident} />`)}</ul>`;
}
