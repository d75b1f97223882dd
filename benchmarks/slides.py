"""Large slides from a repeating patch of real tissue. Every tile is stored, and so has to be decoded, on its own."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit

from siteblind.types import Pixels
from tests.support.dicom import header, item
from tests.support.programs import ROOT
from tests.support.slides import APERIO_JPEG2000, GLASS, read_whole, tissue

FOLDER = ROOT / ".benchmark"
TILE = 240
"""As Aperio stores them, and out of step with any model's grid."""
PERIOD = 8 * TILE
DOWNSAMPLES = (1, 4, 16, 64)
FORMATS = ("svs-jpeg", "svs-jpeg2000", "dicom")


def slide(kind: str, power: int, side: int, tissue_side: int | None = None) -> Path:
    """A square slide at 20x or 40x, with tissue in its top-left corner, by default everywhere."""
    path = FOLDER / f"{kind}-{power}x-{side}-{tissue_side or side}{'' if kind == 'dicom' else '.svs'}"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        staged = path.with_suffix(".part")
        (_write_dicom if kind == "dicom" else _write_svs)(staged, kind, power, side, tissue_side or side)
        staged.rename(path)
    return path


@cache
def _texture(power: int) -> Pixels:
    """Mirrored, so that it repeats without a seam. Drawn tissue stands in where the demo slide is absent."""
    demo, half = ROOT / ".demo/CMU-1-Small-Region.svs", PERIOD // 2
    patch = read_whole(demo)[1900:2860, 760:1720] if demo.exists() else tissue(4, 4)[:half, :half]
    if power == 40:
        patch = cv2.resize(patch[half // 2 :, : half // 2], (half, half), interpolation=cv2.INTER_CUBIC)
    return np.pad(patch, [(0, half), (0, half), (0, 0)], "symmetric")


def _tiles(
    power: int, side: int, tissue_side: int, downsample: int, encode: Callable[[Pixels], bytes]
) -> Iterator[bytes]:
    period = PERIOD // downsample
    texture = cv2.resize(_texture(power), (period, period), interpolation=cv2.INTER_AREA)

    @cache
    def encoded(x: int, y: int, width: int, height: int) -> bytes:
        tile = np.full((TILE, TILE, 3), GLASS, np.uint8)
        tile[:height, :width] = texture[np.ix_((y + np.arange(height)) % period, (x + np.arange(width)) % period)]
        return bytes(encode(tile))

    starts = range(0, side // downsample, TILE)
    filled = {start: min(max(tissue_side // downsample - start, 0), TILE) for start in starts}
    return (encoded(x % period, y % period, filled[x], filled[y]) for y in starts for x in starts)


def _jpeg(tile: Pixels) -> bytes:
    return imagecodecs.jpeg8_encode(tile, 80, subsampling="420")


def _jpeg2000(tile: Pixels) -> bytes:
    return imagecodecs.jpeg2k_encode(tile, 40, codecformat="j2k", reversible=False)


def _write_svs(path: Path, kind: str, power: int, side: int, tissue_side: int) -> None:
    encode, compression = (_jpeg, "jpeg") if kind == "svs-jpeg" else (_jpeg2000, APERIO_JPEG2000)
    description = f"Aperio Image Library v12\nGenerated|AppMag = {power}|MPP = {10 / power}"
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in DOWNSAMPLES:
            tiff.write(
                _tiles(power, side, tissue_side, downsample, encode),
                shape=(side // downsample, side // downsample, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression=compression,
                description=description,
                metadata=None,
            )


def _write_dicom(folder: Path, kind: str, power: int, side: int, tissue_side: int) -> None:
    folder.mkdir(exist_ok=True)
    for downsample in DOWNSAMPLES:
        frames, size = list(_tiles(power, side, tissue_side, downsample, _jpeg)), side // downsample
        dataset = header(size, size, 1, (10 / power * downsample,) * 2, "1.2.3", "VOLUME", "YBR_FULL_422")
        dataset.update({"Rows": TILE, "Columns": TILE, "NumberOfFrames": len(frames)})
        dataset.add_new("PixelData", "OB", encapsulate(frames))
        dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=JPEGBaseline8Bit))
        dataset.save_as(folder / f"{downsample}.dcm", enforce_file_format=True)
