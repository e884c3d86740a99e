"""Reads section `[ids]` of configuration files with the parser of oslo.config, which reads them for Ryu.

An option that would be lost, because it is in another section or is indented, is an error.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from oslo_config import iniparser

from detectors.errors import InputError

SECTION = "ids"
_CUMULATIVE_OPTIONS = frozenset({"allow", "gateways", "switch_networks"})  # repeated lines are joined
_LIST_OPTIONS = _CUMULATIVE_OPTIONS | {"detectors", "notify_events"}  # may continue on indented lines
_EXEMPTING_OPTIONS = frozenset({"mode", "allow", "gateways"})  # losing one of these blocks innocent hosts
_QUOTED_TEXT_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|\s[#;].*""")
_STATEMENT_START = re.compile(r"\[(?P<section>[^]]*)\]|(?P<name>\w+)\s*[=:]")


@dataclass(frozen=True, slots=True)
class _Assignment:
    file: Path
    section: str
    name: str
    lines: list[str]

    @property
    def value(self) -> str:
        return "\n".join(self.lines).strip()


class _FileParser(iniparser.BaseParser):
    """Collects the sections and assignments of `file`. It adds inline comments to oslo.config's syntax."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.sections: list[str] = []
        self.assignments: list[_Assignment] = []
        try:
            with Path(os.path.expanduser(file)).open(encoding="utf-8-sig") as lines:  # noqa: PTH111
                self.parse(self._remove_comments(lines))
        except (OSError, UnicodeError, iniparser.ParseError) as error:
            raise InputError(f"cannot read the configuration file {file}: {error}") from error

    def new_section(self, section: str) -> None:
        self.sections.append(section)

    def assignment(self, key: str, value: list[str]) -> None:
        if not self.sections:
            raise InputError(f"cannot read the configuration file {self.file}: {key} precedes [{SECTION}]")
        self.assignments.append(_Assignment(self.file, self.sections[-1], key.lower(), value))

    def _remove_comments(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if line[0] in " \t" and line.lstrip().startswith(("#", ";")):
                self.lineno += 1  # an empty line in its place would end a multi-line value
            else:
                yield _QUOTED_TEXT_OR_COMMENT.sub(lambda match: match[1] or "", line)


def read_section(
    files: Iterable[str | Path], option_names: Collection[str], is_valid: Callable[[str, str], bool]
) -> dict[str, str]:
    """Return the text of each option in section `[ids]` of `files`. A later file overrides an earlier one.

    Args:
        files: The configuration files, in reading order.
        option_names: The names that belong in the section.
        is_valid: Tells whether a name and a text make a valid option, which another app's rarely do.

    Raises:
        InputError: A file is unreadable, or one of `option_names` is where it would have no effect.
    """
    values: dict[str, str] = {}
    foreign_assignments = []
    for parser in map(_FileParser, map(Path, files)):
        file_values: dict[str, str] = {}
        for assignment in parser.assignments:
            _check_continuation_lines(assignment, option_names)
            name, value = assignment.name, assignment.value
            if assignment.section.lower() != SECTION:
                foreign_assignments.append(assignment)
            elif name in _CUMULATIVE_OPTIONS and name in file_values:
                file_values[name] += f", {value}"
            else:
                file_values[name] = value
        values |= file_values
    for assignment in foreign_assignments:
        if assignment.name in option_names and _is_misplaced(assignment, values, is_valid):
            raise InputError(
                f"{assignment.file}: {assignment.name} has no effect in section [{assignment.section}];"
                f" move it to [{SECTION}]"
            )
    return values


def has_section(files: Iterable[str | Path]) -> bool:
    """Return whether any of `files` has a section `[ids]`."""
    return any(SECTION in map(str.lower, _FileParser(Path(file)).sections) for file in files)


def expand_config_paths(paths: Iterable[str | Path]) -> list[Path]:
    """Return `paths` with each directory replaced by its `*.conf` files, as `--config-dir` reads them."""
    absolute_paths = (Path(path).expanduser().absolute() for path in paths)
    return [
        file
        for path in absolute_paths
        for file in (sorted(path.glob("[!.]*.conf")) if path.is_dir() else [path])
    ]


def _resembles_section(section: str) -> bool:
    words = re.findall(r"[a-z]+", section.lower())
    return bool(get_close_matches("".join(words), [SECTION, "ryuids"], cutoff=0.66)) or SECTION in words


def _check_continuation_lines(assignment: _Assignment, option_names: Collection[str]) -> None:
    is_own_scalar = assignment.section.lower() == SECTION and assignment.name not in _LIST_OPTIONS
    for line in assignment.lines[1:]:
        match = _STATEMENT_START.match(line)
        is_statement = match and (
            (match["name"] or "").lower() in option_names or _resembles_section(match["section"] or "")
        )
        if is_statement or (is_own_scalar and assignment.lines[0]):
            raise InputError(
                f"{assignment.file}: {line!r} is indented, so it continues the value of {assignment.name};"
                " remove the indentation"
            )


def _is_misplaced(
    assignment: _Assignment, values: dict[str, str], is_valid: Callable[[str, str], bool]
) -> bool:
    """Return whether `assignment`, which is outside `[ids]`, is meant for ryu-ids and not for another app."""
    name, value = assignment.name, assignment.value
    if values.get(name) == value:
        return False
    if _resembles_section(assignment.section):
        return True
    if assignment.section.strip().upper() == "DEFAULT":
        return (name not in values or name in _EXEMPTING_OPTIONS - {"mode"}) and is_valid(name, value)
    return not values and name in _EXEMPTING_OPTIONS and is_valid(name, value)
