"""Stateless conversions from the text of table cells to values."""

import re
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from detectors.flows.records import ARP, ICMP, ICMP6, TCP, UDP

type FloatArray = NDArray[np.float64]
type Mask = NDArray[np.bool_]

# The lower-case texts that denote a missing value.
MISSING_VALUES = frozenset({"", "-", "(empty)", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>"})
PROTOCOL_NUMBERS = frozendict(
    {
        **{"icmp": ICMP, "igmp": 2, "igmpv1": 2, "igmpv2": 2, "igmpv3": 2, "tcp": TCP, "udp": UDP, "gre": 47},
        **{"esp": 50, "icmpv6": ICMP6, "ospf": 89, "sctp": 132, "unknown_transport": 255, "arp": ARP},
        **{
            "icmp6": ICMP6,
            "ipv6-icmp": ICMP6,
            "ipip": 4,
            "ipnip": 4,
            "ipv6": 41,
            "ipv6-frag": 44,
            "rsvp": 46,
        },
        **{"ah": 51, "eigrp": 88, "ospfigp": 89, "pim": 103, "vrrp": 112, "l2tp": 115, "udplite": 136},
    }
)


def factorize_cells(cells: pl.Series) -> tuple[pl.Series, NDArray[Any]]:
    """Return the distinct texts of `cells`, stripped of whitespace, and each row's index into them.

    Most columns have few distinct values, so parsing only those is faster.
    """
    texts = cells.cast(pl.String).fill_null("")
    unique_texts = texts.unique(maintain_order=True)
    return unique_texts.str.strip_chars(), texts.cast(pl.Enum(unique_texts)).to_physical().to_numpy()


def parse_numbers(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Convert `cells` to floats, with null where a cell is not a number.

    Accepts whitespace padding, thousands separators, hexadecimal and booleans. `decimal_comma` selects the
    comma as the decimal separator.
    """
    cells = cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String or (values.null_count() == cells.null_count() and not decimal_comma):
        return values
    if not decimal_comma:  # the regular expressions below take milliseconds to compile
        hexadecimal = cells.str.slice(2).str.to_integer(base=16, strict=False)
        values = values.fill_null(
            pl.select(pl.when(cells.str.starts_with("0x")).then(hexadecimal)).to_series()
        )
        if (values.is_not_null() | cells.is_in(["", "-"])).all():
            return values
    text = cells.str.strip_chars().str.to_lowercase().str.replace("\N{MINUS SIGN}", "-")
    point, thousands = (",", r"[.'\s]") if decimal_comma else (r"\.", r"[,'\s]")
    is_grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}({thousands}\d{{3}})+({point}\d+)?$")
    text = text.str.replace_all(thousands, "").zip_with(is_grouped, text).str.replace(point, ".")
    decimal = text.replace({"t": "1", "true": "1", "f": "0", "false": "0"}).cast(pl.Float64, strict=False)
    hexadecimal = text.str.extract("^0x([0-9a-f]{1,15})$").str.to_integer(base=16)
    return decimal.fill_null(hexadecimal)


def strip_zero_fraction(text: str) -> str:
    """Remove an all-zero fractional part from the end of `text`: "6.0" and "6,00" become "6"."""
    return re.sub(r"(?<=\d)[.,]0+$", "", text)


def parse_protocol(text: str) -> float:
    """Return the protocol number for the name or number in `text`, or NaN if it is unknown."""
    try:
        number = float(strip_zero_fraction(text))
    except ValueError:
        return PROTOCOL_NUMBERS.get(text.lower(), np.nan)
    return number if number in range(256) else np.nan
