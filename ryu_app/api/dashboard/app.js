// Entry point: routing by URL fragment, and the header, sign-in form and notifications around each page.

import { signIn, signOut } from "./api.js";
import { dismissNotification } from "./commands.js";
import { Badge, CommandButton, html } from "./components.js";
import { capitalizeText } from "./format.js";
import { blocksPage } from "./pages/blocks.js";
import { hostPage, hostsPage } from "./pages/hosts.js";
import { incidentsPage } from "./pages/incidents.js";
import { learningPage } from "./pages/learning.js";
import { overviewPage } from "./pages/overview.js";
import { verdictsPage } from "./pages/verdicts.js";
import { restartPolling } from "./polling.js";
import { describeProtection } from "./protection.js";
import { resetRowOrder, trackLayoutChanges } from "./stable_layout.js";
import { state, stateEvents, updateState } from "./state.js";
import { render } from "./vendor/preact.min.js";

const PAGES = new Map([
  ["/", overviewPage],
  ["/incidents", incidentsPage],
  ["/blocks", blocksPage],
  ["/hosts", hostsPage],
  ["/host", hostPage],
  ["/verdicts", verdictsPage],
  ["/learning", learningPage],
]);

function SignInForm() {
  function handleSubmit(event) {
    event.preventDefault();
    signIn(event.currentTarget.elements.token.value);
    restartPolling();
  }
  return html`
    <main>
      <form id="sign-in" class="card" onSubmit=${handleSubmit}>
        <h2>Sign in</h2>
        ${state.signInError && html`<p class="bad" role="alert">${state.signInError}</p>`}
        <p>Open the link that <code>ryu-ids dashboard</code> prints, or paste the token from <code>state_dir/token</code>.</p>
        <input name="token" type="password" aria-label="Token" autocomplete="off" required autofocus />
        <button>Sign in</button>
      </form>
    </main>`;
}

function Navigation() {
  const currentPath = PAGES.get(state.route.path).navigationPath ?? state.route.path;
  return html`
    <nav aria-label="Pages">
      ${[...PAGES].filter(([, page]) => !page.navigationPath).map(([path, { title }]) => html`
        <a href="#${path}" aria-current=${path === currentPath ? "page" : undefined}>${title}</a>`)}
    </nav>`;
}

function NotificationItem({ id, tone, text, undo }) {
  async function undoCommand() {
    const result = await undo();
    dismissNotification(id);
    return result;
  }
  return html`
    <li class="banner toolbar ${tone}">
      <p>${text}</p>
      <span class="button-group">
        ${undo && html`<${CommandButton} name="Undo: ${text}" command=${undoCommand}>Undo<//>`}
        <button type="button" aria-label="Dismiss: ${text}" onClick=${({ detail }) => detail > 1 || dismissNotification(id)}>Dismiss</button>
      </span>
    </li>`;
}

function Application() {
  const logo = html`<h1><img src="icon.svg" alt="" />ryu-ids</h1>`;
  if (state.isSignedOut) return html`<header>${logo}</header><${SignInForm} />`;
  const { label, tone, text } = describeProtection();
  const faults = state.statusError ? [] : (state.status?.faults ?? []);
  return html`
    <header>
      ${logo}
      <span id="state" role="status"><${Badge} tone=${tone}>${label}<//></span>
      <${Navigation} />
      <button type="button" onClick=${() => signOut()}>Sign out</button>
    </header>
    <div id="protection" class="banner ${tone}">
      <p>${text}</p>
      ${faults.map((fault) => html`<p role="alert"><b>Fault:</b> ${capitalizeText(fault)}</p>`)}
    </div>
    <main key=${state.route.path} class=${state.statusError ? "stale" : ""}>${PAGES.get(state.route.path).renderPage(state.route.query)}</main>
    <ul id="notifications" aria-live="polite">
      ${state.notifications.map((notification) => html`<${NotificationItem} key=${notification.id} ...${notification} />`)}
    </ul>`;
}

function renderApplication() {
  trackLayoutChanges(() => render(html`<${Application} />`, document.getElementById("app")));
  const pageTitle = state.route.query.get("host") ?? PAGES.get(state.route.path).title;
  document.title = `${state.isSignedOut ? "Sign in" : `${pageTitle} · ${describeProtection().label}`} · ryu-ids`;
}

function handleNavigation() {
  if (location.hash.startsWith("#token=")) {
    signIn(new URLSearchParams(location.hash.slice(1)).get("token"));
    history.replaceState(null, "", location.pathname); // removes the token from the address bar and the history
  } else if (!sessionStorage.getItem("token")) {
    state.isSignedOut = true;
  }
  const [requestedPath, queryText] = location.hash.slice(1).split("?");
  const query = new URLSearchParams(queryText);
  const isValid = PAGES.has(requestedPath) && (requestedPath !== "/host" || query.get("host"));
  const path = isValid ? requestedPath : "/";
  resetRowOrder();
  updateState({ route: { path, query }, data: {}, dataErrors: {}, pageIndices: {} });
  for (const form of document.querySelectorAll("form[data-filters]")) form.reset(); // to the values in the URL
  restartPolling(PAGES.get(path).defineResources(query));
}

stateEvents.addEventListener("change", renderApplication);
addEventListener("hashchange", handleNavigation);
document.addEventListener("visibilitychange", () => {
  updateState({ status: null }); // a hidden tab does not poll, so its status is unknown
  restartPolling();
});
handleNavigation();
