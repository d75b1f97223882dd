"""From the slide's pixels to millimetres in its frame of reference."""

from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset

from siteblind.aliases import Floats

OFFSETS = ("XOffsetInSlideCoordinateSystem", "YOffsetInSlideCoordinateSystem")


def supply_origin(header: Any) -> bool:
    """Some converters leave the slide's origin empty. Its first pixel is then put at zero; returns whether it was."""
    origin = (header.get("TotalPixelMatrixOriginSequence") or [Dataset()])[0]
    if any(origin.get(keyword) is not None for keyword in OFFSETS):
        return False
    origin.update(dict.fromkeys(OFFSETS, 0))
    header.TotalPixelMatrixOriginSequence = [origin]
    return True


def in_millimetres(header: Any, points: Floats) -> Floats:
    """`points` are (x, y), measured from the outer corner of the first pixel. DICOM's origin is its centre."""
    transformer = hd.spatial.ImageToReferenceTransformer.for_image(header, for_total_pixel_matrix=True)
    return np.asarray(transformer(np.asarray(points, np.float64)))
