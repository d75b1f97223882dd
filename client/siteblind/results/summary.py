"""`summary.csv` and `index.html`: one row for each slide."""

from pathlib import Path

import jinja2

from siteblind.files import atomic_files, write_text
from siteblind.results.palette import class_colours
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES
from siteblind.results.record import SlideRecord
from siteblind.slides.discovery import HEATMAP_SUFFIX
from siteblind.spreadsheet import write_csv


def write_summary(folder: Path, records: list[SlideRecord]) -> None:
    classes = sorted({name for record in records for name in record.classes})
    measured = sorted({name for record in records for name in record.area_mm2 or ()})
    by_class = [*(f"p_{name}" for name in classes), *(f"area_mm2_{name}" for name in measured)]
    header = ["slide", "status", "tiles", *by_class, "unfamiliar", "dropped", "model", "model_id", "error"]
    with atomic_files(folder / "summary.csv") as (staged,):
        write_csv(staged, header, (_row(record, classes, measured) for record in records))

    templates = jinja2.Environment(loader=jinja2.PackageLoader("siteblind.results", "."), autoescape=True)
    models = {record.model.id: record.model for record in records}.values()
    page = templates.get_template("index.html").render(
        records=records,
        classes=classes,
        models=models,
        legend=_legend,
        heatmap_suffix=HEATMAP_SUFFIX,
        preview_folder=PREVIEW_FOLDER,
        preview_suffixes=PREVIEW_SUFFIXES,
    )
    write_text(folder / "index.html", page)


def _legend(record: SlideRecord) -> list[tuple[str, tuple[int, ...]]]:
    return list(zip(record.classes, class_colours(len(record.classes)), strict=True))


def _row(record: SlideRecord, classes: list[str], measured: list[str]) -> list[object]:
    scores, areas = map((record.probabilities or {}).get, classes), map((record.area_mm2 or {}).get, measured)
    outcome = [record.name, record.status, record.tiles, *scores, *areas, record.unfamiliar]
    dropped = ", ".join(f"{fault} {count}" for fault, count in record.dropped.items())
    return [*outcome, dropped, record.model.name, record.model.id, record.error]
