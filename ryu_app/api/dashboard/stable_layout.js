// Ensures that a click reaches the row that the user aimed at, although the page updates continuously.

import { DISPLACED_BUTTON_MS, ROW_ORDER_HOLD_MS } from "./parameters.js";

const renderedRowsByList = new Map();
const displacementTimes = new WeakMap(); // by button
let lastPointerEvent = { listName: null, time: 0 };

for (const eventType of ["pointermove", "pointerdown"]) {
  document.addEventListener(eventType, ({ target }) => {
    lastPointerEvent = { listName: target.closest?.("[data-list]")?.dataset.list, time: performance.now() };
  });
}

export const resetRowOrder = () => renderedRowsByList.clear();

/**
 * Return `rows`, which have an `id`, in the order in which to render them in the list `listName`.
 * While the pointer is active in the list, existing rows keep their indices and new rows are appended. A row
 * that was removed remains, with `isRemoved`, for that time or while it has the keyboard focus.
 */
export function stabilizeRows(listName, rows) {
  const previousRows = renderedRowsByList.get(listName) ?? [];
  const rowsById = new Map(rows.map((row) => [row.id, row]));
  const getCurrentRow = (row) => rowsById.get(row.id) ?? { ...row, isRemoved: true };
  let orderedRows = [...rows];
  if (lastPointerEvent.listName === listName && performance.now() - lastPointerEvent.time < ROW_ORDER_HOLD_MS) {
    const previousIds = new Set(previousRows.map((row) => row.id));
    orderedRows = [...previousRows.map(getCurrentRow), ...rows.filter((row) => !previousIds.has(row.id))];
  } else {
    const focusedId = document.activeElement?.closest(`[data-list="${listName}"] [data-row]`)?.dataset.row;
    const index = previousRows.findIndex((row) => String(row.id) === focusedId && !rowsById.has(row.id));
    if (index >= 0) orderedRows.splice(index, 0, getCurrentRow(previousRows[index]));
  }
  renderedRowsByList.set(listName, orderedRows);
  return orderedRows;
}

const measureButtons = () =>
  [...document.querySelectorAll("button[data-command]")].map((button) => ({ button, box: button.getBoundingClientRect() }));

const isOverlapping = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Call `renderPage`, restore the keyboard focus, and record each button that moved onto another's position. */
export function trackLayoutChanges(renderPage) {
  const previousLayout = measureButtons();
  const previousBoxes = new Map(previousLayout.map(({ button, box }) => [button, box]));
  const focusedElement = document.activeElement;
  renderPage();
  // Moving an element in the DOM removes its focus.
  if (focusedElement?.isConnected && document.activeElement === document.body) focusedElement.focus({ preventScroll: true });
  for (const { button, box } of measureButtons()) {
    if (previousBoxes.get(button)?.top === box.top) continue;
    if (previousLayout.some((previous) => previous.button !== button && isOverlapping(previous.box, box))) {
      displacementTimes.set(button, performance.now());
    }
  }
}

/** Return whether `button` replaced another one too recently for the user to have noticed. */
export const wasJustDisplaced = (button) => performance.now() - (displacementTimes.get(button) ?? -Infinity) < DISPLACED_BUTTON_MS;
