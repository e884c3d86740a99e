// Generic components. Preact renders strings as text nodes, so data from the network cannot become markup.

import { runCommand, showNotification } from "./commands.js";
import { PAGE_SIZE } from "./parameters.js";
import { stabilizeRows, wasJustDisplaced } from "./stable_layout.js";
import { buildLink, state, updateState } from "./state.js";
import htm from "./vendor/htm.min.js";
import { h } from "./vendor/preact.min.js";

// htm caches static subtrees unless `this[0]` says otherwise, and the components here read the global state.
export const html = htm.bind(function createElement(...args) {
  this[0] = 3;
  return h(...args);
});

const pendingCommandNames = new Set();

export const Badge = ({ tone = "muted", children }) => html`<span class="badge ${tone}">${children}</span>`;

export const HostLink = ({ host }) => html`<a class="host-link" href=${buildLink("/host", { host })}>${host}</a>`;

export const Placeholder = ({ children }) => html`<p class="muted">${children}</p>`;

/** A titled section. With `resource`, it shows `renderContent(response)` and any error of that resource. */
export function Card({ id, title, subtitle, tools, resource, renderContent, children }) {
  const [response, errorMessage] = [state.data[resource], state.dataErrors[resource]];
  const showError = errorMessage && !(response && state.statusError); // the page header reports that
  return html`
    <section class="card" id=${id} aria-label=${title}>
      <div class="toolbar">
        <h2>${title} ${subtitle && html`<small class="muted">${subtitle}</small>`}</h2>
        ${tools}
      </div>
      ${children}
      ${showError && html`<p class="bad" role="alert">${response ? "Out of date" : "Unavailable"}: ${errorMessage}.</p>`}
      ${resource && (response ? renderContent(response) : !errorMessage && html`<${Placeholder}>Loading…<//>`)}
    </section>`;
}

/** A button that runs `command`. `name` is its accessible name, which starts with its label and names the subject. */
export function CommandButton({ name, command, isDisabled, children }) {
  const isInactive = Boolean(isDisabled) || pendingCommandNames.has(name);
  async function handleClick({ detail: clickCount, currentTarget }) {
    if (isInactive || clickCount > 1) return;
    if (clickCount && wasJustDisplaced(currentTarget)) {
      return showNotification({ tone: "warn", text: "The page changed just before your click, so nothing was done." });
    }
    pendingCommandNames.add(name);
    updateState();
    await runCommand(name, command);
    pendingCommandNames.delete(name);
    updateState();
  }
  // Unlike `disabled`, `aria-disabled` keeps the keyboard focus on the button.
  return html`<button type="button" data-command aria-label=${name} title=${name} aria-disabled=${String(isInactive)} onClick=${handleClick}>${children}</button>`;
}

/** A paged table of `rows`, which have an `id`. `columns` maps each heading to a function that renders its cell. */
export function Table({ name, columns, rows, emptyText, pageSize = PAGE_SIZE }) {
  const pageCount = Math.ceil(rows.length / pageSize);
  const pageIndex = Math.max(0, Math.min(state.pageIndices[name] ?? 0, pageCount - 1));
  const listName = `${name}-${pageIndex}`;
  const visibleRows = stabilizeRows(listName, rows.slice(pageIndex * pageSize, (pageIndex + 1) * pageSize));
  if (!visibleRows.length) return html`<${Placeholder}>${emptyText}<//>`;

  const renderPageButton = (label, index) => {
    const isValid = index >= 0 && index < pageCount;
    const showPage = () => isValid && updateState({ pageIndices: { ...state.pageIndices, [name]: index } });
    return html`<button type="button" aria-label="${label} page of ${name}" aria-disabled=${String(!isValid)} onClick=${showPage}>${label}</button>`;
  };
  return html`
    <table data-list=${listName} class=${name}>
      <thead><tr>${Object.keys(columns).map((heading) => html`<th scope="col">${heading}</th>`)}</tr></thead>
      <tbody>
        ${visibleRows.map((row) => html`
          <tr key=${row.id} data-row=${row.id} class=${row.isRemoved ? "muted" : ""}>
            ${Object.entries(columns).map(([heading, renderCell]) => html`<td data-label=${heading}>${renderCell(row)}</td>`)}
          </tr>`)}
      </tbody>
    </table>
    ${pageCount > 1 && html`
      <div class="pager">
        ${renderPageButton("Previous", pageIndex - 1)}
        <span class="muted">Page ${pageIndex + 1} of ${pageCount}</span>
        ${renderPageButton("Next", pageIndex + 1)}
      </div>`}`;
}

/** Return `rows` with their indices as ids, for a table without buttons. */
export const addIndexIds = (rows) => rows.map((row, id) => ({ ...row, id }));

/** Links to the newest page and to the page at the cursor `next`, which the URL stores as `parameterName`. */
export function CursorPager({ next, label, parameterName = "before" }) {
  const { path, query } = state.route;
  const buildPageLink = (cursor) => buildLink(path, { ...Object.fromEntries(query), [parameterName]: cursor });
  return (query.has(parameterName) || next !== null) && html`
    <div class="pager">
      ${query.has(parameterName) && html`<a class="button" href=${buildPageLink(null)}>Newest ${label}</a>`}
      ${next !== null && html`<a class="button" href=${buildPageLink(next)}>Older ${label}</a>`}
    </div>`;
}

/** A form whose fields become the query parameters of the current page. */
export function FilterForm({ label, children }) {
  const applyFilters = (event) => {
    event.preventDefault();
    location.hash = buildLink(state.route.path, Object.fromEntries(new FormData(event.currentTarget)));
  };
  const handleChange = (event) => event.target.tagName === "SELECT" && applyFilters(event);
  return html`<form class="toolbar" data-filters aria-label=${label} onSubmit=${applyFilters} onChange=${handleChange}>${children}</form>`;
}

/** A select for the query parameter `name`. `options` has [value, label] pairs. */
export function FilterSelect({ name, label, options, defaultValue = "" }) {
  const selectedValue = state.route.query.get(name) ?? defaultValue;
  return html`
    <select name=${name} aria-label=${label}>
      ${options.map(([value, text]) => html`<option key=${value} value=${value} defaultSelected=${value === selectedValue}>${text}</option>`)}
    </select>`;
}

export const SearchInput = ({ label, placeholder }) => html`
  <input type="search" name="search" maxlength="100" aria-label=${label} placeholder=${placeholder} defaultValue=${state.route.query.get("search") ?? ""} />
  <button>Search</button>`;
