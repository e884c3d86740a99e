"""The aggregation of flows into USAGE rows, and the stored usual rates."""

import numpy as np
import pytest

from detectors.anomaly.aggregation import UsageAggregator
from detectors.baseline import usage_parameters
from detectors.baseline.usage import MEASURES, USAGE, UsageBaseline
from detectors.contract import ScoredFlows
from detectors.flows.addresses import parse_ip
from detectors.flows.records import TCP
from tests.unit.adaptation.samples import make_flows

_NEW_CONNECTION = {"proto": TCP, "dport": 445, "src_lo": 1, "dst_lo": 2, "served": True, "new_packets": 5}


def make_batch(count, score=0.0, **fields):
    flows = make_flows(count, **_NEW_CONNECTION | {"is_first_score": True, "new_connections": 1} | fields)
    return ScoredFlows("hybrid", flows, np.full(count, score, np.float32))


def aggregate_windows(batches_by_window):
    """Return the rows of the last of the windows, each of which is a list of batches."""
    aggregator = UsageAggregator(20)
    for window, batches in enumerate(batches_by_window):
        aggregator.add_scores(20 * window + 1, batches)
    return aggregator.add_scores(20 * len(batches_by_window), [])


def get_counts(row, field="counts"):
    return dict(zip(MEASURES, row[field].tolist(), strict=True))


def make_rows(connections, service=TCP << 16 | 445, ip="10.0.0.1"):
    rows = np.zeros(np.broadcast(connections, service).size, USAGE)
    rows["sustained"][:, 0], rows["service"], rows["src_lo"] = connections, service, parse_ip(ip)[1]
    return rows


def test_row_counts_connections_targets_and_open_connections():
    rescored = {"is_first_score": False, "new_connections": 0, "dst_lo": 9}
    (row,) = aggregate_windows(
        [
            [make_batch(1)],
            [
                make_batch(4, dst_lo=[2, 3, 3, 3], new_bytes=100, new_reverse_bytes=900),
                make_batch(2, previous_score_time=[15, 21], **rescored),  # one connection, scored twice
            ],
        ]
    )
    expected = {"connections": 4, "targets": 2, "new_targets": 1, "open_connections": 1}
    assert get_counts(row) == expected | {"packets": 30, "bytes": 4000}
    assert (row["dst_lo"], row["top_connections"]) == (3, 3)


@pytest.mark.parametrize("seed", range(5))
def test_sustained_count_is_second_lowest_of_seven_windows(seed):
    rng = np.random.default_rng(seed)
    counts = [*(rng.integers(1, 50, 20) * (rng.random(20) < 0.85)), 7]
    (row,) = aggregate_windows([[make_batch(count)] for count in map(int, counts)])
    assert get_counts(row, "sustained")["connections"] == sorted(counts[-7:])[1]
    assert get_counts(row, "recent")["connections"] == min(counts[-2:])


def test_known_attacks_and_retries_during_outage_are_not_counted():
    batches = [make_batch(2), make_batch(50, score=0.99), make_batch(50, served=False)]
    (row,) = aggregate_windows([[*batches, make_batch(3, served=False, dst_lo=7)]])
    assert get_counts(row)["connections"] == 5


def test_spoofed_address_has_own_row():
    rows = aggregate_windows([[make_batch(2, port=1), make_batch(90, port=2)]])
    assert dict(zip(rows["port"].tolist(), rows["counts"][:, 0].tolist(), strict=True)) == {1: 2, 2: 90}


def test_single_host_raises_usual_rate_only_to_headroom():
    usage = UsageBaseline()
    usage.learn_rows(make_rows(6), 0, is_warm_up=True)
    for connections in range(6, 600, 20):  # an hour
        usage.learn_rows(make_rows(connections), 6, is_warm_up=False)
    assert usage.list_usual_rates()[0]["connections"] == pytest.approx(2 * (6 + 4) - 4, abs=1)


def test_saved_rates_load_unchanged():
    usage, restored = UsageBaseline(), UsageBaseline()
    usage.learn_rows(make_rows([9, 30], [TCP << 16 | 22, 1 << 16]), 0, is_warm_up=True)
    restored.load_arrays(usage.to_arrays())
    for ip in (None, "10.0.0.1"):
        rates = [(row["service"], row["connections"]) for row in restored.list_usual_rates(ip)]
        assert rates == [("icmp", 30), ("tcp/22", 9)]
    assert restored.list_usual_rates("10.0.0.2") == []


@pytest.mark.parametrize("name", UsageBaseline().to_arrays())
def test_damaged_array_raises_value_error(name):
    usage = UsageBaseline()
    usage.learn_rows(make_rows([9, 30], [1, 2]), 0, is_warm_up=True)
    for replacement in ({}, {name: np.zeros((2, 2, 2))}, {name: np.full(1, np.nan)}):
        arrays = {key: array for key, array in usage.to_arrays().items() if key != name}
        with pytest.raises(ValueError, match="damaged"):
            UsageBaseline().load_arrays(arrays | replacement)


def test_full_tables_evict_least_recently_learned_rows(monkeypatch):
    monkeypatch.setattr(usage_parameters, "MAX_SERVICES", 8)
    usage = UsageBaseline()
    for usage.window_count in range(1, 6):
        services = TCP << 16 | np.append(100 * usage.window_count + np.arange(5), 22)
        usage.learn_rows(make_rows(9, services), 0, is_warm_up=True)
    names = {row["service"] for row in usage.list_usual_rates()}
    assert len(names) == 8 and {"tcp/22", "tcp/500"} <= names
    assert not usage.get_usual_rates(make_rows(0, TCP << 16 | 100)).any()
