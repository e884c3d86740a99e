import numpy as np
import pytest

from detectors.traces import read_trace


@pytest.fixture(scope="session")
def trace_reader(tmp_path_factory):
    """A function that reads a path, or a file's content as text or bytes, to a trace and its exchanges."""
    directory = tmp_path_factory.mktemp("traces")

    def read_exchanges(content, name="trace", **options):
        if isinstance(content, str | bytes):
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
            content = directory / name
        trace = read_trace(content, **options)
        return trace, np.concatenate(list(trace.iter_chunks()))

    return read_exchanges
