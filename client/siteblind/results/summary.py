"""`summary.csv` and `index.html`: one row for each slide."""

from pathlib import Path

import jinja2

from siteblind._util.files import write_text
from siteblind._util.tables import write_csv
from siteblind.model.shift import Shift
from siteblind.results.heatmap import HEATMAP_SUFFIX
from siteblind.results.palette import class_colours
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES
from siteblind.results.record import SlideRecord


def write_summary(folder: Path, records: list[SlideRecord], shifts: dict[tuple[str, str | None], Shift]) -> None:
    """`shifts` has those that were noticed, by model id and site."""
    classes = sorted({name for record in records for name in record.probabilities or ()})
    measured = sorted({name for record in records for name in record.area_mm2 or ()})
    by_class = [*(f"p_{name}" for name in classes), *(f"area_mm2_{name}" for name in measured)]
    header = ["slide", "status", "tiles", *by_class, "unfamiliar", "dropped", "model", "model_id", "error"]
    header += ["tissue_scored", "mask", "site", "profile", "site_shifted"]
    rows = ([*_row(record, classes, measured), (record.model.id, record.site) in shifts] for record in records)
    write_csv(folder / "summary.csv", header, rows)

    models = {record.model.id: record.model for record in records}.values()
    page = jinja2.Template(Path(__file__).with_name("index.html").read_text("utf-8"), autoescape=True).render(
        records=records,
        classes=classes,
        models=models,
        shifts=shifts.values(),
        legend=lambda classes: list(zip(classes, class_colours(len(classes)), strict=True)),
        heatmap_suffix=HEATMAP_SUFFIX,
        preview_folder=PREVIEW_FOLDER,
        preview_suffixes=PREVIEW_SUFFIXES,
    )
    write_text(folder / "index.html", page)


def _row(record: SlideRecord, classes: list[str], measured: list[str]) -> list[object]:
    scores, areas = map((record.probabilities or {}).get, classes), map((record.area_mm2 or {}).get, measured)
    outcome = [record.name, record.status, record.tiles, *scores, *areas, record.unfamiliar]
    dropped = ", ".join(f"{fault} {count}" for fault, count in record.dropped.items())
    return [
        *outcome,
        dropped,
        record.model.name,
        record.model.id,
        record.error,
        record.tissue_scored,
        record.mask,
        record.site,
        record.profile,
    ]
