"""A user's own mask or GeoJSON region, in place of the tissue finder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from siteblind.errors import SlideError
from siteblind.slides.discovery import GEOJSON_SUFFIXES
from siteblind.slides.image_source import open_picture
from siteblind.types import Mask

MAX_GEOJSON_BYTES = 256 * 2**20
LONGEST_SIDE_PX = 4096
ASPECT_TOLERANCE = 0.03


def read_region(path: Path, width: int, height: int) -> Mask:
    """Return a mask that spans a scanned area of this many level-0 pixels."""
    try:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            return _drawn(path, width, height)
        return _painted(path, width, height)
    except (OSError, ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError, cv2.error) as error:
        raise SlideError(
            "Its mask cannot be read; give GeoJSON polygons, or a picture that is black outside."
        ) from error


def _painted(path: Path, width: int, height: int) -> Mask:
    with open_picture(path) as picture:
        values = np.atleast_3d(np.asarray(picture.convert("RGBA") if picture.mode in ("P", "LA") else picture))
        threshold = 127 if picture.format == "JPEG" else 0
    if abs(values.shape[1] - values.shape[0] * width / height) > ASPECT_TOLERANCE * values.shape[1] + 1:
        raise SlideError("Its mask has another shape than the slide; give one that spans the whole scanned area.")
    return np.asarray((values[..., :3] > threshold).any(axis=2) & (values[..., 3:] > 0).all(axis=2))


def _drawn(path: Path, width: int, height: int) -> Mask:
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise SlideError(f"Its region is over the limit of {MAX_GEOJSON_BYTES // 2**20} MiB; simplify it.")
    scale = min(1, LONGEST_SIDE_PX / max(width, height))
    mask = np.zeros((max(1, round(height * scale)), max(1, round(width * scale))), np.uint8)
    for rings in _polygons(json.loads(path.read_bytes())):
        outlines = [(np.array(ring, float)[:, :2] * scale - 0.5).round().astype(np.int32) for ring in rings]
        cv2.fillPoly(mask, outlines, (1,))  # Later rings cut holes in the first.
    if not mask.any():
        raise SlideError("Its region has no polygon on the slide; give coordinates in level-0 pixels.")
    return mask.astype(bool)


def _polygons(node: Any) -> Iterator[Any]:
    if isinstance(node, list):
        for child in node:
            yield from _polygons(child)
    elif node.get("type") == "Polygon":
        yield node["coordinates"]
    elif node.get("type") == "MultiPolygon":
        yield from node["coordinates"]
    else:
        yield from _polygons(node.get("features") or node.get("geometries") or node.get("geometry") or [])
