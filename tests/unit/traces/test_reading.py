"""Behaviour common to all formats: containers, encodings, ordering, corruption and error messages."""

import gzip
import lzma
import re
import zipfile
from collections import Counter
from compression import zstd
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.flow_logs import WRITERS, generate_working_day
from detectors.errors import InputError
from detectors.traces import read_trace
from detectors.traces.dataset import read_dataset
from detectors.traces.external_sort import ExternalSorter

CONNECTIONS = generate_working_day(400)


@pytest.fixture(scope="module")
def file_contents(tmp_path_factory):
    path = tmp_path_factory.mktemp("day") / "day"
    return {name: write(CONNECTIONS, path) or path.read_bytes() for name, write in WRITERS.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_round_trips_connections(trace_reader, file_contents, monkeypatch, name):
    trace, exchanges = trace_reader(file_contents[name])
    assert (trace.rows_read, trace.exchange_count, trace.skipped) == (400, 400, {})
    assert sorted(exchanges[["sport", "dport", "proto"]].tolist()) == sorted(
        CONNECTIONS["sport", "dport", "proto"].rows()
    )
    tolerance_seconds = 2 if name in ("cicflowmeter", "kyoto") else 0.01  # these have 1 s resolution
    assert exchanges["start"] == pytest.approx(
        (CONNECTIONS["start"] - CONNECTIONS["start"][0]).to_numpy(), abs=tolerance_seconds
    )
    assert (exchanges["label"] > 0).sum() == (0 if name == "pcap" else 32)

    for constant in ("text.TEXT_BLOCK_BYTES", "captures.CAPTURE_BLOCK_BYTES"):
        monkeypatch.setattr(f"detectors.traces.{constant}", len(file_contents[name]) // 3)
    monkeypatch.setattr("detectors.traces.tabular.PARQUET_BLOCK_ROWS", 150)
    for codec in (gzip, lzma, zstd):
        fractions = []
        assert (
            trace_reader(codec.compress(file_contents[name]), progress=fractions.append)[1].tolist()
            == exchanges.tolist()
        )
        assert len(fractions) > 2 and fractions == sorted(fractions) and fractions[-1] == 1


def _to_decimal_commas(text):
    return re.sub(r"(?<=;)(\d+)\.(\d+)(?=;)", r"\1,\2", text.replace(",", ";"))


CSV_DIALECTS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Flows\n\n" + text + ",,,\n\n",
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "unbalanced quote": lambda text: text.replace("\n192", '\n"192', 1),
    "decimal commas": _to_decimal_commas,
    "thousands separators": lambda text: re.sub(
        r"(?<=;)(\d{2})(\d{3})(?=[;,])", r"\1.\2", _to_decimal_commas(text)
    ),
    "integers as decimals": lambda text: re.sub(r"(?<=,)\d+(?=,)", r"\g<0>.00", text),
    "no header": lambda text: text.partition("\n")[2],
    "lower case": str.lower,
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialect_does_not_change_exchanges(trace_reader, file_contents, dialect):
    trace, exchanges = trace_reader(CSV_DIALECTS[dialect](file_contents["cicflowmeter"].decode()))
    assert not trace.skipped
    assert exchanges.tolist() == trace_reader(file_contents["cicflowmeter"])[1].tolist()


@pytest.mark.parametrize("name", ["cicflowmeter", "zeek", "apt-sdn", "openflow"])
def test_removing_label_column_changes_only_labels(trace_reader, file_contents, name):
    trace, unlabelled = trace_reader(re.sub(rb"[,\t][^,\t\n]*\n", b"\n", file_contents[name]))
    _, labelled = trace_reader(file_contents[name])
    labelled["label"] = -1
    assert (trace.classes, unlabelled.tolist()) == ((), labelled.tolist())


def test_directories_and_archives_merge_in_time_order(trace_reader, file_contents, tmp_path):
    WRITERS["zeek"](CONNECTIONS[::2], tmp_path / "even.log")
    WRITERS["zeek-parquet"](CONNECTIONS[1::2], odd := tmp_path / "odd")
    with zipfile.ZipFile(tmp_path / "odd.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(odd, "in/odd.parquet")
        archive.writestr("README", "Two halves of a day.")
    odd.unlink()
    trace, exchanges = trace_reader([tmp_path, tmp_path / "even.log"])
    assert trace.rows_read == 400
    assert (
        exchanges[["start", "bytes"]].tolist()
        == trace_reader(file_contents["zeek"])[1][["start", "bytes"]].tolist()
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "is empty"),
        (b"a,b\n1,2\n", {}, "none of the formats"),
        (b"a,b\n1,2\n", {"format": "insdn"}, "no header with flow_duration"),
        (b"a,b\n1,2\n", {"format": "sflow"}, "--format takes"),
        (b"Flow Duration,Total Fwd Packets,Label\n1,2,x\n", {}, "ryu-ids evaluate"),
        ("a,b".encode("utf-16"), {}, "UTF-16"),
        *((codec.compress(b"a,b\n" * 99)[:-9], {}, "cannot be decompressed") for codec in (gzip, lzma, zstd)),
        (
            b"#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tduration\tconn_state\torig_bytes"
            b"\tresp_bytes\n#fields\tts\n",
            {},
            "different #fields",
        ),
        (b"PAR1 and no more", {}, "corrupt"),
    ],
)
def test_invalid_file_error_names_the_cause(trace_reader, content, options, message):
    with pytest.raises(InputError, match=message):
        trace_reader(content, **options)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_trace(tmp_path / "absent.csv")


def test_misplaced_quotes_do_not_reject_the_file(trace_reader, file_contents):
    trace, _ = trace_reader(file_contents["cicflowmeter"].replace(b"\n192", b'\n1"9,"2', 1))
    assert (trace.rows_read, trace.exchange_count) == (400, 399)


def test_unreadable_row_is_counted_and_logged(trace_reader, file_contents, caplog):
    trace, _ = trace_reader(file_contents["cicflowmeter"].replace(b",192.168.1.", b",192.168.one.", 1))
    assert (trace.exchange_count, trace.skipped) == (399, {"unreadable src_ip": 1})
    assert "192.168.one." in caplog.text


def corrupt_bytes(content, random):
    """Return `content` with 1 to 19 edits, drawn from `random`."""
    content = bytearray(content)
    for _ in range(random.randrange(1, 20)):
        offset = random.randrange(len(content))
        content[offset : offset + random.randrange(3)] = random.choice(
            [b"", b",", b"\t", b'"', b"\n", b"-", b"e99", b"99999999999", b":", b"nan", random.randbytes(2)]
        )
    return bytes(content)


def assert_valid_exchanges(trace, exchanges):
    assert len(exchanges) == trace.exchange_count and exchanges["start"][0] == 0
    assert (np.diff(exchanges["start"]) >= 0).all() and np.isfinite(exchanges["duration"]).all()
    assert (exchanges["packets"] >= np.maximum(exchanges["request_packets"], 1)).all()
    for field in ("bytes", "reverse_bytes", "reverse_packets", "duration"):
        assert exchanges[field].min() >= 0


def test_corrupt_file_gives_valid_records_or_input_error(trace_reader, file_contents):
    accepted_formats = []

    @settings(max_examples=150)
    @given(st.sampled_from(sorted(WRITERS)), st.randoms(use_true_random=True))
    def check_corrupt_file(name, random):
        content = corrupt_bytes(file_contents[name][: None if "parquet" in name else 3000], random)
        with suppress(InputError):
            assert_valid_exchanges(*trace_reader(content))
            accepted_formats.append(name)

    check_corrupt_file()
    assert len(set(accepted_formats)) >= len(WRITERS) // 2


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"pcap", "zeek-parquet"}))
@settings(max_examples=15)
@given(line_index=st.integers(2, 399), random=st.randoms(use_true_random=True))
def test_corrupt_line_does_not_affect_other_rows(trace_reader, file_contents, name, line_index, random):
    lines = file_contents[name].split(b"\n")
    lines[line_index] = corrupt_bytes(lines[line_index], random)
    trace, exchanges = trace_reader(b"\n".join(lines))
    assert_valid_exchanges(trace, exchanges)
    expected = Counter(CONNECTIONS["sport", "dport", "proto"].rows())
    assert (expected - Counter(exchanges[["sport", "dport", "proto"]].tolist())).total() <= 1


