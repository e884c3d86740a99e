"""Compares the polls of a live replay with those of the virtual switch."""

import numpy as np
import polars as pl
import pytest

from detectors.flows.records import HEADERS
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.traces.trace import Trace
from topologies.scenarios import scenario

SPEED, TRACE_SECONDS = 10, 40
# Open vSwitch updates its counters every 0.1 s, and the clock runs on while a poll is answered.
TOLERANCE_SECONDS = 1.0 * SPEED
KEY_FIELDS = [name for name, _ in HEADERS if "mac" not in name] + ["opener", "reset"]


def build_trace():
    """Return the exchanges of a mixed scenario that end in its first TRACE_SECONDS."""
    exchanges = np.concatenate(list(scenario("office+web+dns+port-scan").iter_chunks()))
    attack_start = exchanges["start"][exchanges["label"] > 0].min()
    exchanges["start"] -= max(attack_start - TRACE_SECONDS / 2, 0)
    exchanges = exchanges[
        (exchanges["start"] >= 0) & (exchanges["start"] + exchanges["duration"] < TRACE_SECONDS)
    ]
    exchanges = exchanges[exchanges["packets"] + exchanges["reverse_packets"] < 200]
    return Trace("mixed", lambda: iter([exchanges]), len(exchanges), len(exchanges))


def read_virtual_counters(trace, address_map, now):
    """Return the packets and creation time of each entry of the virtual switch at `now`, by lab headers."""
    entries = address_map.map_records(VirtualSwitch(trace.iter_chunks(), 3600).poll_entries(now))
    return {
        key: (count, now - age)
        for key, (count, age) in zip(
            entries[KEY_FIELDS].tolist(), entries[["packets", "age"]].tolist(), strict=True
        )
    }


@pytest.mark.smoke
def test_each_live_poll_agrees_with_virtual_switch(ids_lab, tmp_path):
    trace, replays = build_trace(), []
    ids_lab.configure(mode="alert", detectors="hybrid", record_dir=tmp_path, idle_timeout=3600)
    ids_lab.replay(trace, SPEED, on_progress=replays.append)
    ids_lab.wait_until_scored()
    ids_lab.controller.stop()  # which closes the recording
    address_map = replays[0].host_mapping.address_map
    polls = pl.read_parquet(tmp_path / "*.parquet").partition_by("time")
    expected = read_virtual_counters(trace, address_map, TRACE_SECONDS)
    assert len(polls) >= 10 and len(expected) > 100

    for readings in polls:
        poll = readings.unique(KEY_FIELDS, keep="last")  # a late reply joins the next round
        now = poll["time"].dt.epoch("us")[0] / 1e6
        earlier, later = (
            read_virtual_counters(trace, address_map, max(now + offset, 0))
            for offset in (-TOLERANCE_SECONDS, TOLERANCE_SECONDS)
        )
        counts = dict(zip(poll.select(KEY_FIELDS).iter_rows(), poll["packets"], strict=True))
        assert earlier.keys() <= counts.keys() <= later.keys(), now
        for (key, count), age in zip(counts.items(), poll["age"], strict=True):
            assert earlier.get(key, (0,))[0] <= count <= later[key][0], (now, key)
            assert abs(now - age - later[key][1]) < TOLERANCE_SECONDS, (now, key)
    assert counts == {key: count for key, (count, _) in expected.items()}
