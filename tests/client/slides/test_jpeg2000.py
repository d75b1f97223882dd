"""JPEG 2000 at full and reduced scale, against Pillow and OpenSlide."""

import io
import subprocess
from contextlib import suppress

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from siteblind.slides.codecs.jpeg2000 import decode_jpeg2000
from siteblind.slides.resampling import resample
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box, DamageError, decoding
from tests.support.programs import ROOT, need_program
from tests.support.slides import APERIO_JPEG2000, tissue, ycbcr

APERIO_YCBCR = 33003
PIXELS = cv2.blur(tissue(1, 1), (3, 3))
SAMPLE = ROOT.parent / "shared/data/slides/all-tissue-40x.svs"


def encoded(pixels=PIXELS, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG2000", **{"no_jp2": True, **options})
    return stream.getvalue()


def by_pillow(stream, skipped):
    image = Image.open(io.BytesIO(stream))
    image.reduce = skipped
    image.load()
    return np.asarray(image)


@given(
    eighths=st.tuples(st.integers(8, 32), st.integers(8, 32)),
    order=st.sampled_from([("LRCP", [8]), ("RLCP", [30, 8]), ("RPCL", [30, 8])]),
    skipped=st.integers(0, 3),
    options=st.fixed_dictionaries(
        {"irreversible": st.booleans(), "mct": st.integers(0, 1), "num_resolutions": st.integers(4, 6)},
        optional={"precinct_size": st.just((64, 64)), "plt": st.just(True)},
    ),
)
def test_resolutions_are_left_out_exactly_as_pillow_leaves_them_out(eighths, order, skipped, options):
    pixels = PIXELS[: 8 * eighths[0], : 8 * eighths[1]]
    stream = encoded(pixels, progression=order[0], quality_layers=order[1], **options)
    assert np.array_equal(decode_jpeg2000(stream, 2**skipped, is_ycbcr=False), by_pillow(stream, skipped))


@pytest.mark.parametrize(
    "options",
    [
        {"quality_layers": [30, 8]},
        {"progression": "CPRL"},
        {"progression": "PCRL", "precinct_size": (64, 64)},
        {"tile_size": (96, 96)},
        {"num_resolutions": 1},
        {"no_jp2": False},
    ],
)
def test_any_other_stream_is_decoded_whole_and_resampled(options):
    stream = encoded(**options)
    assert np.array_equal(decode_jpeg2000(stream, 4, is_ycbcr=False), resample(by_pillow(stream, 0), (64, 64)))


def test_a_high_throughput_stream_is_reduced_as_openjph_reduces_it():
    stream = imagecodecs.htj2k_encode(PIXELS, rgb=True, reversible=True)
    assert np.array_equal(decode_jpeg2000(stream, 4, is_ycbcr=False), imagecodecs.htj2k_decode(stream, skipres=2))


def test_a_stream_with_few_resolutions_is_resampled_the_rest_of_the_way():
    stream = encoded(num_resolutions=2)
    assert np.array_equal(decode_jpeg2000(stream, 8, is_ycbcr=False), resample(by_pillow(stream, 1), (32, 32)))


@pytest.mark.parametrize("reduction", [1, 2])
@pytest.mark.parametrize("share", [0, 0.0005, 0.1, 0.9])
def test_a_stream_that_is_cut_short_is_damage(share, reduction):
    stream = encoded()
    with pytest.raises(DamageError), decoding(None, DamageError):
        decode_jpeg2000(stream[: int(share * len(stream))], reduction, is_ycbcr=False)


@given(changes=st.dictionaries(st.integers(16, 130), st.integers(0, 255), min_size=1, max_size=3))
def test_a_spoilt_header_gives_colour_pixels_or_is_damage(changes):
    stream = bytearray(encoded(PIXELS[:64, :64]))
    for place, value in changes.items():
        stream[place] = value
    with suppress(DamageError), decoding(None, DamageError):
        pixels = decode_jpeg2000(bytes(stream), 2, is_ycbcr=False)
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


def subsampled(folder):
    """YCbCr 4:2:2, as Aperio's scanners write it and no Python encoder does."""
    need_program("opj_compress")
    luma, *chroma = cv2.split(ycbcr(PIXELS))
    (folder / "a.raw").write_bytes(luma.tobytes() + b"".join(resample(each, (128, 256)).tobytes() for each in chroma))
    command = "opj_compress -i a.raw -o a.j2k -F 256,256,3,8,u@1x1:2x1:2x1 -mct 0 -I"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return (folder / "a.j2k").read_bytes()


def aperio(folder, kind):
    stream = {
        "rgb": lambda: imagecodecs.jpeg2k_encode(PIXELS, 45, codecformat="j2k", reversible=False),
        "ycbcr": lambda: encoded(ycbcr(PIXELS), irreversible=True),
        "subsampled": lambda: subsampled(folder),
    }[kind]()
    tifffile.imwrite(
        folder / "a.svs", iter([stream] * 9), shape=(700, 700, 3), dtype=np.uint8, tile=(256, 256), metadata=None,
        compression=APERIO_JPEG2000 if kind == "rgb" else APERIO_YCBCR, description="Aperio Image\n|MPP = 0.25",
    )  # fmt: skip
    return folder / "a.svs"


@pytest.mark.parametrize(
    ("kind", "rounding"),
    [
        ("rgb", 0),
        ("ycbcr", 1),
        ("subsampled", 2),
        pytest.param("real", 0, marks=pytest.mark.skipif(not SAMPLE.exists(), reason="needs the sample slides")),
    ],
)
def test_aperio_equals_openslide_at_full_scale_and_closely_at_reduced(tmp_path, kind, rounding):
    path, box = SAMPLE if kind == "real" else aperio(tmp_path, kind), Box(104, 160, 512, 512)
    theirs = np.asarray(openslide.OpenSlide(path).read_region(box[:2], 0, box[2:]).convert("RGB"))
    with open_slide(path) as slide:
        assert np.abs(slide.read(box, 0, box[2:]).astype(int) - theirs).max() <= rounding
        assert slide.source.levels[slide.level_for(2)][2:] == (2, 0)
        halved = slide.read(box, slide.level_for(2), (256, 256))
    # A wavelet's low band is centred on every second pixel, a quarter of a new pixel from the middle of a pair.
    errors = halved.astype(float) - resample(theirs, (256, 256))
    assert np.abs(errors).mean() < 4
    assert np.abs(errors.mean(axis=(0, 1))).max() < 1
