"""Today's usual Ryu ML app, to measure against: `ryu-manager benchmarks.baseline`.

It takes a packet-in and adds a rule for each connection, polls with Ryu's own parser, works out features
for each entry, and scores them with one `predict` of a 10-tree forest. It only counts what it finds.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ryu_app import framework
from ryu_app.framework import events, handler, hub, ofp, parser

log = logging.getLogger(__name__)
packet_library = framework.import_framework_module("lib.packet.packet")

POLL_INTERVAL = 1.0
IDLE_TIMEOUT = 15


def extract_features(
    protocol: int, sport: int, dport: int, packets: int, size: int, seconds: float
) -> list[float]:
    """Return the feature vector of a flow entry with `packets` packets of `size` bytes in `seconds`."""
    seconds = max(seconds, 0.001)
    rates = [packets / seconds, size / seconds, size / max(packets, 1)]
    return [protocol, sport, dport, packets, size, seconds, *rates]


def train_forest() -> RandomForestClassifier:
    """Fit a forest to synthetic flows. Only its scoring cost matters here."""
    rng, rows = np.random.default_rng(0), []
    labels = rng.integers(0, 2, 2000)
    for attack in labels:
        packets = 1 + int(rng.exponential(2 if attack else 40))
        size = packets * int(rng.integers(54, 200 if attack else 1500))
        sport, dport = rng.integers(1, 65536, 2).tolist()
        rows.append(extract_features(6, sport, dport, packets, size, rng.exponential(10)))
    return RandomForestClassifier(n_estimators=10, random_state=0).fit(rows, labels)


def score_flow_stats(forest: RandomForestClassifier, stats: Sequence[Any]) -> Any:
    """Return the class that `forest` predicts for each flow entry in `stats`."""
    rows = []
    for stat in stats:
        match = dict(stat.match.items())
        sport, dport = (match.get(f"tcp_{end}") or match.get(f"udp_{end}", 0) for end in ("src", "dst"))
        seconds = stat.duration_sec + stat.duration_nsec / 1e9
        rows.append(
            extract_features(
                match.get("ip_proto", 0), sport, dport, stat.packet_count, stat.byte_count, seconds
            )
        )
    return forest.predict(rows) if rows else np.zeros(0)


def build_connection_match(packet: Any) -> dict[str, Any] | None:
    """Return the 5-tuple match fields of `packet`, or None if it is not IPv4."""
    layers = {layer.protocol_name: layer for layer in packet if hasattr(layer, "protocol_name")}
    if not (ip := layers.get("ipv4")):
        return None
    match = {"eth_type": 0x0800, "ipv4_src": ip.src, "ipv4_dst": ip.dst, "ip_proto": ip.proto}
    for name in layers.keys() & {"tcp", "udp"}:
        match |= {f"{name}_src": layers[name].src_port, f"{name}_dst": layers[name].dst_port}
    return match


class Baseline(framework.App):
    """A learning switch that installs one flow entry for each connection and scores every poll."""

    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.forest = train_forest()
        self.datapaths: dict[int, Any] = {}
        self.ports: dict[tuple[int, str], int] = {}
        self.replies: dict[int, list[Any]] = {}

    def start(self) -> None:
        super().start()
        self.threads.append(hub.spawn(self.poll_switches))
        log.info("baseline is ready")

    def poll_switches(self) -> None:
        while self.is_active:
            for datapath in list(self.datapaths.values()):
                datapath.send_msg(parser.OFPFlowStatsRequest(datapath))
            hub.sleep(POLL_INTERVAL)

    @handler.set_ev_cls(events.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def handle_switch_features(self, event: Any) -> None:
        datapath = self.datapaths[event.msg.datapath_id] = event.msg.datapath
        self.add_flow(datapath, 0, {}, [parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)])
        log.info("switch %d is ready", event.msg.datapath_id)

    @handler.set_ev_cls(events.EventOFPPacketIn, handler.MAIN_DISPATCHER)
    def handle_packet_in(self, event: Any) -> None:
        message, datapath = event.msg, event.msg.datapath
        packet, in_port = packet_library.Packet(message.data), message.match["in_port"]
        self.ports[datapath.id, packet[0].src] = in_port
        out_port = self.ports.get((datapath.id, packet[0].dst), ofp.OFPP_FLOOD)
        actions = [parser.OFPActionOutput(out_port)]
        if out_port != ofp.OFPP_FLOOD and (match := build_connection_match(packet)):
            self.add_flow(datapath, 1, match, actions, idle_timeout=IDLE_TIMEOUT)
        datapath.send_msg(parser.OFPPacketOut(datapath, ofp.OFP_NO_BUFFER, in_port, actions, message.data))

    @handler.set_ev_cls(events.EventOFPFlowStatsReply, handler.MAIN_DISPATCHER)
    def handle_flow_stats(self, event: Any) -> None:
        message, switch = event.msg, event.msg.datapath.id
        self.replies.setdefault(switch, []).extend(message.body)
        if not message.flags & ofp.OFPMPF_REPLY_MORE:
            predictions = score_flow_stats(self.forest, self.replies.pop(switch))
            log.info("scored %d entries, and %d look like attacks", len(predictions), predictions.sum())

    def add_flow(self, datapath: Any, priority: int, match: Any, actions: Any, **options: int) -> None:
        instructions = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions)]
        options |= {"priority": priority}
        datapath.send_msg(
            parser.OFPFlowMod(datapath, match=parser.OFPMatch(**match), instructions=instructions, **options)
        )
