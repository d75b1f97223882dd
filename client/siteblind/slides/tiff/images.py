"""Lists the images that a TIFF declares, each at its middle focal plane."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from siteblind.errors import SlideError
from siteblind.slides.source import Metadata
from siteblind.slides.tiff import ome
from siteblind.slides.tiff.metadata import aperio_number, is_aperio, tiff_metadata

ASSOCIATED = re.compile(r"^(label|macro|overview|thumbnail|map)( image)?$", re.IGNORECASE)
MOST_IMAGES = 500

type Plane = list[Any]
"""A plane is one page in colour, or a page each for red, green and blue."""


@dataclass(frozen=True)
class TiffImage:
    levels: list[Plane]
    """The finest comes first."""
    metadata: Metadata

    @property
    def layout(self) -> Any:
        return self.levels[0][0].keyframe

    @property
    def area(self) -> int:
        return int(self.layout.imagewidth * self.layout.imagelength)


def declared_images(tiff: tifffile.TiffFile) -> list[TiffImage]:
    """Leave out what is named as a label or an overview, and images that lie wholly in other files."""
    if is_aperio(tiff):
        return [_aperio_image(tiff)]
    xml = ElementTree.fromstring(tiff.ome_metadata) if tiff.ome_metadata and tiff.series[0].kind == "ome" else None
    if xml is not None and len(xml.findall("{*}Image")) != len(tiff.series):
        raise SlideError("Some of its images are missing, as when a file was left out; copy all of its files.")
    images: list[TiffImage] = []
    for index, series in enumerate(tiff.series):
        is_associated = ASSOCIATED.match(series.name or "") or ASSOCIATED.match(series.keyframe.description.strip())
        if not is_associated and (xml is None or any(page and page.parent is tiff for page in series.pages)):
            images += _images_of(tiff, series, xml, index)
        if len(images) > MOST_IMAGES:
            raise SlideError(f"It holds over {MOST_IMAGES} images; export the scan alone.")
    if not images:
        raise SlideError("It holds only a label or an overview; give the scan itself.")
    return images


def _aperio_image(tiff: tifffile.TiffFile) -> TiffImage:
    by_shape = defaultdict(list)
    for page in [each for each in (each.aspage() for each in tiff.pages) if each.is_tiled] or [tiff.pages.first]:
        by_shape[page.shape].append(page)
    stacks = [by_shape[shape] for shape in sorted(by_shape, reverse=True)]
    plane, planes = _middle([aperio_number(page.description, "OffsetZ") or 0 for page in stacks[0]]), len(stacks[0])
    metadata = tiff_metadata(tiff, stacks[0][plane])._replace(focal_plane=planes // 2, focal_planes=planes)
    return TiffImage([[stack[plane]] for stack in stacks if len(stack) == planes], metadata)


def _images_of(tiff: tifffile.TiffFile, series: Any, xml: ElementTree.Element | None, index: int) -> list[TiffImage]:
    """Pages that are neither focal planes nor channels are images of their own, and so are undeclared levels."""
    heights, order = (ome.plane_heights(xml, index), ome.rgb_order(xml, index)) if xml is not None else ({}, [0, 1, 2])
    found: list[list[TiffImage]] = []
    for level in series.levels:
        pages, images = _pages(level), []
        count = pages.shape[1]
        plane = _middle([heights[z] for z in range(count)]) if heights.keys() >= set(range(count)) else count // 2
        for channels in pages[:, plane]:
            if any(page is None for page in channels):
                raise SlideError("Some of its planes are missing, as when a file was left out; copy all of its files.")
            stated = tiff_metadata(tiff, channels[0].aspage()) if xml is None else ome.ome_metadata(xml, index)
            stated = stated._replace(focal_plane=count // 2, focal_planes=count)
            images.append(TiffImage([list(channels[order] if len(channels) == 3 else channels)], stated))
        is_declared = series.kind not in ("generic", "shaped") or level.keyframe.is_reduced or level.keyframe.is_subifd
        if found and is_declared and len(images) == len(found[0]):
            for base, image in zip(found[0], images, strict=True):
                base.levels.extend(image.levels * (count == base.metadata.focal_planes))
        else:
            found.append(images)
    return [image for images in found for image in images]


def _pages(level: Any) -> Any:
    """Return a level's pages as an array, by image, focal plane and channel."""
    pages = np.fromiter(level.pages, object)
    sizes = list(zip(level.axes, level.shape, strict=True))[: level.ndim - level.keyframe.ndim]
    if np.prod([size for _, size in sizes]) != len(pages):
        raise SlideError("Its stated size does not match the pixels that it holds; export it again.")
    is_grey = level.keyframe.samplesperpixel == 1
    ranks = [1 if axis == "Z" else 2 if axis in "CS" and is_grey else 0 for axis, _ in sizes]
    shape = [
        np.prod([size for (_, size), own in zip(sizes, ranks, strict=True) if own == rank], dtype=int)
        for rank in range(3)
    ]
    return pages.reshape([size for _, size in sizes]).transpose(np.argsort(ranks, kind="stable")).reshape(shape)


def _middle(heights: list[float]) -> int:
    return int(np.argsort(heights, kind="stable")[len(heights) // 2])
