// The active blocks, the form for a manual block, and the history of all rules.

import { defineSearch } from "../api.js";
import { releaseBlock } from "../commands.js";
import { CommandButton, html } from "../components.js";
import { ActiveBlocksCard, BlockForm, BLOCKS_RESOURCE, RuleHistoryCard } from "../rules.js";
import { state } from "../state.js";

export const blocksPage = {
  title: "Blocks",
  defineResources: (query) => ({ blocks: BLOCKS_RESOURCE, rules: defineSearch("rules", { before: query.get("rules_before") }) }),
  renderPage: () => html`
    <${ActiveBlocksCard} tools=${html`
      <${CommandButton} name="Unblock all hosts" isDisabled=${!state.data.blocks?.blocks.length} command=${() => releaseBlock(null)}>Unblock all<//>`}>
      <${BlockForm} />
    <//>
    <${RuleHistoryCard} />`,
};
