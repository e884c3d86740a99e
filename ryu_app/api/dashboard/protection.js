// Derives what is protected from the status. Anything that the controller has not confirmed counts as unknown.

import { formatCount, formatDuration } from "./format.js";
import { state } from "./state.js";

/** Return the `label`, `tone` and explanatory `text` of the current protection. */
export function describeProtection() {
  const { status, statusError } = state;
  if (statusError) {
    const text = `The controller does not answer (${statusError}). Assume that attacks are not detected. This page is out of date.`;
    return { label: "Not responding", tone: "bad", text };
  }
  if (!status) return { label: "Connecting", tone: "muted", text: "Waiting for the controller." };

  const sentences = [];
  if (status.missing_switches.length) {
    const ids = status.missing_switches.join(", ");
    sentences.push(`Hosts at disconnected ${status.missing_switches.length > 1 ? "switches" : "switch"} ${ids} are not protected.`);
  }
  if (status.unenforced_blocks) sentences.push(`${formatCount(status.unenforced_blocks, "block is", "blocks are")} not confirmed by a switch.`);
  const isDegraded = sentences.length > 0 || status.faults.length > 0;
  if (status.standby_switches) sentences.push(`Another controller enforces on ${formatCount(status.standby_switches, "switch", "switches")}.`);
  const buildResult = (label, tone, text) => ({ label, tone, text: [text, ...sentences].join(" ") });

  if (!status.ready) return buildResult("Not protecting", "bad", "The engine is starting or not responding, so attacks are not detected.");
  if (!status.switches && status.standby_switches) return buildResult("Standby", "warn", "This controller enforces on no switch.");
  if (!status.switches) return buildResult("Not protecting", "bad", "No switch is connected.");
  if (status.warmup && !status.warmup.ready) sentences.push(`Anomaly detection is warming up: ${describeWarmup(status.warmup)}.`);
  const coverage = formatCount(status.switches, "switch", "switches");
  if (status.mode !== "block") return buildResult("Alerts only", "warn", `Detection is active on ${coverage}, but alert mode blocks nothing.`);
  return buildResult(isDegraded ? "Partly protecting" : "Protecting", isDegraded ? "warn" : "good", `Detection and blocking are active on ${coverage}.`);
}

export const describeWarmup = ({ progress, remaining_seconds: seconds }) =>
  `${Math.floor(100 * progress)}% done, needs about ${formatDuration(seconds)} more of traffic`;

/** Return the active block `blockId`, if the last response of /api/blocks has it. */
export const findActiveBlock = (blockId) => state.data.blocks?.blocks.find(({ id }) => id === blockId);

/** Return the `label` and `tone` for the active `block`, and whether a switch confirms it (`isEnforced`). */
export function describeEnforcement(block) {
  if (!block || state.statusError || state.dataErrors.blocks || !state.status?.ready) return { label: "unconfirmed", tone: "warn" };
  if (!block.enforced) return { label: `would ${block.rule.action}`, tone: "warn" };
  if (!block.confirmed || state.status.missing_switches.includes(block.rule.switch)) return { label: "not enforced", tone: "warn" };
  return { label: block.rule.action === "drop" ? "blocked" : "limited", tone: "bad", isEnforced: true };
}