@pytest.mark.parametrize("line_terminator", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("block_bytes", [50_000, 1 << 20])
@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (b"Web Attack \x96 XSS", "Web Attack - XSS"),  # CICIDS2017's labelled flows
        ("Web Attack \N{REPLACEMENT CHARACTER} XSS".encode(), "Web Attack - XSS"),  # its MachineLearningCSV
        ("Web Attack \N{EN DASH} XSS".encode(), "Web Attack - XSS"),
        ("Déni".encode(), "Déni"),
        ("Déni".encode("windows-1252"), "Déni"),
    ],
)
def test_labels_are_decoded_as_utf8_or_windows_1252(
    trace_reader, file_contents, monkeypatch, label, expected, block_bytes, line_terminator
):
    monkeypatch.setattr("detectors.traces.text.TEXT_BLOCK_BYTES", block_bytes)
    content = file_contents["cicflowmeter"].replace(b"DoS", label).replace(b"\n", line_terminator)
    trace, _ = trace_reader(content)
    assert (trace.exchange_count, set(trace.classes)) == (
        400,
        {"benign", "PortScan", "SSH-Patator", expected},
    )


@given(st.lists(st.lists(st.integers(0, 30), max_size=40), max_size=8), st.sampled_from([0, 500, 10**6]))
def test_external_sort_is_stable_in_memory_and_on_disk(blocks, memory_bytes):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"MEMORY_BYTES": memory_bytes, "CHUNK_ROWS": 16, "INDEX_STRIDE_ROWS": 4}.items():
            patch.setattr(f"detectors.traces.external_sort.SORT_{name}", value)
        sorter, added = ExternalSorter("key"), []
        for block in blocks:
            rows = [(key, len(added) + index) for index, key in enumerate(block)]
            sorter.add_records(np.array(rows, [("key", "f8"), ("order", "i8")]))
            added += rows
        chunks = list(sorter)
    assert [row for chunk in chunks for row in chunk.tolist()] == sorted(added)
    assert sum(len(set(chunk["key"])) for chunk in chunks) == len({key for key, _ in added})


def test_dataset_keeps_file_order_and_excludes_identifiers(file_contents, tmp_path):
    table = pl.read_csv(file_contents["cicflowmeter"]).reverse()
    table = table.with_columns(Inbound=1, Notes=pl.lit("seen"), **{"Flow Bytes/S": pl.lit("Infinity")})
    table.write_csv(path := tmp_path / "day.csv")
    dataset = read_dataset(path)
    assert dataset.columns[:3] == ["dst_port", "protocol", "flow_duration"] and len(dataset.columns) == 78
    assert dataset.X[:, 0].tolist() == table["Dst Port"].to_list() and np.isfinite(dataset.X).all()
    assert dataset.classes.tolist() == table["Label"].replace("BENIGN", "benign").to_list()
    assert dataset.y.sum() == 32
    assert read_dataset(path, keep_leaky=True).columns == [*dataset.columns, "inbound"]


def test_dataset_without_labels_is_rejected(file_contents, tmp_path):
    (tmp_path / "day").write_bytes(file_contents["pcap"])
    with pytest.raises(InputError, match="no labels"):
        read_dataset(tmp_path / "day")
