"""`NAME.geojson`: one classified tile object for each tile, for QuPath."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siteblind.results.palette import class_colours
from siteblind.results.result import ScoredResult, TileResults
from siteblind.tiler.job import Geometry

FORMAT_VERSION = 1


def write_geojson(path: Path, result: ScoredResult) -> None:
    record = result.record
    about = json.dumps(
        {"format_version": FORMAT_VERSION, "model": record.model.model_dump(), "profile": record.profile}
    )
    with path.open("w", encoding="utf-8") as file:
        # Written a tile at a time: as one object, a large slide's features take hundreds of megabytes.
        file.write(f'{{"type":"FeatureCollection","siteblind":{about},"features":[')
        for index, feature in enumerate(_features(list(record.probabilities), record.geometry, result.tiles)):
            file.write(("," if index else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _features(classes: list[str], geometry: Geometry, tiles: TileResults) -> Iterator[dict[str, object]]:
    colours = class_colours(len(classes))
    corners = tiles.coords - geometry.scan_origin  # QuPath counts from the corner of the scanned area.
    boxes = np.hstack([corners, corners + geometry.extents(tiles.coords)])
    for (left, top, right, bottom), row in zip(boxes.tolist(), tiles.probabilities.tolist(), strict=True):
        outline = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        properties: dict[str, object] = {"objectType": "tile", "isLocked": True}
        if classes:
            properties["classification"] = {"name": classes[best := row.index(max(row))], "color": colours[best]}
            properties["measurements"] = {name: round(value, 5) for name, value in zip(classes, row, strict=True)}
        yield {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [outline]}, "properties": properties}
