from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from detectors.flows.hash_table import HashTable, combine_hash, find_row, get_or_insert_row


@njit
def increment_counts(table, keys, now):
    for key in keys:
        row = get_or_insert_row(table, combine_hash(1, key), now)
        row.count, row.last_seen = row.count + 1, now


@njit
def get_counts(table, keys):
    return [find_row(table, combine_hash(1, key)).count for key in keys]


def insert_keys(table, keys, now):
    increment_counts(table.reserve_rows(now, len(keys)), np.asarray(keys, np.int64), float(now))


@given(st.lists(st.tuples(st.integers(0, 20_000), st.integers(1, 3000)), min_size=1, max_size=12))
def test_counts_are_exact_across_resizes(key_ranges):
    table, expected = HashTable([("count", "i8")], ttl_seconds=np.inf, max_rows=10**6), np.zeros(23_000, int)
    for first, length in key_ranges:
        insert_keys(table, range(first, first + length), 0)
        expected[first : first + length] += 1
    assert get_counts(table.arrays, np.arange(23_000)) == expected.tolist()


def test_eviction_bounds_size_and_retains_recently_seen_rows():
    table = HashTable([("count", "i8")], ttl_seconds=np.inf, max_rows=2000)
    for second in range(200):
        insert_keys(table, [-1, *range(1000 * second, 1000 * second + 1000)], second)
    assert len(table.arrays[1]) < 20_000
    assert get_counts(table.arrays, np.array([-1, 0, 199_999])) == [200, 0, 1]


def test_strict_table_never_exceeds_max_rows_and_retains_recently_seen_rows():
    table = HashTable([("count", "i8")], ttl_seconds=np.inf, max_rows=2000, strict=True)
    for second in range(50):
        insert_keys(table, [-1, *range(499 * second, 499 * second + 499)], second)
        assert len(table) == np.count_nonzero(table.arrays[0]["key"]) <= 2000
    assert get_counts(table.arrays, np.array([-1, 0, 499 * 50 - 1])) == [50, 0, 1]


def test_strict_table_rejects_reservation_above_max_reservation():
    table = HashTable([("count", "i8")], ttl_seconds=np.inf, max_rows=2000, strict=True)
    with pytest.raises(ValueError, match="row_count=501 exceeds max_reservation=500"):
        table.reserve_rows(0, 501)


def test_rebuild_in_place_evicts_expired_rows_and_finds_all_others():
    table = HashTable([("count", "i8")], ttl_seconds=3, max_rows=10**6)
    arrays = table.arrays
    for second in range(300):
        insert_keys(table, range(150 * second, 150 * second + 150), second)
        live_keys = np.arange(150 * max(second - 3, 0), 150 * second + 150)
        assert set(get_counts(table.arrays, live_keys)) == {1}
        assert len(table) == np.count_nonzero(table.arrays[0]["key"])
    assert table.arrays is arrays
    assert get_counts(table.arrays, np.array([0])) == [0]


@njit
def store_and_find(table, stored_keys, keys):
    for key in stored_keys:
        get_or_insert_row(table, key, 0.0)
    return [find_row(table, key).key for key in keys]


def test_keys_with_equal_slot_and_tag_have_separate_rows():
    keys = np.uint64([2**63 + 1, 2**63 + 3, 2**63 + 5])  # neither the slot nor the tag uses the low byte
    table = HashTable([], ttl_seconds=np.inf, max_rows=10)
    assert store_and_find(table.arrays, keys[:2], keys) == [*keys[:2], 0]


def test_deep_copy_is_independent_and_shares_its_arrays_with_the_copied_owner():
    table = HashTable([("count", "i8")], ttl_seconds=np.inf, max_rows=100)
    insert_keys(table, [1, 2], 0)
    copied_table, copied_arrays = deepcopy((table, table.arrays))
    insert_keys(copied_table, [2, 3], 1)
    assert get_counts(copied_arrays, np.arange(1, 4)) == [1, 2, 1]
    assert get_counts(table.arrays, np.arange(1, 4)) == [1, 1, 0]
