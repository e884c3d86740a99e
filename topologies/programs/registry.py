"""The programs of programs.toml, and their recordings as labelled traces."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from detectors.flows.addresses import parse_mac
from detectors.flows.records import ATTACK, BENIGN, EXCHANGE, concatenate_records
from detectors.traces import read_trace
from detectors.traces.trace import Trace

_DIRECTORY = Path(__file__).parent
ATTACKER_MAC = "00:00:00:00:00:01"  # h1, in a program that has an `attack`


@dataclass(frozen=True, slots=True)
class Program:
    """One recording. Each table maps space-separated host names to a shell script.

    Args:
        name: The name of the recording's file.
        seconds: How long the clients may run.
        servers: Scripts that start before the recording.
        clients: Scripts whose traffic is benign.
        attack: The script of h1, all of whose packets are labelled as an attack.
        held_out: Whether training must leave this recording out, so that it can measure the model.
    """

    name: str
    seconds: float
    servers: dict[str, str] = field(default_factory=dict)
    clients: dict[str, str] = field(default_factory=dict)
    attack: str | None = None
    held_out: bool = False

    @property
    def recording_path(self) -> Path:
        """The capture of this program, with headers only."""
        return _DIRECTORY / "recordings" / f"{self.name}.pcap.xz"

    def load_trace(self) -> Trace:
        """Return the recording with labels."""
        trace = read_trace(self.recording_path)
        exchanges = concatenate_records(trace.iter_chunks(), EXCHANGE)
        is_attack = (exchanges["mac"] == parse_mac(ATTACKER_MAC)) & (self.attack is not None)
        exchanges["label"] = np.where(is_attack, ATTACK, BENIGN)
        return replace(
            trace, name=self.name, iter_chunks=lambda: iter([exchanges.copy()]), classes=("benign", "attack")
        )


PROGRAMS: frozendict[str, Program] = frozendict(
    (name, Program(name, **fields))
    for name, fields in tomllib.loads((_DIRECTORY / "programs.toml").read_text()).items()
)
