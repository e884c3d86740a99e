"""The controller's status in the Prometheus text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from detectors.events import EVENT_TYPES
from ryu_app.workers.requests import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render_metrics(status: Status) -> bytes:
    """Return `status` as the body of a Prometheus scrape."""
    return generate_latest(_StatusCollector(status))


@dataclass
class _StatusCollector(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        status, totals = self.status, self.status.totals
        yield Gauge("ryu_ids_ready", "1 while the engine is scoring", status.ready)
        yield Gauge("ryu_ids_enforcing", "1 in block mode, 0 in alert mode", status.mode == "block")
        yield Gauge("ryu_ids_faults", "Faults that `ryu-ids status` lists", len(status.faults))
        yield Gauge("ryu_ids_switches", "Connected switches", status.switches)
        yield Gauge(
            "ryu_ids_missing_switches", "Switches that have disconnected", len(status.missing_switches)
        )
        yield Gauge("ryu_ids_standby_switches", "Switches of another controller", status.standby_switches)
        yield Gauge("ryu_ids_hosts", "Known hosts", status.hosts)
        yield Gauge("ryu_ids_blocks", "Active blocks", status.blocks)
        yield Gauge(
            "ryu_ids_unenforced_blocks", "Blocks whose rule is not installed", status.unenforced_blocks
        )
        warmup_progress = status.warmup["progress"] if status.warmup else 0
        yield Gauge("ryu_ids_warmup_ratio", "Completed fraction of the anomaly warm-up", warmup_progress)
        yield Counter("ryu_ids_dropped_packets", "Packets that rules dropped", totals.packets_dropped)
        yield Counter("ryu_ids_polls", "Polls scored", totals.polls)
        yield Counter("ryu_ids_entries", "Flow entries in scored polls", totals.entries)
        yield Counter("ryu_ids_poll_seconds", "Time spent processing polls", totals.poll_seconds)
        yield Counter(
            "ryu_ids_flows_not_sampled", "Flows scored by the hybrid detector only", totals.flows_not_sampled
        )
        yield Counter(
            "ryu_ids_updates_refused", "Model updates rejected by validation", totals.updates_refused
        )
        yield from self._collect_labelled_metrics()

    def _collect_labelled_metrics(self) -> Iterator[Metric]:
        """Yield each series even before its first sample, because `increase()` ignores a series' start."""
        status, totals = self.status, self.status.totals
        event_counts = dict.fromkeys(EVENT_TYPES, 0) | totals.events
        yield _build_family(Counter, "ryu_ids_events", "Events reported", "type", event_counts)
        results = {"sent": totals.notifications_sent, "failed": totals.notifications_failed}
        yield _build_family(Counter, "ryu_ids_notifications", "Notifications", "result", results)
        series_names = ("packets", "flows", "dropped", *(f"score:{name}" for name in status.detectors))
        activity = dict.fromkeys(series_names, 0.0) | status.activity
        yield _build_family(
            Gauge, "ryu_ids_activity", "Last value of each dashboard series", "series", activity
        )
        zero_by_child = dict.fromkeys(("engine", "api", *status.detectors), 0)
        restart_counts = zero_by_child | {child.name: child.restarts for child in status.children}
        yield _build_family(Counter, "ryu_ids_restarts", "Child process restarts", "child", restart_counts)
        dropped_counts = zero_by_child | {child.name: child.shed for child in status.children}
        yield _build_family(
            Counter, "ryu_ids_shed", "Messages dropped from a child process's queue", "child", dropped_counts
        )


def _build_family(
    family_class: type[Counter | Gauge],
    name: str,
    help_text: str,
    label_name: str,
    values_by_label: Mapping[str, float],
) -> Metric:
    family = family_class(name, help_text, labels=[label_name])
    for label_value, value in values_by_label.items():
        family.add_metric([label_value], value)
    return family
