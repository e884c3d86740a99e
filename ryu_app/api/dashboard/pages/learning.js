// What the controller has learned: the warm-up, the baseline, drift events and model versions.

import { defineResource } from "../api.js";
import { defineBaseline, ServiceTable, UsageTable } from "../baseline.js";
import { changeModelVersion } from "../commands.js";
import { addIndexIds, Badge, Card, CommandButton, CursorPager, HostLink, html, Placeholder, Table } from "../components.js";
import { capitalizeText, formatTime } from "../format.js";
import { PAGE_SIZE } from "../parameters.js";
import { describeWarmup } from "../protection.js";
import { state } from "../state.js";

const ROUTER_COLUMNS = {
  MAC: (router) => html`<${HostLink} host=${router.mac ?? `${router.switch}:${router.port}`} />`,
  "Switch port": (router) => `${router.switch}:${router.port}`,
};

const DRIFT_COLUMNS = {
  Time: (drift) => formatTime(drift.at),
  Detector: (drift) => drift.detector,
  Change: (drift) => drift.moved,
  Outcome: (drift) => drift.outcome,
};

// The update in service can be rolled back, and any other version can be activated.
function renderModelButton(model) {
  const label = model.current ? "Roll back" : "Activate";
  return html`
    <${CommandButton} name="${label} version ${model.version} of ${model.detector}" isDisabled=${model.current && !model.version}
      command=${() => changeModelVersion(model, model.current)}>${label}<//>`;
}

const MODEL_COLUMNS = {
  Detector: (model) => model.detector,
  Version: (model) => html`${model.version} ${model.current && html`<${Badge} tone="good">in service<//>`}`,
  Reason: (model) => capitalizeText(model.reason),
  Created: (model) => (model.at ? formatTime(model.at) : "-"),
  Action: renderModelButton,
};

function WarmupProgress({ warmup }) {
  if (!warmup) return html`<${Placeholder}>Unknown while the engine is not running.<//>`;
  return html`
    <progress value=${warmup.progress} aria-label="Warm-up progress" />
    <p>${warmup.ready ? "Complete. The anomaly detectors are active." : `${describeWarmup(warmup)}. Until then, only known kinds of attack are detected.`}</p>`;
}

const renderDriftEvents = ({ drift }) => html`
  <${Table} name="drift" columns=${DRIFT_COLUMNS} rows=${drift.map((event) => ({ ...event, id: event.row }))} emptyText="No detector has seen the traffic change." />
  <${CursorPager} next=${drift[PAGE_SIZE - 1]?.row ?? null} label="drift events" />`;

const renderModels = ({ models }) => html`
  <${Table} name="models" columns=${MODEL_COLUMNS} rows=${models.map((model) => ({ ...model, id: `${model.detector}-${model.version}` }))} />`;

export const learningPage = {
  title: "Learning",
  defineResources: (query) => ({
    baseline: defineBaseline(null),
    models: defineResource("models", { needsEngine: true }),
    drift: defineResource("drift", { parameters: { limit: PAGE_SIZE, before: query.get("before") } }),
  }),
  renderPage: () => html`
    <${Card} id="warmup" title="Warm-up"><${WarmupProgress} warmup=${state.status?.warmup} /><//>
    <div class="columns">
      <${Card} id="services" title="Services" resource="baseline" renderContent=${({ services }) => html`<${ServiceTable} services=${services} />`} />
      <${Card} id="routers" title="Routers" resource="baseline" renderContent=${({ routers }) => html`
        <${Table} name="routers" columns=${ROUTER_COLUMNS} rows=${addIndexIds(routers)} pageSize=${10} emptyText="No router has been seen." />`} />
    </div>
    <${Card} id="usage" title="Usual rates" subtitle=${state.data.baseline && `of one host, in ${state.data.baseline.window_seconds} s`} resource="baseline" renderContent=${({ usage }) => html`<${UsageTable} usage=${usage} />`} />
    <${Card} id="drift" title="Drift" resource="drift" renderContent=${renderDriftEvents} />
    <${Card} id="models" title="Models" subtitle=${state.status?.model && `loaded model: ${state.status.model}`} resource="models" renderContent=${renderModels} />`,
};
