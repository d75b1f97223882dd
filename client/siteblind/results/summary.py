"""`summary.csv` and `index.html`, with a row for each slide, and `annotations.csv`, with one for each annotation."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

import jinja2

from siteblind._util.documents import Document
from siteblind._util.files import write_text
from siteblind._util.outputs import Output, starts_with
from siteblind._util.tables import csv_bytes
from siteblind.errors import SiteblindError
from siteblind.model.shift import Shift
from siteblind.results.heatmap import HEATMAP_SUFFIX
from siteblind.results.palette import class_colours
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES
from siteblind.results.record import Findings, SlideRecord

COLUMNS_FILE = ".columns"
STARTS = {
    "summary.csv": "slide,status,tiles,",
    "annotations.csv": "slide,annotation,name,classification,tiles,",
    "index.html": '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="viewport" '
    'content="width=device-width, initial-scale=1">\n<title>siteblind results</title>',
}
"""These tell our files from the user's in a folder that has no ledger."""
type Columns = dict[str, dict[str, str]]
"""These are the cells of the user's own table, by the name of a result and then by column."""
type Shifts = dict[tuple[str, str | None], Shift]
"""These are the shifts that were noticed, by model id and site."""
type Row = dict[str, object]


class StoredColumns(Document):
    format_version: Literal[1] = 1
    columns: Columns


def read_columns(folder: Path) -> Columns:
    path = folder / COLUMNS_FILE
    return StoredColumns.parse(path.read_bytes(), path, SiteblindError).columns if path.exists() else {}


def forget_columns(folder: Path, name: str) -> None:
    columns = {each: cells for each, cells in read_columns(folder).items() if each != name}
    write_text(folder / COLUMNS_FILE, StoredColumns(columns=columns).to_json())


def summary_output(folder: Path, has_records: Callable[[], bool], inputs: Iterable[Path | None] = ()) -> Output:
    return Output(folder, "score", inputs, lambda path: starts_with(path, STARTS[path.name]) and has_records())


def write_summary(folder: Path, records: list[SlideRecord], shifts: Shifts, new_columns: Columns) -> None:
    known = read_columns(folder) | new_columns
    if columns := {record.name: known[record.name] for record in records if record.name in known}:
        write_text(folder / COLUMNS_FILE, StoredColumns(columns=columns).to_json())
    files = {"summary.csv": _table(summary_rows(records, shifts, columns))}
    if annotations := _annotation_rows(records):
        files["annotations.csv"] = _table(annotations)
    page = jinja2.Template(Path(__file__).with_name("index.html").read_text("utf-8"), autoescape=True).render(
        records=records,
        classes=_names(records, "probabilities"),
        models={record.model.id: record.model for record in records}.values(),
        engines={record.provenance.engine for record in records},
        shifts=shifts.values(),
        legend=lambda classes, positive: list(zip(classes, class_colours(classes, positive), strict=True)),
        heatmap_suffix=HEATMAP_SUFFIX,
        preview_folder=PREVIEW_FOLDER,
        preview_suffixes=PREVIEW_SUFFIXES,
    )
    summary_output(folder, lambda: bool(records)).write(files | {"index.html": page.encode()}, stale=list(STARTS))


def summary_rows(records: list[SlideRecord], shifts: Shifts, columns: Columns) -> list[Row]:
    """The user's columns come last. One that has the name of one of ours gets the prefix `cohort_`."""
    classes, measured, rows = _names(records, "probabilities"), _names(records, "area_mm2"), []
    theirs = dict.fromkeys(name for cells in columns.values() for name in cells)
    for record in records:
        row: Row = {"slide": record.name, "status": str(record.status), **_scores(record, classes, measured)}
        row["dropped"] = ", ".join(f"{fault} {count}" for fault, count in record.dropped.items())
        row |= {"model": record.model.name, "model_id": record.model.id}
        row |= {name: getattr(record, name) for name in ("error", "tissue_scored", "mask", "site", "profile")}
        row["site_shifted"] = (record.model.id, record.site) in shifts
        row |= {name: getattr(record, name) for name in ("score_kind", "call", "largest_focus_mm")}
        row |= {"no_call": record.no_call, "engine": record.provenance.engine}
        cells = columns.get(record.name, {})
        rows.append(row | {f"cohort_{name}" if name in row else name: cells.get(name) for name in theirs})
    return rows


def _annotation_rows(records: list[SlideRecord]) -> list[Row]:
    classes, measured = _names(records, "probabilities"), _names(records, "area_mm2")
    return [
        {"slide": record.name, "annotation": number, "name": each.name, "classification": each.classification}
        | _scores(each.findings, classes, measured)
        | {"score_kind": record.score_kind}
        | {name: getattr(each.findings, name, None) for name in ("call", "largest_focus_mm", "no_call")}
        for record in records
        for number, each in enumerate(record.annotations, 1)
    ]


def _names(records: list[SlideRecord], field: str) -> list[str]:
    return sorted({name for record in records for name in getattr(record, field) or ()})


def _scores(found: SlideRecord | Findings | None, classes: list[str], measured: list[str]) -> Row:
    scores, areas = (getattr(found, name, None) or {} for name in ("probabilities", "area_mm2"))
    return {
        "tiles": found.tiles if found else 0,
        **{f"p_{name}": scores.get(name) for name in classes},
        **{f"area_mm2_{name}": areas.get(name) for name in measured},
        "unfamiliar": found.unfamiliar if found else None,
    }


def _table(rows: list[Row]) -> bytes:
    return csv_bytes(list(rows[0]) if rows else ["slide", "status"], (list(row.values()) for row in rows))
