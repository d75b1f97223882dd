"""Reads a CSV table as people and spreadsheets save it."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from siteblind._util.tables import original_text
from siteblind.errors import CohortError

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_LINES = 50
MAX_BYTES = 4 * 2**30


def read_table(
    path: Path, required: Sequence[str], rename: Callable[[str], str] = str, expected: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the trimmed text cells under lower-case headers, indexed by line number.

    Empty rows are left out, and so are columns that have no name, or none after `rename`. The `expected` columns are
    optional, and help to find the header.
    """
    with open_table(path, required, rename, expected) as (header, rows):
        cells = {line: list(map(original_text, row)) for line, row in rows}
    table = pd.DataFrame(list(cells.values()), index=list(cells), columns=header)
    return table.loc[:, table.columns != ""]


@contextmanager
def open_table(
    path: Path, required: Sequence[str], rename: Callable[[str], str] = str, expected: Sequence[str] = ()
) -> Iterator[tuple[list[str], Iterator[tuple[int, list[str]]]]]:
    """Yield the header and the numbered rows, which are read only as they are needed."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for a table; check the path.")
        with path.open(encoding="utf-8-sig") as file:
            start = list(islice(file, HEADER_WITHIN_LINES))
            number, separator, header = _find_header(start, path, required, rename, expected)
            yield header, _rows(chain(start[number:], file), number, separator, header, rename, path)
    except UnicodeDecodeError as error:
        raise CohortError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise CohortError(f"{path} is not valid CSV ({error}); check its quotation marks.") from error


def _rows(
    lines: Iterable[str], header_line: int, separator: str, header: list[str], rename: Callable[[str], str], path: Path
) -> Iterator[tuple[int, list[str]]]:
    reader, is_empty = csv.reader(lines, delimiter=separator, skipinitialspace=True), True
    for raw in reader:
        cells, line = list(map(str.strip, raw)), header_line + reader.line_num
        if len(cells) != len(header):
            if any(cells[len(header) :]):
                raise CohortError(f"{path}, line {line}: more cells than columns; quote text that holds '{separator}'.")
            cells = (cells + [""] * len(header))[: len(header)]
        is_repeated_header = (
            rename(cells[0].lower()) == header[0] and [rename(cell.lower()) for cell in cells] == header
        )
        if any(cells) and not is_repeated_header:
            is_empty = False
            yield line, cells
    if is_empty:
        raise CohortError(f"{path} has no rows below its header; add one for each patch or slide.")


def _find_header(
    lines: list[str], path: Path, required: Sequence[str], rename: Callable[[str], str], expected: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Find the line and separator that show the most required columns. Anything above that line is a title."""
    readings = [
        (number, separator, [rename(cell.strip().lower()) for cell in cells])
        for number, line in enumerate(lines or [""], 1)
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    number, separator, header = max(readings, key=lambda reading: len({*required, *expected} & set(reading[2])))
    if missing := [name for name in required if name not in header]:
        raise CohortError(f"{path} has no column {', '.join(missing)}; its header must name {', '.join(required)}.")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise CohortError(f"{path}, line {number}: two columns are named {repeated[0]}; rename one.")
    return number, separator, header
