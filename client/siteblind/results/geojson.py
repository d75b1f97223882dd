"""`NAME.geojson`: one classified tile object for each tile, for QuPath."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siteblind.results.palette import class_colours
from siteblind.results.result import ScoredResult

FORMAT_VERSION = 1


def write_geojson(path: Path, result: ScoredResult) -> None:
    record = result.record
    about = json.dumps(
        {"format_version": FORMAT_VERSION, "model": record.model.model_dump(), "profile": record.profile}
    )
    with path.open("w", encoding="utf-8") as file:
        # Written a tile at a time: as one object, a large slide's features take hundreds of megabytes.
        file.write(f'{{"type":"FeatureCollection","siteblind":{about},"features":[')
        for index, feature in enumerate(_features(result)):
            file.write(("," if index else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _features(result: ScoredResult) -> Iterator[dict[str, object]]:
    record, geometry, tiles = result.record, result.record.geometry, result.tiles
    classes, colours = list(record.probabilities), class_colours(record.probabilities, record.positive)
    corners = tiles.coords - geometry.scan_origin  # QuPath counts from the corner of the scanned area.
    boxes = np.hstack([corners, corners + geometry.extents(tiles.coords)])
    names, values = classes, tiles.probabilities
    if tiles.evidence is not None:
        names, values = [*classes, *(f"influence: {name}" for name in classes)], np.hstack([values, result.shown])
    rows = zip(boxes.tolist(), values.astype(float).round(5).tolist(), result.shown.tolist(), strict=True)
    for (left, top, right, bottom), row, shown in rows:
        outline = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        properties: dict[str, object] = {"objectType": "tile", "isLocked": True}
        if classes:
            properties["classification"] = {"name": classes[best := shown.index(max(shown))], "color": colours[best]}
            properties["measurements"] = dict(zip(names, row, strict=True))
        yield {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [outline]}, "properties": properties}
