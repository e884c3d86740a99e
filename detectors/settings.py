"""The engine's options. The controller adds its own to these, and reads them all from section `[ids]`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from detectors.errors import InputError
from detectors.selector import HostSelector, parse_allow_entries

DetectorName = Literal["hybrid", "iforest", "netsight"]


def _split_list(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _validate_selectors(entries: tuple[str, ...]) -> tuple[str, ...]:
    try:
        HostSelector(entries)
    except InputError as error:
        raise ValueError(str(error)) from error
    return entries


def _normalize_allow_entries(value: Any) -> Any:
    try:
        is_text = isinstance(value, str | list | tuple | set | frozenset)
        return tuple(map(str, parse_allow_entries(value))) if is_text else value
    except InputError as error:
        raise ValueError(str(error)) from error


SplitList = BeforeValidator(_split_list)  # a configuration file writes a list as "a, b"
Selectors = Annotated[tuple[str, ...], SplitList, AfterValidator(_validate_selectors)]


class Settings(BaseModel):
    """The engine's options, validated and immutable. Each field's `description` documents it.

    >>> Settings(mode="alert", allow="10.0.0.1, 1:4").allow
    ('10.0.0.1', '1:4')
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    mode: Literal["block", "alert"] = Field(
        default="block", description="`alert` reports blocks without installing them"
    )
    detectors: Annotated[tuple[DetectorName, ...], SplitList] = Field(
        default=("hybrid", "iforest", "netsight"),
        min_length=1,
        description="the detectors that score and block",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="the detectors' random seed")
    poll_interval: float = Field(default=1.0, ge=0.1, le=60, description="seconds between polls")
    counter_lag: float = Field(
        default=0.5, ge=0, le=60, description="maximum delay of a switch's counters, in seconds"
    )
    idle_timeout: float = Field(
        default=15, ge=1, le=3600, description="idle timeout of a counting entry, in seconds"
    )
    table_size: int = Field(
        default=20_000, ge=100, le=1_000_000, description="maximum counting entries per switch"
    )
    block_evidence: float = Field(default=12, ge=3, le=1000, description="the evidence threshold for a block")
    anomaly_window: float = Field(
        default=20, ge=0.5, le=300, description="seconds in an anomaly window; the warm-up takes 30 windows"
    )
    block_seconds: float = Field(
        default=60, ge=1, le=86_400, description="minimum seconds that a block outlasts an attack"
    )
    limit_rate: int = Field(
        default=10, ge=1, le=10**7, description="packets per second that pass a rate limit"
    )
    max_rules: int = Field(default=500, ge=1, le=100_000, description="maximum number of active blocks")
    max_blocked_share: float = Field(
        default=0.5, gt=0, le=1, description="maximum fraction of the known hosts to block"
    )
    allow: Annotated[tuple[str, ...], BeforeValidator(_normalize_allow_entries)] = Field(
        default=(),
        description="never blocked: addresses, networks, MACs, and ports as `SWITCH:PORT`; "
        "`-> TARGET` or a service such as `udp/161` after one confines it",
    )
    gateways: Selectors = Field(
        default=(),
        description="routers, by address, by MAC or as `SWITCH:PORT`; others are learned from their traffic",
    )
