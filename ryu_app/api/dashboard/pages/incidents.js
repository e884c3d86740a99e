// Search, filters and paging over all stored incidents.

import { defineSearch } from "../api.js";
import { Card, CursorPager, FilterForm, FilterSelect, html, SearchInput } from "../components.js";
import { IncidentList } from "../incidents.js";
import { BLOCKS_RESOURCE } from "../rules.js";
import { state } from "../state.js";

const STATE_OPTIONS = [["", "Any state"], ["active", "Rule active"], ["ended", "Rules ended"], ["no-rule", "No rule"]];
const VERDICT_OPTIONS = [["", "Any verdict"], ["benign", "False alarm"], ["attack", "Confirmed"]];
const AGE_OPTIONS = [["", "Any time"], ["3600", "Last hour"], ["86400", "Last day"], ["604800", "Last week"]];

function listDetectorOptions() {
  const names = new Set([...(state.status?.detectors ?? []), "operator", state.route.query.get("detector") || "operator"]);
  return [["", "Any detector"], ...[...names].map((name) => [name, name])];
}

export const incidentsPage = {
  title: "Incidents",
  defineResources(query) {
    const { age, ...filters } = Object.fromEntries(query);
    const since = age && Date.now() / 1000 - Number(age);
    return { blocks: BLOCKS_RESOURCE, incidents: defineSearch("incidents", { since, ...filters }) };
  },
  renderPage: (query) => html`
    <${Card} id="incidents" title="Incidents" resource="incidents" renderContent=${({ items, next }) => html`
      <${IncidentList} incidents=${items} emptyText=${query.size ? "No incident matches." : "No incident so far."} />
      <${CursorPager} next=${next} label="incidents" />`}>
      <${FilterForm} label="Incident filters">
        <${SearchInput} label="Search incidents" placeholder="Address, attack, service or reason" />
        <${FilterSelect} name="state" label="State" options=${STATE_OPTIONS} />
        <${FilterSelect} name="detector" label="Detector" options=${listDetectorOptions()} />
        <${FilterSelect} name="verdict" label="Verdict" options=${VERDICT_OPTIONS} />
        <${FilterSelect} name="age" label="Time" options=${AGE_OPTIONS} />
      <//>
    <//>`,
};
