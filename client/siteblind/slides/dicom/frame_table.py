"""Where each frame of a DICOM level lies, however the level is split into instances."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from siteblind.errors import SlideError
from siteblind.slides.dicom import headers

FRAME = np.dtype([("y", "i8"), ("x", "i8"), ("z", "f8"), ("part", "i4"), ("index", "i4")])
type FrameTable = NDArray[Any]
"""Each row has a frame's corner in pixels, its height in µm, the number of its instance and its index in that."""
MOST_FRAMES = 20_000_000


class Frames(Protocol):
    """The frames of one instance, in a file or in a PACS."""

    header: Any
    syntax: Any

    def expect(self, indices: Iterable[int]) -> None:
        """Announce the frames that will be read, in about this order."""

    def read_frame(self, index: int) -> bytes: ...


def frame_table(parts: list[Frames], light: str) -> FrameTable:
    """List the frames of the optical path `light` in the instances of one level, by place and then by height."""
    if headers.frame_count(part.header for part in parts) > MOST_FRAMES:
        raise SlideError(f"It claims over {MOST_FRAMES:,} frames; export it again.")
    number_of, tables = {id(part.header): number for number, part in enumerate(parts)}, []
    for image in headers.images(part.header for part in parts):
        for place, header in enumerate(image):
            is_implied = headers.is_full(header) or "PerFrameFunctionalGroupsSequence" not in header
            tables.append(_implied(image, place, light) if is_implied else _stated(header, light))
            tables[-1]["part"] = number_of[id(header)]
        if headers.is_open_ended(image):
            _require_end(image, np.concatenate(tables[-len(image) :]))
    table = np.concatenate(tables)
    return np.asarray(table[np.lexsort((table["z"], table["x"], table["y"]))])


def middle_plane(table: FrameTable) -> tuple[FrameTable, int]:
    """Keep the middle frame of each place, since a plane's height may follow the tissue. Also count the planes."""
    is_new_place = np.append(True, (np.diff(table["x"]) != 0) | (np.diff(table["y"]) != 0))
    is_distinct = is_new_place | np.append(True, np.diff(table["z"]) != 0)
    starts = np.flatnonzero(is_new_place[is_distinct])
    counts = np.diff(starts, append=is_distinct.sum())
    return table[is_distinct][starts + counts // 2], int(counts.max())


def _implied(image: list[Any], place: int, light: str) -> FrameTable:
    """Frames without positions run along rows, then through the planes, then through the optical paths."""
    header, tiles = image[place], headers.tile_count(image[0])
    lights = [str(each.get("OpticalPathIdentifier")) for each in header.OpticalPathSequence]
    if headers.frame_count(image) < tiles:
        raise SlideError(headers.INCOMPLETE)
    planes, columns = (
        max(1, headers.frame_count(image) // tiles // len(lights)),
        -(-headers.size_of(header)[0] // header.Columns),
    )
    table = np.zeros(headers.frame_count([header]), FRAME)
    table["index"] = np.arange(len(table))
    layer, tile = np.divmod(np.arange(len(table)) + headers.frame_count(image[:place]), tiles)
    shared = _item(header, "SharedFunctionalGroupsSequence")
    step_mm = _item(shared, "PixelMeasuresSequence").get("SpacingBetweenSlices") or 1e-3
    first = _height(_item(shared, "PlanePositionSlideSequence")) or _height(
        _item(header, "TotalPixelMatrixOriginSequence")
    )
    table["x"], table["y"] = tile % columns * header.Columns, tile // columns * header.Rows
    table["z"] = first + layer % planes * 1000 * float(step_mm)
    return np.asarray(table[layer // planes == (lights.index(light) if light in lights else -1)])


def _stated(header: Any, light: str) -> FrameTable:
    shared, rows = _item(header, "SharedFunctionalGroupsSequence"), []
    lights = [str(each.get("OpticalPathIdentifier")) for each in header.OpticalPathSequence]
    if len(header.PerFrameFunctionalGroupsSequence) != headers.frame_count([header]):
        raise SlideError("Some of its frames state no position; export it again.")
    for index, frame in enumerate(header.PerFrameFunctionalGroupsSequence):
        own = _item(frame, "OpticalPathIdentificationSequence").get("OpticalPathIdentifier") if lights[1:] else None
        if (own or lights[0]) == light:
            at = _item(frame, "PlanePositionSlideSequence") or _item(shared, "PlanePositionSlideSequence")
            row, column = at.RowPositionInTotalImagePixelMatrix, at.ColumnPositionInTotalImagePixelMatrix
            rows.append((row - 1, column - 1, _height(at), 0, index))
    return np.array(rows, FRAME)


def _require_end(image: list[Any], table: FrameTable) -> None:
    """A concatenation that states no total is taken as whole only if its frames run to the image's end."""
    first = image[0]
    is_in_last_row = table["y"] + first.Rows >= headers.size_of(first)[1]
    columns = -(-headers.size_of(first)[0] // first.Columns)
    is_dense = (~is_in_last_row).sum() >= headers.tile_count(first) - columns
    # Writers fill each part before they start the next, so a last part is shorter than the others.
    could_be_last = headers.frame_count(image[-1:]) < min(headers.frame_count([part]) for part in image[:-1] or image)
    stops_short = is_dense and is_in_last_row.sum() < columns and not could_be_last
    if len(image) < 2 or not is_in_last_row.any() or stops_short:
        raise SlideError(headers.INCOMPLETE)


def _item(dataset: Any, keyword: str) -> Any:
    return (dataset.get(keyword) or [{}])[0]


def _height(position: Any) -> float:
    return float(position.get("ZOffsetInSlideCoordinateSystem") or 0)
