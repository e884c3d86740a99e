"""Resolves a command-line argument to a trace file or a scenario."""

from collections.abc import Callable, Sequence
from pathlib import Path

from detectors.traces.trace import Trace
from topologies.scenarios.registry import is_scenario, scenario
lazy from detectors.traces import read_trace


def load_trace(
    names: Sequence[str | Path],
    format: str | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Trace:
    """Read the files and directories `names` as one trace, or generate the scenario of that name from `seed`.

    An existing file takes precedence over a scenario. `format` and `progress` go to `read_trace`.
    """
    paths, name = list(map(Path, names)), "+".join(map(str, names))
    if is_scenario(name) and not any(path.exists() for path in paths):
        return scenario(name, seed)
    return read_trace(paths, format, progress)
