"""The specification of a tabular trace format."""

from collections.abc import Callable
from dataclasses import dataclass

from detectors.flows.records import Records
from detectors.traces.cells import Block
from detectors.traces.column_parsing import ColumnParser


@dataclass(frozen=True)
class FormatSpec:
    """Describes how to detect and convert one tabular format. All column names are canonical.

    Args:
        name: The value of `--format`.
        signature_columns: A header that has all of these columns is of this format.
        required_columns: A file that lacks one of these is usable only as a data set.
        convert_rows: Returns a record for each row of a block. The caller sets `start` and `label`.
        optional_columns: Further columns that `convert_rows` reads if they are present.
        column_aliases: By canonical name, this format's own names for a column. The first that a file has
            is read.
        json_keys: The paths of JSON values that the first lines of a file may lack.
        prepare_block: Removes the rows that are not records, and renames or rewrites columns, before a block
            is parsed. Removed rows are not counted.
        has_calendar_dates: Whether the format writes dates, so that a small numeric timestamp can only be a
            spreadsheet's serial date.
        infer_columns: Returns the column names for the cells of a data row of this format, or None. It
            detects files without a header.
        postprocess: A second pass, for rows that depend on other rows. All records with the same value of
            `group_key` are passed in one call.
        group_key: The record field by which the input of `postprocess` is sorted and grouped.
        postprocess_skip_reason: If set, records that `postprocess` removes count as skipped for this reason.
        label_columns: The first of these that a file has supplies the labels. None of them is a feature.
        get_class_name: Maps the text of a label cell to a class name.
        identifier_columns: Columns that are not features, in addition to addresses and timestamps.
        leaky_columns: Columns that leak the label.
    """

    name: str
    signature_columns: tuple[str, ...]
    required_columns: tuple[str, ...]
    convert_rows: Callable[[ColumnParser], Records]
    optional_columns: tuple[str, ...] = ()
    column_aliases: frozendict[str, tuple[str, ...]] = frozendict()
    json_keys: tuple[tuple[str, ...], ...] = ()
    prepare_block: Callable[[Block], Block] = lambda block: block
    has_calendar_dates: bool = True
    infer_columns: Callable[[list[str]], list[str] | None] = lambda cells: None

    postprocess: Callable[[Records], Records] | None = None
    group_key: str = "start"
    postprocess_skip_reason: str | None = None

    label_columns: tuple[str, ...] = ("label",)
    get_class_name: Callable[[str], str] = str
    identifier_columns: tuple[str, ...] = ()
    leaky_columns: tuple[str, ...] = ()
