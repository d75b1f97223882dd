"""Reads a CSV table as people and spreadsheets save it."""

import csv
import io
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from siteblind._util.tables import original_text
from siteblind.errors import CohortError

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_LINES = 50
MAX_BYTES = 4 * 2**30


def read_table(path: Path, required: Sequence[str], rename: Callable[[str], str] = str) -> pd.DataFrame:
    """Return the trimmed text cells under lower-case headers, indexed by line number.

    Empty rows are left out, and so are columns that have no name, or none after `rename`.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for a table; check the path.")
        text = path.read_text(encoding="utf-8-sig")
        return _parse(text, path, required, rename)
    except UnicodeDecodeError as error:
        raise CohortError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise CohortError(f"{path} is not valid CSV ({error}); check its quotation marks.") from error


def _parse(text: str, path: Path, required: Sequence[str], rename: Callable[[str], str]) -> pd.DataFrame:
    lines = io.StringIO(text)
    header_line, separator, header = _find_header(list(islice(lines, HEADER_WITHIN_LINES)), path, required, rename)
    lines.seek(0)
    reader = csv.reader(islice(lines, header_line, None), delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    for raw in reader:
        cells = [original_text(cell.strip()) for cell in raw]
        line = header_line + reader.line_num
        if any(cells[len(header) :]):
            raise CohortError(f"{path}, line {line}: more cells than columns; quote text that holds '{separator}'.")
        cells = (cells + [""] * len(header))[: len(header)]
        is_repeated_header = (
            rename(cells[0].lower()) == header[0] and [rename(cell.lower()) for cell in cells] == header
        )
        if any(cells) and not is_repeated_header:
            rows[line] = cells
    if not rows:
        raise CohortError(f"{path} has no rows below its header; add one for each patch or slide.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header)
    return table.loc[:, table.columns != ""]


def _find_header(
    lines: list[str], path: Path, required: Sequence[str], rename: Callable[[str], str]
) -> tuple[int, str, list[str]]:
    """Find the line and separator that show the most required columns. Anything above that line is a title."""
    readings = [
        (number, separator, [rename(cell.strip().lower()) for cell in cells])
        for number, line in enumerate(lines or [""], 1)
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    number, separator, header = max(readings, key=lambda reading: len(set(required) & set(reading[2])))
    if missing := [name for name in required if name not in header]:
        raise CohortError(f"{path} has no column {', '.join(missing)}; its header must name {', '.join(required)}.")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise CohortError(f"{path}, line {number}: two columns are named {repeated[0]}; rename one.")
    return number, separator, header
