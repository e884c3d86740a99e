// The operator's commands. Each names its subject, reports its result, and returns the command that undoes it.

import { sendRequest } from "./api.js";
import { capitalizeText, formatCount, formatDuration } from "./format.js";
import { COMMAND_TIMEOUT_MS, MAX_NOTIFICATIONS, NOTIFICATION_MS } from "./parameters.js";
import { restartPolling } from "./polling.js";
import { state, updateState } from "./state.js";

export const VERDICT_NAMES = { benign: "false alarm", attack: "confirmed attack" };
let lastNotificationId = 0;

const postCommand = (path, body) => sendRequest(path, { body, timeout: COMMAND_TIMEOUT_MS });

export function dismissNotification(id) {
  updateState({ notifications: state.notifications.filter((notification) => notification.id !== id) });
}

export function showNotification(notification) {
  const id = ++lastNotificationId;
  updateState({ notifications: [...state.notifications, { ...notification, id }].slice(-MAX_NOTIFICATIONS) });
  if (notification.tone !== "bad") setTimeout(dismissNotification, NOTIFICATION_MS, id);
}

/** Run the async function `command`, which returns {text, undo}, and show the result of the action `name`. */
export async function runCommand(name, command) {
  try {
    showNotification({ tone: "good", ...(await command()) });
  } catch (error) {
    showNotification({ tone: "bad", text: `${name} failed: ${error.message}` });
  }
  restartPolling();
}

const describeChanges = ({ released, message }) =>
  (released.length ? ` Released ${formatCount(released.length, "rule")}.` : "") +
  (message ? ` ${capitalizeText(message).replace(/\.?$/, ".")}` : "");

// Tries all `blocks` before it throws. A rule that the engine has already installed again counts as restored.
async function restoreBlocks(blocks) {
  const errors = [];
  for (const { id, rule } of blocks) {
    try {
      await postCommand("blocks/restore", { id });
    } catch (error) {
      const { blocks: activeBlocks } = await sendRequest("blocks");
      if (!activeBlocks.some((block) => JSON.stringify(block.rule) === JSON.stringify(rule))) errors.push(error);
    }
  }
  if (errors.length) throw new Error(errors[0].message + (errors.length > 1 ? `, and ${errors.length - 1} more` : ""));
}

export async function blockHost(host, seconds) {
  const result = await postCommand("blocks", { who: host, seconds });
  return {
    text: `Blocked ${host} for ${formatDuration(seconds)}.${describeChanges(result)}`,
    async undo() {
      for (const { id } of result.blocked) await postCommand("unblock", { who: String(id) });
      await restoreBlocks(result.released);
      return { text: `Removed the manual block of ${host}.` };
    },
  };
}

/** Release `block`, or all blocks if it is null. */
export async function releaseBlock(block) {
  const { released, message } = await postCommand("unblock", block ? { who: String(block.id) } : { all: true });
  const subject = block ? `block ${block.id} of ${block.host}` : formatCount(released.length, "block");
  return {
    text: `Released ${subject}. ${message}`.trim(),
    async undo() {
      await restoreBlocks(released);
      return { text: `Restored ${subject}.` };
    },
  };
}

/** Set the verdict on the alert or label query `id`, described by `subject`. A null `verdict` withdraws it. */
export async function setVerdict(id, subject, verdict, previousVerdict) {
  const result = await (verdict ? postCommand("feedback", { id, verdict }) : postCommand("verdicts/withdraw", { id }));
  const summary = verdict ? `Marked ${subject} as ${verdict === "attack" ? "an attack" : "benign"}.` : `Withdrew the verdict on ${subject}.`;
  return {
    text: summary + (verdict ? describeChanges(result) : ""),
    async undo() {
      const { text } = await setVerdict(id, subject, previousVerdict, verdict);
      await restoreBlocks(result.released.filter(({ until }) => until > Date.now() / 1000));
      return { text };
    },
  };
}

/** Activate `model`, a row of /api/models, or with `isRollback` the version that preceded it. */
export async function changeModelVersion({ detector, version }, isRollback) {
  const findCurrentVersion = (models) => models.find((model) => model.detector === detector && model.current).version;
  const previousVersion = findCurrentVersion(state.data.models.models);
  const { models } = await (isRollback ? postCommand("models/undo", { version }) : postCommand("models/rollback", { version, detector }));
  return {
    text: `${isRollback ? `Rolled back update ${version}: ` : ""}${detector} now runs version ${findCurrentVersion(models)}.`,
    async undo() {
      await postCommand("models/rollback", { version: previousVersion, detector });
      return { text: `${detector} runs version ${previousVersion} again.` };
    },
  };
}
