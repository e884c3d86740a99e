// The network as a map, with the switches on an inner ring and their hosts on an outer ring, or as a list.

import { HostLink, html, Placeholder } from "./components.js";
import { compareNames, formatCount, getHostName } from "./format.js";
import { MAX_MAP_NODES, MIN_MAP_WIDTH_PIXELS } from "./parameters.js";
import { describeEnforcement, findActiveBlock } from "./protection.js";
import { EnforcementBadge } from "./rules.js";
import { buildLink } from "./state.js";

const [WIDTH, HEIGHT] = [640, 400];
const [HOST_RING_RADIUS_X, HOST_RING_RADIUS_Y, SWITCH_RING_SCALE] = [235, 160, 0.48];

const listSwitchHosts = (hosts, switchId) => hosts.filter((host) => String(host.switch) === switchId);
const formatSwitchName = (id) => (id.length > 4 ? `…${id.slice(-3)}` : `s${id}`);

// Returns the switch ids in depth-first order, so that linked switches are adjacent.
function sortSwitches(switches, links) {
  const visitedIds = new Set();
  function visitSwitch(id) {
    if (visitedIds.has(id) || !(id in switches)) return;
    visitedIds.add(id);
    for (const [first, second] of links.map((link) => link.map(([datapathId]) => String(datapathId)))) {
      if (first === id || second === id) visitSwitch(first === id ? second : first);
    }
  }
  Object.keys(switches).forEach(visitSwitch);
  return [...visitedIds];
}

function computeRingPosition(fraction, scale) {
  const angle = 2 * Math.PI * fraction;
  return { x: WIDTH / 2 + HOST_RING_RADIUS_X * scale * Math.sin(angle), y: HEIGHT / 2 - HOST_RING_RADIUS_Y * scale * Math.cos(angle) };
}

// Returns the position of each switch id and of each host object.
function computePositions(switchIds, hosts) {
  const groups = switchIds.map((id) => listSwitchHosts(hosts, id));
  const slotCount = groups.reduce((sum, group) => sum + Math.max(group.length, 1), 0);
  const positions = new Map();
  let firstSlot = 0;
  groups.forEach((group, switchIndex) => {
    const groupSlotCount = Math.max(group.length, 1);
    const scale = switchIds.length > 1 ? SWITCH_RING_SCALE : 0;
    positions.set(switchIds[switchIndex], computeRingPosition((firstSlot + groupSlotCount / 2) / slotCount, scale));
    group.forEach((host, index) => positions.set(host, computeRingPosition((firstSlot + index + 0.5) / slotCount, 1)));
    firstSlot += groupSlotCount;
  });
  return positions;
}

const Edge = ({ from, to, className }) =>
  from && to && html`<line class="edge ${className}" x1=${from.x} y1=${from.y} x2=${to.x} y2=${to.y} />`;

function HostNode({ host, position: { x, y } }) {
  const block = findActiveBlock(host.block);
  const { label, tone, isEnforced } = block ? describeEnforcement(block) : {};
  const name = getHostName(host);
  return html`
    <a class="host ${tone ?? ""}" href=${buildLink("/host", { host: name })} aria-label=${block ? `${name}, ${label}` : name} transform="translate(${x} ${y})">
      <title>${host.mac} at ${host.switch}:${host.port}${block && `: ${block.description}`}</title>
      <circle r="11" />
      ${block && html`<path d=${isEnforced ? "M-4 -4L4 4M4 -4L-4 4" : "M0 -5V1M0 5h0"} />`}
      <text y=${y < HEIGHT / 2 ? -17 : 27}>${name}</text>
    </a>`;
}

function NetworkMap({ switchIds, links, hosts }) {
  const positions = computePositions(switchIds, hosts);
  const connectedHosts = hosts.filter((host) => positions.has(host));
  const getSwitchPosition = (id) => positions.get(String(id));
  return html`
    <svg class="network-map" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="group" aria-label="Network map">
      ${links.map(([[first], [second]]) => html`<${Edge} className="trunk" from=${getSwitchPosition(first)} to=${getSwitchPosition(second)} />`)}
      ${connectedHosts.map((host) => html`<${Edge} className="" from=${getSwitchPosition(host.switch)} to=${positions.get(host)} />`)}
      ${switchIds.map((id) => html`
        <g class="switch" transform="translate(${positions.get(id).x} ${positions.get(id).y})">
          <title>Switch ${id}</title>
          <rect x="-22" y="-13" width="44" height="26" rx="6" />
          <text y="4">${formatSwitchName(id)}</text>
        </g>`)}
      ${connectedHosts.map((host) => html`<${HostNode} key=${buildHostKey(host)} host=${host} position=${positions.get(host)} />`)}
    </svg>`;
}

const buildHostKey = (host) => `${host.switch}:${host.port} ${host.mac} ${host.ip}`;

const NetworkList = ({ switchIds, hosts }) => html`
  <div class="network-list">
    ${switchIds.toSorted(compareNames).map((id) => html`
      <h3>Switch ${id} <span class="muted">${formatCount(listSwitchHosts(hosts, id).length, "host")}</span></h3>
      <ul>
        ${listSwitchHosts(hosts, id).toSorted((a, b) => (a.block === null) - (b.block === null)).map((host) => html`
          <li key=${buildHostKey(host)}>
            <${HostLink} host=${getHostName(host)} /> ${host.block !== null && html`<${EnforcementBadge} block=${findActiveBlock(host.block)} />`}
          </li>`)}
      </ul>`)}
  </div>`;

export function Topology({ switches, links, hosts, hosts_left_out: omittedCount }) {
  const switchIds = sortSwitches(switches, links);
  if (!switchIds.length) return html`<${Placeholder}>No switch is connected.<//>`;
  const View = switchIds.length + hosts.length > MAX_MAP_NODES || innerWidth < MIN_MAP_WIDTH_PIXELS ? NetworkList : NetworkMap;
  return html`
    <${View} switchIds=${switchIds} links=${links} hosts=${hosts} />
    ${omittedCount > 0 && html`<a href="#/hosts">${formatCount(omittedCount, "more host")}</a>`}`;
}
