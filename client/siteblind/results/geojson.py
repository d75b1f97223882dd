"""`NAME.geojson`: one classified tile object for each tile, for QuPath."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siteblind._util.outputs import starts_with
from siteblind.results.palette import class_colours
from siteblind.results.result import ScoredResult

FORMAT_VERSION = 1
FILE_START = '{"type":"FeatureCollection","siteblind":'
FEATURE_START = (
    '{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[[%d,%d],[%d,%d],[%d,%d],[%d,%d],[%d,%d]]]},'
    '"properties":{"objectType":"tile","isLocked":true'
)


def write_geojson(path: Path, result: ScoredResult) -> None:
    record = result.record
    about = json.dumps(
        {"format_version": FORMAT_VERSION, "model": record.model.model_dump(), "profile": record.profile}
    )
    with path.open("w", encoding="utf-8") as file:
        # Written a tile at a time: as one object, a large slide's features take hundreds of megabytes.
        file.write(f'{FILE_START}{about},"features":[')
        for index, feature in enumerate(_features(result)):
            file.write(("," if index else "") + "\n" + feature)
        file.write("\n]}\n")


def is_our_geojson(path: Path) -> bool:
    """A viewer that saves the file drops our key. One that is missing or empty holds nothing to lose."""
    return not (path.exists() and path.stat().st_size) or starts_with(path, FILE_START)


def _features(result: ScoredResult) -> Iterator[str]:
    """Fill in a template for each tile, which is several times as fast as encoding an object."""
    record, geometry, tiles = result.record, result.record.geometry, result.tiles
    classes, colours = list(record.probabilities), class_colours(record.probabilities, record.positive)
    corners = tiles.coords - geometry.scan_origin  # QuPath counts from the corner of the scanned area.
    outlines = np.hstack([corners, corners + geometry.extents(tiles.coords)])[:, [0, 1, 2, 1, 2, 3, 0, 3, 0, 1]]
    names, values = classes, tiles.probabilities
    if tiles.evidence is not None:
        names, values = [*classes, *(f"influence: {name}" for name in classes)], np.hstack([values, result.shown])
    measurements = ",".join(f"{_escaped(name)}:%.5f" for name in names)
    properties = [
        f',"classification":{_escaped({"name": name, "color": colour})},"measurements":{{{measurements}}}'
        for name, colour in zip(classes, colours, strict=True)
    ]
    templates = [f"{FEATURE_START}{each}}}}}" for each in properties or [""]]
    tops = result.shown.argmax(axis=1) if classes else np.zeros(len(outlines), int)
    for top, outline, row in zip(tops.tolist(), outlines.tolist(), values.tolist(), strict=True):
        yield templates[top] % (*outline, *row)


def _escaped(value: object) -> str:
    return json.dumps(value, separators=(",", ":")).replace("%", "%%")
