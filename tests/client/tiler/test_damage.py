"""Damage costs a tile, or at most one slide."""

import os
import signal
import struct
from contextlib import closing

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from siteblind import SlideError
from siteblind.model.card import Tiling
from siteblind.slides.resampling import resample
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.tiler import pool
from siteblind.tiler.job import Batching, TilingJob
from siteblind.tiler.tiles import tile_slide
from tests.support.dicom import write_dicom
from tests.support.slides import APERIO_JPEG2000, STARTER_MPP, tiled, tissue, write_svs, write_trestle

PIXELS = tissue(5, 4)


def write(folder, pixels, kind):
    if kind == "openslide":
        return write_trestle(folder / "a.tif", pixels)
    return write_svs(folder / "a.svs", pixels, compression=kind)


def spoil(path, tiles):
    """Leaves a JPEG tile's first half, from which a lenient decoder would make something up."""
    with tifffile.TiffFile(path) as tiff:
        places = list(zip(tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts, strict=True))
        kept = 0 if tiff.pages[0].compression == APERIO_JPEG2000 or tiff.pages[0].software == "MedScan" else 0.5
    with path.open("r+b") as file:
        for offset, size in (places[index] for index in tiles):
            file.seek(offset + int(kept * size))
            file.write(b"\xff\xd9" + bytes(size // 2 - 2))
    return path


@pytest.mark.parametrize("kind", ["jpeg", "deflate", APERIO_JPEG2000, "openslide"])
def test_a_damaged_tile_is_skipped_and_counted_until_there_are_too_many(tmp_path, kind):
    path = write(tmp_path, PIXELS, kind)
    sound = tiled(path)[1]
    _, tiles, dropped = tiled(spoil(path, [6]))
    assert (dropped, sound.keys() - tiles.keys()) == ({"damaged": 1}, {(256, 256)})
    assert all((tile == sound[corner]).all() for corner, tile in tiles.items())
    with pytest.raises(SlideError, match="damaged"):
        tiled(spoil(path, [1, 2]))


def test_a_coarse_tile_that_is_missing_over_tissue_is_drawn_from_the_finer_level(tmp_path):
    tile, options = PIXELS[:256, :256], {"dtype": np.uint8, "tile": (256, 256), "compression": "zlib", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        tiff.write(iter([tile, tile, None, None] * 2), shape=(512, 1024, 3), description="Aperio Image\n", **options)
        tiff.write(iter([tile, tile]), shape=(256, 512, 3), description="Aperio Image\n", **options)
    with tifffile.TiffFile(tmp_path / "a.svs", mode="r+") as tiff:
        tiff.pages[1].tags["TileByteCounts"].overwrite((0, 0))
    with open_slide(tmp_path / "a.svs", 0.5) as slide:
        assert (slide.source.read(1, Box(256, 0, 256, 256)) == 255).all()
        assert np.array_equal(slide.source.read(1, Box(0, 0, 128, 128)), resample(tile, (128, 128)))


def test_a_deflated_tile_with_a_wrong_checksum_is_damage_through_openslide_too(tmp_path):
    path = write_trestle(tmp_path / "a.tif", PIXELS)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[6] + tiff.pages[0].databytecounts[6] // 2)
        file.write(b"spoilt")
    assert tiled(path)[2] == {"damaged": 1}


def test_a_file_that_is_overwritten_while_it_is_read_fails(tmp_path):
    path = write_svs(tmp_path / "a.svs", PIXELS, compression=None)
    answers = tile_slide(*job(path))
    next(answers)
    with path.open("r+b") as file:
        file.write(write_svs(tmp_path / "b.svs", PIXELS[::-1], compression=None).read_bytes())
    with pytest.raises(SlideError, match="changed while"):
        list(answers)


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.97])
@pytest.mark.parametrize("kind", ["svs", "tif", "dicom", "raw dicom"])
def test_a_truncated_file_is_refused(tmp_path, kind, share):
    path = tmp_path / f"a.{kind}"
    if kind == "svs":
        write_svs(path, PIXELS, downsamples=(1, 4), compression="jpeg")
    elif kind == "tif":
        tifffile.imwrite(path, PIXELS)
    else:
        (path,) = write_dicom(tmp_path, PIXELS, "jpeg" if kind == "dicom" else "raw")
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(SlideError) as refusal:
        tiled(path, mpp=STARTER_MPP)
    assert str(tmp_path) not in str(refusal.value)


@pytest.mark.parametrize("kind", ["jpeg", APERIO_JPEG2000, "openslide"])
@pytest.mark.parametrize("tags", [("ImageWidth", "ImageLength"), ("TileWidth", "TileLength")])
def test_absurd_dimensions_are_refused(tmp_path, tiler, tags, kind):
    path = write(tmp_path, tissue(1, 1), kind)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        for tag in tags:
            file.seek(tiff.pages[0].tags[tag].valueoffset)
            file.write(struct.pack("<I", 200_000))
    with pytest.raises(SlideError):
        list(tiler.run(*job(path)))


@pytest.fixture(scope="module")
def tiler():
    with closing(pool.TilerPool()) as running:
        yield running


def job(path):
    return TilingJob(path, Tiling(mpp=STARTER_MPP, tile_px=256)), Batching(224, 1)


@given(changes=st.dictionaries(st.integers(4, 400), st.integers(0, 255), min_size=1, max_size=6))
def test_a_garbled_header_ends_in_tiles_or_a_refusal(tiler, tmp_path_factory, changes):
    path = write_svs(tmp_path_factory.getbasetemp() / "garbled.svs", PIXELS[:256, :512], compression="jpeg")
    path.write_bytes(bytes(changes.get(index, byte) for index, byte in enumerate(path.read_bytes())))
    try:
        outcome = len(list(tiler.run(*job(path)))) <= 100
    except SlideError as error:
        outcome = not isinstance(error.__cause__, TimeoutError)
    assert outcome


@pytest.mark.parametrize(("blow", "cause"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "hung")])
def test_a_decoder_that_crashes_or_hangs_costs_one_slide(tiler, tmp_path, blow, cause):
    path = write_svs(tmp_path / "a.svs", np.tile(PIXELS, (2, 2, 1)))  # More than the socket holds.
    answers = tiler.run(*job(path))
    next(answers)
    (worker,) = tiler._busy
    worker.channel.socket.settimeout(1)
    worker.process.send_signal(blow)
    with pytest.raises(SlideError, match=cause):
        list(answers)
    assert len(list(tiler.run(*job(path)))) == 81
