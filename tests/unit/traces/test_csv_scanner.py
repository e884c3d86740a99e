"""The compiled CSV scanner agrees with the standard library, and bounds its blocks."""

import csv
import io

import numpy as np
import pytest

from detectors.errors import InputError
from detectors.traces.csv_scanner import scan_rows
from detectors.traces.parameters import MAX_BLOCK_ROWS
from detectors.traces.text import limit_line_count

ZEEK_CSV = (
    "ts,src_ip,src_port,dst_ip,dst_port,proto,duration,conn_state,orig_bytes,resp_bytes\n"
    "1.5,10.0.0.1,40000,10.0.0.2,80,tcp,0.2,SF,100,900\n"
)


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_round_trip(seed):
    rng = np.random.default_rng(seed)
    numbers = (rng.normal(size=500) * 10.0 ** rng.integers(-7, 12, 500)).tolist()
    texts = [f"a{''.join(rng.choice(list('é,;"x '), rng.integers(12)))}z" for _ in numbers]
    output = io.StringIO()
    quoting = csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL
    csv.writer(output, quoting=quoting).writerows(zip(texts, texts, numbers, strict=True))
    (block,) = scan_rows(bytearray(output.getvalue(), "utf-8"), ",", False, {"text": 1, "number": 2}, (), ())
    assert block["text"].to_series().to_list() == texts
    assert block["number"].to_floats(False) == pytest.approx(numbers, rel=1e-12)


@pytest.mark.parametrize("cell", ["1.2.3", "1e", "1e-", "--1", "1 2", "1.64E+09", "0x10", "1" * 25, "."])
def test_cell_that_is_not_a_plain_decimal_stays_text(cell):
    (block,) = scan_rows(bytearray(f"1\n{cell}", "utf-8"), ",", False, {"x": 0}, (), ())
    assert block["x"].to_series().to_list() == ["1", cell]


@pytest.mark.parametrize("cell_count", [1, 31, 32, 33, 200])
def test_rows_of_any_width_keep_their_cells(cell_count):
    rows = [
        [str(7**row % 10**column)[: 1 + column % 17] for column in range(cell_count)] for row in range(90)
    ]
    text = bytearray("\n".join(",".join(row) + "," * (index % 70) for index, row in enumerate(rows)), "utf-8")
    (block,) = scan_rows(text, ",", False, {str(index): index for index in range(cell_count)}, (), ())
    columns = [cells.to_floats(False) for cells in block.values()]
    assert np.transpose(columns).tolist() == [list(map(float, row)) for row in rows]


def test_infinity_is_a_number():
    (block,) = scan_rows(bytearray(b"1\nInfinity\n-Infinity"), ",", False, {"x": 0}, (), ())
    assert block["x"].values.to_list() == [1, np.inf, -np.inf]


@pytest.mark.parametrize(
    "address", ["10.0.0", "10.0.0.1.2", "10.0.0.256", "10..0.1", "10.0.0.1x", "10.0.0-1"]
)
def test_malformed_ipv4_address_skips_its_row(trace_reader, address):
    trace, _ = trace_reader(ZEEK_CSV + ZEEK_CSV.splitlines()[1].replace("10.0.0.1", address))
    assert trace.skipped == {"unreadable src_ip": 1}


def test_blocks_are_bounded_by_rows():
    text = b"x\n" * (2 * MAX_BLOCK_ROWS + 1)
    blocks = scan_rows(bytearray(text), ",", False, {"x": 0}, (), ())
    assert [len(block["x"]) for block in blocks] == [MAX_BLOCK_ROWS, MAX_BLOCK_ROWS, 1]
    parts = list(limit_line_count(text))
    assert b"".join(parts) == text
    assert max(part.count(b"\n") for part in parts) <= MAX_BLOCK_ROWS


def test_blank_lines_are_not_rows(trace_reader):
    trace, _ = trace_reader(ZEEK_CSV + "\n" * 3_000_000 + ",,,\r\n" * 1000)
    assert trace.rows_read == 1


def test_unreadable_file_is_rejected_before_its_end(trace_reader):
    with pytest.raises(InputError, match=f"of {2 * MAX_BLOCK_ROWS:,} rows cannot be read"):
        trace_reader(ZEEK_CSV + "x\n" * 3_000_000)
