"""The AM and PM markers of Java's locales, which CICFlowMeter writes after the time."""

import re
from contextlib import suppress
from unicodedata import normalize

from detectors.traces.text import decode_text

# From `DateFormatSymbols.getAmPmStrings` of the CLDR and COMPAT locale providers, without spaces and points.
_MARKERS = (
    "AM PM", "上午 下午", "午前 午後", "오전 오후", "vorm nachm", "ÖÖ ÖS", "SA CH", "ص م", "πμ μμ",
    "fm em", "ap ip", "dop odp", "de du", "дп пп", "PG PTG", "damanhã datarde", "قبلازظهر بعدازظهر",
    "ก่อนเที่ยง หลังเที่ยง",
    "पूर्वाह्न अपराह्न", "לפנהצ אחהצ", "dop pop", "vm nm", "fh eh", "PD MD", "QN WN", "TO TK", "rn in", "yb yh",
    "matin soir", "priešpiet popiet", "priekšpusdienā pēcpusdienā", "prijepodne popodne", "prepodne popodne",
    "formiddag ettermiddag", "eparadites epasdites", "проб слоб", "преподне поподне", "претпладне попладне",
    "пријеподне послијеподне", "முற்பகல் பிற்பகல்",
)  # fmt: skip
# Before version 18, Java writes in the system's code page, which `decode_text` takes for Windows-1252.
_CODE_PAGES = ("utf-8", "gbk", "big5", "shift_jis", "euc_kr", "cp1251", "cp1254", "cp1256")


def _normalize_marker(text: str) -> str:
    return re.sub(
        r'[\s."\N{ZERO WIDTH NON-JOINER}\N{HEBREW PUNCTUATION GERSHAYIM}]', "", normalize("NFKC", text)
    )


def _build_marker_table() -> frozendict[str, int]:
    hours = {}
    for markers in _MARKERS:
        for marker, hour in zip(markers.split(), (0, 12), strict=True):
            for code_page in _CODE_PAGES:
                with suppress(UnicodeEncodeError):
                    hours[_normalize_marker(decode_text(marker.encode(code_page))).lower()] = hour
    return frozendict(hours)


_MARKER_HOURS = _build_marker_table()
NO_MERIDIEM, UNKNOWN_MERIDIEM = -1, -2


def parse_meridiem(text: str) -> int:
    """Return the hours that the `text` after a time of day adds to it: 0 for AM, and 12 for PM.

    Return `NO_MERIDIEM` if `text` is empty or may name a time zone, and otherwise `UNKNOWN_MERIDIEM`.

    >>> [parse_meridiem(text) for text in ("p. m.", "上午", "PM CET", "GMT Summer Time", "??")]
    [12, 0, 12, -1, -2]
    """
    for marker in (text, *text.split()[:1]):
        if (hour := _MARKER_HOURS.get(_normalize_marker(marker).lower())) is not None:
            return hour
    words = text.split()
    is_zone = (
        not words or re.fullmatch("[A-Za-z]+", words[0]) or (len(words) > 1 and "".join(words).isalpha())
    )
    return NO_MERIDIEM if is_zone else UNKNOWN_MERIDIEM
