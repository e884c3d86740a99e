"""Reservoir sampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.flows.records import Flows
from detectors.reservoir import Reservoir
from tests.unit.adaptation.samples import make_flows


@given(st.lists(st.integers(0, 400), min_size=1).filter(sum))
def test_reservoir_is_bounded_and_preserves_order(sizes):
    reservoir = Reservoir(20, np.random.default_rng(0), Flows.concatenate)
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        reservoir.add(make_flows(size, timestamp=np.arange(end - size, end)))
    times = reservoir.take_sample().rows["timestamp"]
    assert len(times) == min(20, sum(sizes)) and np.all(np.diff(times) > 0) and not reservoir


def test_reservoir_sample_is_uniform_over_time():
    reservoir = Reservoir(200, np.random.default_rng(0), Flows.concatenate)
    for now in range(100):
        reservoir.add(make_flows(500, timestamp=now))
    assert reservoir.take_sample().rows["timestamp"].mean() == pytest.approx(50, abs=6)


@pytest.mark.parametrize("batch_count", [1, 7, 500])
def test_stratified_reservoir_retains_lowest_keys_of_each_stratum(batch_count):
    values = np.arange(2000)
    reservoir = Reservoir(
        50, np.random.default_rng(0), np.concatenate, get_strata=lambda rows: rows % 100 == 0
    )
    for batch in np.array_split(values, batch_count):
        reservoir.add(batch)
    by_key = values[np.random.default_rng(0).random(len(values)).argsort()]
    expected = [*by_key[by_key % 100 != 0][:50], *by_key[by_key % 100 == 0]]
    assert reservoir.take_sample().tolist() == expected
