"""From the slide's pixels to millimetres in its frame of reference."""

from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset

from siteblind.types import Floats

OFFSETS = ("XOffsetInSlideCoordinateSystem", "YOffsetInSlideCoordinateSystem")


def supply_origin(header: Any) -> bool:
    """Put the slide's first pixel at zero if a converter left its origin empty, and return whether it did."""
    origin = (header.get("TotalPixelMatrixOriginSequence") or [Dataset()])[0]
    if any(origin.get(keyword) is not None for keyword in OFFSETS):
        return False
    origin.update(dict.fromkeys(OFFSETS, 0))
    header.TotalPixelMatrixOriginSequence = [origin]
    return True


def in_millimetres(header: Any, points: Floats) -> Floats:
    """Convert (x, y) points, measured from the outer corner of the first pixel, to the frame of reference."""
    transformer = hd.spatial.ImageToReferenceTransformer.for_image(header, for_total_pixel_matrix=True)
    return np.asarray(transformer(np.asarray(points, np.float64)))
