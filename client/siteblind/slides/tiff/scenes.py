"""Sorts a TIFF's images into scans, each with its levels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from siteblind.slides.levels import downsample_of, shows_same, with_finer_tiles
from siteblind.slides.stored_tiles import StoredLevel
from siteblind.slides.tiff.images import Plane, TiffImage
from siteblind.slides.tiff.metadata import tagged_scale
from siteblind.slides.tiff.pages import stored_tiles
from siteblind.types import Mask

OVERVIEW_MPP, LABEL_PX = 3.9, 4096

type Opener = Callable[[Plane], StoredLevel]


def find_scenes(images: list[TiffImage], is_ome: bool, opened: Opener) -> list[TiffImage]:
    """Return the scans in the order of the file. An image that shows a larger one again becomes a level of that."""
    scenes: list[TiffImage] = []
    for image in sorted(images, key=lambda image: -image.area):
        if scenes and _is_associated(image, scenes[0], is_ome):
            continue
        if owner := next((scene for scene in scenes if _is_level(image, scene, opened)), None):
            owner.levels.extend(image.levels)
        elif not (scenes and image.layout.is_reduced):
            scenes.append(image)
    return [image for image in images if any(image is scene for scene in scenes)]


def scene_levels(scene: TiffImage, is_aperio: bool, opened: Opener) -> list[StoredLevel]:
    """Return the levels whose place is certain, finest first, with their missing tiles drawn from finer ones."""
    base = scene.levels[0]
    levels = [opened(base)]
    present = stored_tiles(base[0]) if scene.layout.is_tiled else None
    is_suspect = None if present is None else ~present
    for plane in sorted(scene.levels[1:], key=lambda plane: -plane[0].keyframe.imagewidth):
        level = _placed(plane, base, levels[0], opened)
        if level is None or level.downsample <= levels[-1].downsample:
            continue
        if present is not None and is_suspect is not None and plane[0].keyframe.is_tiled:
            own = stored_tiles(plane[0])
            present = _over(present, levels[-1], level, own.shape)
            # Aperio's coarse tiles over a missing one may hold garbage, and OpenSlide too discards them.
            is_suspect = ~own | (is_aperio & _over(is_suspect, levels[-1], level, own.shape))
            level = with_finer_tiles(level, levels[-1], is_suspect & (present | own))
            present |= own
        else:
            present = None
        levels.append(level)
    return levels


def _placed(plane: Plane, base_plane: Plane, base: StoredLevel, opened: Opener) -> StoredLevel | None:
    own, finest = (tagged_scale(each[0].keyframe) for each in (plane, base_plane))
    downsample = downsample_of(level := opened(plane), base, own.x / finest.x if own and finest else None)
    return replace(level, downsample=downsample) if downsample else None


def _is_associated(image: TiffImage, main: TiffImage, is_ome: bool) -> bool:
    """Tell a label or an overview that has no name by its scale, or by its lack of one."""
    own, scale, layout = image.metadata.scale, main.metadata.scale, image.layout
    if layout.is_mask or layout.samplesperpixel * len(image.levels[0]) < 3:
        return True
    if own:
        return bool(scale and own.x > max(OVERVIEW_MPP, 2 * scale.x) and not layout.is_tiled)
    is_small = max(layout.imagewidth, layout.imagelength) <= LABEL_PX and 4 * image.area < main.area
    return bool((is_ome and scale and is_small) or (main.layout.is_tiled and not layout.is_tiled))


def _is_level(image: TiffImage, scene: TiffImage, opened: Opener) -> bool:
    if image.area >= scene.area:
        return False
    level = _placed(image.levels[0], scene.levels[0], opened(scene.levels[0]), opened)
    if level is None:
        return False
    finer = [each for each in scene_levels(scene, False, opened) if each.downsample < level.downsample]
    return bool(finer) and shows_same(finer[-1], level)


def _over(marked: Mask, finer: StoredLevel, level: StoredLevel, shape: tuple[int, ...]) -> Mask:
    """Mark each of the level's tiles that lies over a marked tile of the finer one."""
    ratio, (rows, columns) = level.downsample / finer.downsample, np.nonzero(marked)
    rows = ((rows + 0.5) * finer.tile_height / ratio / level.tile_height).astype(int)
    columns = ((columns + 0.5) * finer.tile_width / ratio / level.tile_width).astype(int)
    found = np.zeros(shape, bool)
    found[np.minimum(rows, shape[0] - 1), np.minimum(columns, shape[1] - 1)] = True
    return found
