"""The annotations in a user's GeoJSON file, and the tiles that lie in each."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from siteblind.errors import SlideError
from siteblind.tiler.job import Geometry
from siteblind.types import Floats, Integers

MAX_GEOJSON_BYTES = 256 * 2**20
SAMPLES_PER_SIDE = 16
LEAST_INSIDE = 0.5


@dataclass(frozen=True)
class Annotation:
    name: str | None
    classification: str | None
    kind: str
    """This is QuPath's type of object, such as annotation, cell or tile."""
    polygons: list[list[Floats]]
    """Each polygon is its outline and then its holes, in level-0 pixels of the scanned area."""

    @property
    def is_ignored(self) -> bool:
        """QuPath ignores a class whose name ends in an asterisk."""
        return (self.classification or "").strip().endswith("*")

    def outlines(self, scale: Floats, origin: Integers | int = 0) -> list[list[Integers]]:
        """Return the polygons as OpenCV draws them, in a picture at this scale that starts at `origin`."""
        return [[(ring * scale - origin - 0.5).round().astype(np.int32) for ring in rings] for rings in self.polygons]


def read_annotations(path: Path) -> list[Annotation]:
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise SlideError(f"Its region is over the limit of {MAX_GEOJSON_BYTES // 2**20} MiB; simplify it.")
    return [each for each in _annotations(json.loads(path.read_bytes())) if each.polygons]


def tiles_inside(annotations: list[Annotation], geometry: Geometry, coords: Integers) -> Iterator[Integers]:
    """Yield for each annotation the indices of the tiles that lie mostly inside it. The tiles must not overlap."""
    numbers = geometry.model_copy(update={"steps": 1}).painted(coords, np.arange(1.0, len(coords) + 1)[:, None])
    numbers, fine = numbers[..., 0].astype(np.int64), SAMPLES_PER_SIDE // 2
    scale, cells = 2 / np.array([geometry.tile_width, geometry.tile_height]), np.bincount(numbers.ravel())
    for annotation in annotations:
        points = np.vstack([rings[0] for rings in annotation.polygons]) * scale
        start, end = (edge.clip(0, numbers.shape[::-1]).astype(int) for edge in (points.min(0), points.max(0) + 1))
        under = numbers[start[1] : end[1], start[0] : end[0]]
        drawn = np.zeros((fine * len(under) + 1, fine * under.shape[1] + 1), np.uint8)
        for outlines in annotation.outlines(fine * scale, fine * start):
            cv2.fillPoly(drawn, outlines, (1,))
        inside = drawn[:-1, :-1].reshape(len(under), fine, under.shape[1], fine).mean(axis=(1, 3))
        found, index = np.unique(under, return_inverse=True)
        yield found[(np.bincount(index.ravel(), inside.ravel()) >= LEAST_INSIDE * cells[found]) & (found > 0)] - 1


def _annotations(node: Any) -> Iterator[Annotation]:
    if isinstance(node, list) or "features" in node:
        for child in node if isinstance(node, list) else node["features"]:
            yield from _annotations(child)
        return
    properties = node.get("properties") or {}
    polygons = [[np.array(ring, float)[:, :2] for ring in rings] for rings in _polygons(node)]
    name = str(properties.get("name") or "") or None
    yield Annotation(name, _class_of(properties), str(properties.get("objectType") or "annotation"), polygons)


def _polygons(node: Any) -> Iterator[Any]:
    if node.get("type") == "Polygon":
        yield node["coordinates"]
    elif node.get("type") == "MultiPolygon":
        yield from node["coordinates"]
    else:
        for child in node.get("geometries") or filter(None, [node.get("geometry")]):
            yield from _polygons(child)


def _class_of(properties: Any) -> str | None:
    found = properties.get("classification") or ""
    if isinstance(found, dict):
        found = found.get("name") or found.get("names") or ""
    return str(found[-1] if isinstance(found, list) else found) or None
