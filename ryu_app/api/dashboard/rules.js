// The tables of active blocks and of past rules, and the form for a manual block.

import { defineResource } from "./api.js";
import { blockHost, releaseBlock, runCommand } from "./commands.js";
import { Badge, Card, CommandButton, CursorPager, HostLink, html, Table } from "./components.js";
import { capitalizeText, formatDuration, formatNumber, formatTime } from "./format.js";
import { describeEnforcement, findActiveBlock } from "./protection.js";

export const BLOCKS_RESOURCE = defineResource("blocks", { needsEngine: true });
const BLOCK_DURATIONS = [[60, "1 minute"], [600, "10 minutes"], [3600, "1 hour"], [86_400, "1 day"], [604_800, "1 week"]];
const DEFAULT_BLOCK_SECONDS = 3600;
let isBlockFormPending = false;

export function EnforcementBadge({ block }) {
  const { label, tone } = block?.isRemoved ? { label: "released" } : describeEnforcement(block);
  return html`<${Badge} tone=${tone}>${label}<//>`;
}

export const UnblockButton = ({ block }) => html`
  <${CommandButton} name="Unblock ${block.host} (block ${block.id})" isDisabled=${block.isRemoved} command=${() => releaseBlock(block)}>Unblock<//>`;

const RuleDescription = ({ rule }) => html`${capitalizeText(rule.description)} <${Badge}>${rule.scope} scope<//>`;

const describeCause = ({ reason, detector }) => (detector === "operator" ? "manual block" : `${reason.split("; ")[0]} (${detector})`);

/** Return how the rule `rule` of /api/rules ended, or when it will. */
export const describeEnding = (rule) =>
  rule.released_at === null ? `until ${formatTime(rule.until)}` : `released at ${formatTime(rule.released_at)}: ${rule.release_reason}`;

const ACTIVE_BLOCK_COLUMNS = {
  Host: (block) => html`<${HostLink} host=${block.host} />`,
  State: (block) => html`<${EnforcementBadge} block=${block} />`,
  Rule: (block) => html`<${RuleDescription} rule=${block} /><p class="muted">${capitalizeText(describeCause(block))}</p>`,
  "Dropped packets": (block) => formatNumber(block.packets_dropped),
  "Time left": (block) => (block.isRemoved ? "-" : formatDuration(block.seconds_left)),
  Action: (block) => html`<${UnblockButton} block=${block} />`,
};

/** The active blocks for which `isIncluded` is true. */
export const ActiveBlocksCard = ({ isIncluded = () => true, pageSize, tools, children }) => html`
  <${Card} id="blocks" title="Active blocks" resource="blocks" tools=${tools} children=${children} renderContent=${({ blocks }) => html`
    <${Table} name="blocks" columns=${ACTIVE_BLOCK_COLUMNS} rows=${blocks.filter(isIncluded)} pageSize=${pageSize} emptyText="No block is active." />`} />`;

const RULE_HISTORY_COLUMNS = {
  Start: (rule) => formatTime(rule.at),
  Host: (rule) => html`<${HostLink} host=${rule.host} />`,
  Rule: (rule) => html`<${RuleDescription} rule=${rule} /><p class="muted">Block ${rule.id}: ${describeCause(rule)}</p>`,
  End: (rule) => html`${rule.released_at === null && html`<${EnforcementBadge} block=${findActiveBlock(rule.id)} />`} ${describeEnding(rule)}`,
};

export const RuleHistoryCard = () => html`
  <${Card} id="rules" title="All rules" resource="rules" renderContent=${({ items, next }) => html`
    <${Table} name="rules" columns=${RULE_HISTORY_COLUMNS} rows=${items} emptyText="No rule so far." />
    <${CursorPager} next=${next} label="rules" parameterName="rules_before" />`} />`;

/** The form for a manual block of `host`, or of the host that the user enters. */
export function BlockForm({ host }) {
  async function handleSubmit(event) {
    event.preventDefault();
    if (isBlockFormPending) return;
    const fields = new FormData(event.currentTarget);
    const selector = host ?? fields.get("host").trim();
    isBlockFormPending = true;
    await runCommand(`Block ${selector}`, () => blockHost(selector, Number(fields.get("seconds"))));
    isBlockFormPending = false;
  }
  return html`
    <form class="toolbar" id="block-form" aria-label="Manual block" onSubmit=${handleSubmit}>
      ${!host && html`<input name="host" required maxlength="64" aria-label="Host to block" placeholder="IP address, MAC or SWITCH:PORT" />`}
      <select name="seconds" aria-label="Duration of the block">
        ${BLOCK_DURATIONS.map(([seconds, label]) => html`<option value=${seconds} defaultSelected=${seconds === DEFAULT_BLOCK_SECONDS}>${label}</option>`)}
      </select>
      <button onClick=${(event) => event.detail > 1 && event.preventDefault()}>Block ${host ?? "host"}</button>
    </form>`;
}
