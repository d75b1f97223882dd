"""A user's own mask or GeoJSON region, in place of the tissue finder."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from siteblind.errors import SlideError
from siteblind.slides.image_source import open_picture
from siteblind.slides.masks import GEOJSON_SUFFIXES
from siteblind.slides.resampling import resample
from siteblind.tiler.annotations import read_annotations
from siteblind.types import Mask

LONGEST_SIDE_PX = 4096
ASPECT_TOLERANCE = 0.03
PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0
LEAST_GLASS, MOST_OF_THE_GLASS = 0.1, 0.9


def read_region(path: Path, width: int, height: int, tissue: Mask) -> Mask:
    """Return a mask that spans a scanned area of this many level-0 pixels, in which `tissue` was found."""
    try:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            return _drawn(path, width, height)
        region = _painted(path, width, height)
    except (OSError, ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError, cv2.error) as error:
        raise SlideError(
            "Its mask cannot be read; give GeoJSON polygons, or a picture that is black outside."
        ) from error
    _require_right_way_out(_resized(region, tissue.shape[1], len(tissue)), tissue)
    return region


def _painted(path: Path, width: int, height: int) -> Mask:
    with open_picture(path) as picture:
        if abs(picture.width - picture.height * width / height) > ASPECT_TOLERANCE * picture.width + 1:
            raise SlideError("Its mask has another shape than the slide; give one that spans the whole scanned area.")
        region = _inside(picture)
    scale = min(1, LONGEST_SIDE_PX / max(region.shape))
    return _resized(region, *(max(1, round(side * scale)) for side in region.shape[::-1]))


def _inside(picture: Image.Image) -> Mask:
    """The outside is what is transparent or black. Where neither is used it is white, as QuPath exports labels."""
    values = np.atleast_3d(np.asarray(picture.convert("RGBA") if picture.mode in ("P", "LA") else picture))
    if getattr(picture, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO and picture.mode in ("1", "L"):
        values = ~values  # Pillow shows stored ones as black, and tifffile stores a mask of booleans this way.
    is_opaque = (values[..., 3:] > 0).all(axis=2)
    is_lit = (values[..., :3] > (127 if picture.format == "JPEG" else 0)).any(axis=2) & is_opaque
    if not is_lit.any() and not is_opaque.all():
        return np.asarray(is_opaque)
    is_white = (values[..., :3] == 255).all(axis=2)
    return np.asarray(~is_white if is_lit.all() and not is_white.all() else is_lit)


def _resized(mask: Mask, width: int, height: int) -> Mask:
    return resample(mask * np.uint8(255), (width, height)) > 127


def _require_right_way_out(region: Mask, tissue: Mask) -> None:
    if region.all() or (~tissue).mean() < LEAST_GLASS:
        return
    if region[~tissue].mean() > MOST_OF_THE_GLASS and tissue[~region].mean() > 0.5:
        raise SlideError(
            "Its mask takes in the glass and leaves out tissue, so it may be inside out; make it black outside."
        )


def _drawn(path: Path, width: int, height: int) -> Mask:
    scale = min(1, LONGEST_SIDE_PX / max(width, height))
    mask = np.zeros((max(1, round(height * scale)), max(1, round(width * scale))), np.uint8)
    polygons = [
        (outlines, each.is_ignored) for each in read_annotations(path) for outlines in each.outlines(np.array(scale))
    ]
    # The smaller of two nested annotations decides, so an ignored one can be a hole or a frame around the others.
    for outlines, is_ignored in sorted(polygons, key=lambda each: (-cv2.contourArea(each[0][0]), each[1])):
        cv2.fillPoly(mask, outlines, (int(not is_ignored),))  # Later rings cut holes in the first.
    if polygons and all(is_ignored for _, is_ignored in polygons):
        raise SlideError("Its region has only classes that end in *, which QuPath ignores; give one another class.")
    if not mask.any():
        raise SlideError("Its region has no polygon on the slide; give coordinates in level-0 pixels.")
    return mask.astype(bool)
