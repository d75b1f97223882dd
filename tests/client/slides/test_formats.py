"""Every format gives the pixels and the scale that were put in."""

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from siteblind import Scorer, SlideError
from siteblind.model.card import Tiling
from siteblind.slides.discovery import find_slides, slide_name
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.slides.stored_tiles import Pyramid, StoredLevel
from tests.support.dicom import CODECS, item, write_dicom
from tests.support.programs import ROOT
from tests.support.slides import STARTER_MPP, read_whole, tiled, tissue, write_svs, write_trestle

PIXELS = cv2.blur(tissue(2, 2), (3, 3))[:400, :500]
PER_CM = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
SAMPLES = ROOT.parent / "shared/data/slides"


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 37, "compression": "lzw", "predictor": True},
        {"tile": (128, 64), "compression": "jpeg"},
        {"tile": (128, 128), "compression": "jpeg", "compressionargs": {"outcolorspace": "RGB"}, "subsampling": (1, 1)},
        {"tile": (128, 128), "compression": "webp", "bigtiff": True},
        {"tile": (128, 128), "compression": "jpeg2000", "byteorder": ">"},
        {"tile": (128, 128), "compression": "zstd", "planarconfig": "separate"},
    ],
)
def test_tiff(tmp_path, options):
    stored = PIXELS.transpose(2, 0, 1) if "planarconfig" in options else PIXELS
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **PER_CM, **options)
    assert difference(read_whole(tmp_path / "a.tif"), PIXELS) < 3
    assert tiled(tmp_path / "a.tif")[0].geometry.mpp_x == 0.5


def test_ome_tiff_gives_its_middle_plane_and_its_unequal_scale_but_never_its_label(tmp_path):
    size = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.6}
    stack = np.stack([PIXELS // 2, PIXELS, PIXELS // 3])
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as tiff:
        tiff.write(np.zeros((600, 600, 3), np.uint8), metadata={"Name": "label image"})
        tiff.write(stack, tile=(128, 128), subifds=1, photometric="rgb", metadata={"axes": "ZYXS", **size})
        tiff.write(stack[:, ::2, ::2], tile=(128, 128), subfiletype=1, photometric="rgb")
    assert np.array_equal(read_whole(tmp_path / "a.ome.tif"), PIXELS)
    found = tiled(tmp_path / "a.ome.tif")[0].geometry
    assert (found.tile_width, found.tile_height, found.focal_plane, found.focal_planes) == (398, 332, 1, 3)


def test_unscanned_and_transparent_tiles_are_glass(tmp_path):
    tiles = iter([PIXELS[:256, :256], None])
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(256, 512, 3), dtype=np.uint8, tile=(256, 256), compression="zlib"
    )
    tifffile.imwrite(
        tmp_path / "b.tif", np.zeros((64, 64, 4), np.uint8), photometric="rgb", extrasamples=["unassalpha"]
    )
    assert (read_whole(tmp_path / "a.tif", 0.5)[:, 256:] == 255).all()
    assert (read_whole(tmp_path / "b.tif", 0.5) == 255).all()


def test_scan_bounds_are_honoured(tmp_path, monkeypatch):
    path = write_trestle(tmp_path / "a.tif", tissue(3, 3))
    stated = {**openslide.OpenSlide(path).properties, "openslide.bounds-x": "300", "openslide.bounds-y": "40"}
    monkeypatch.setattr(
        openslide.OpenSlide, "properties", {**stated, "openslide.bounds-width": "400", "openslide.bounds-height": "300"}
    )
    survey, tiles, _ = tiled(path)
    assert (survey.geometry.scan_origin, list(tiles)) == ((300, 40), [(300, 40), (556, 40)])
    assert np.array_equal(read_whole(path), tissue(3, 3)[40:340, 300:700])


def test_aperio_jpeg_equals_openslide_at_full_scale_and_closely_at_reduced(real_slide, tmp_path):
    for path in (real_slide, write_svs(tmp_path / "ycbcr.svs", tissue(3, 3), compression="jpeg")):
        theirs = np.asarray(openslide.OpenSlide(path).read_region((104, 200), 0, (512, 512)).convert("RGB"))
        with open_slide(path) as slide:
            assert np.array_equal(slide.read(Box(104, 200, 512, 512), 0, (512, 512)), theirs)
            halved = slide.read(Box(104, 200, 512, 512), slide.level_for(2), (256, 256))
            assert slide.source.levels[slide.level_for(2)][2:] == (2, 0)
        assert difference(halved, cv2.resize(theirs, (256, 256), interpolation=cv2.INTER_AREA)) < 2.5


@given(tile=st.tuples(st.integers(16, 90), st.integers(16, 90)), box=st.tuples(*[st.integers(1, 100)] * 4))
def test_any_region_is_cut_rightly_from_stored_tiles_each_decoded_once(tile, box):
    (width, height), box, decoded = tile, Box(*box), []

    def decode(column, row, _):
        decoded.append((column, row))
        return PIXELS[row * height : (row + 1) * height, column * width : (column + 1) * width]

    pyramid = Pyramid(ROOT, [StoredLevel(500, 400, width, height, False, decode)])
    for _ in range(2):
        assert np.array_equal(pyramid.read(0, box), PIXELS[box.y : box.y + box.height, box.x : box.x + box.width])
    assert len(decoded) == len(set(decoded))


@pytest.mark.parametrize("codec", CODECS)
def test_dicom(tmp_path, codec):
    (file,) = write_dicom(tmp_path, PIXELS, codec, mpp=(0.5, 0.6))
    write_dicom(tmp_path, np.zeros((640, 640, 3), np.uint8), kind="LABEL")
    assert difference(read_whole(tmp_path), PIXELS) < 2.5
    with open_slide(file) as slide:
        assert slide.scale == pytest.approx((0.5, 0.6))


def test_sparse_dicom_is_glass_where_it_has_no_frame(tmp_path):
    write_dicom(tmp_path, PIXELS, missing=[(1, 0), (3, 3)])
    expected = PIXELS.copy()
    expected[:128, 128:256] = expected[384:, 384:] = 255
    assert np.array_equal(read_whole(tmp_path), expected)


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_concatenation_is_read_whole_or_refused(tmp_path, lost):
    files = write_dicom(tmp_path, PIXELS, "jpeg-ls", parts=3)
    assert np.array_equal(read_whole(files[lost]), PIXELS)
    files[lost].unlink()
    with pytest.raises(SlideError, match="frames are missing"):
        read_whole(tmp_path)


def test_a_dicom_stack_gives_its_middle_plane_and_a_pyramid_its_levels(tmp_path):
    stack = np.stack([PIXELS // 2, PIXELS, PIXELS // 3])
    write_dicom(tmp_path, stack, mpp=(0.25, 0.25))
    write_dicom(tmp_path, stack[:, ::2, ::2], mpp=(0.5, 0.5))
    assert np.array_equal(read_whole(tmp_path), PIXELS)
    geometry = tiled(tmp_path, Tiling(mpp=0.5, tile_px=64))[0].geometry
    assert (geometry.level, geometry.focal_plane, geometry.focal_planes) == (1, 1, 3)


def test_each_series_in_a_folder_is_one_slide_whatever_its_files_are_called(tmp_path):
    first = write_dicom(tmp_path, PIXELS, series="1.1", parts=2)
    write_dicom(tmp_path, PIXELS[::-1], series="1.2")[0].rename(tmp_path / "IM0001")
    slides = find_slides([tmp_path, *first])
    assert [slide_name(path) for path in slides] == [first[0].stem, "IM0001"]
    assert np.array_equal(read_whole(slides[1]), PIXELS[::-1])


def test_an_icc_profile_is_applied_only_if_the_card_says_so(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=swapped)
    for path in (tmp_path / "a.png", write_svs(tmp_path / "a.svs", PIXELS, compression="jpeg", iccprofile=swapped)):
        stored, applied = (
            tiled(path, Tiling(mpp=1, tile_px=224, colour=how), mpp=1)[1][0, 0] for how in ("as_stored", "srgb")
        )
        assert difference(stored, PIXELS[:224, :224]) < 3
        assert difference(applied, stored[..., ::-1]) < 1


def test_one_slide_scores_alike_as_svs_dicom_and_tiff(triton, real_slide, tmp_path):
    pixels = read_whole(real_slide)
    write_dicom(tmp_path / "dicom", pixels, "jpeg", mpp=(0.499, 0.499))
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata={"PhysicalSizeX": 0.499, "PhysicalSizeY": 0.499})
    with Scorer(triton.address) as scorer:
        scores = [
            scorer.score(path).record.probabilities["cancer"]
            for path in (real_slide, tmp_path / "dicom", tmp_path / "a.ome.tif")
        ]
    assert np.ptp(scores) < 0.03


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the sample slides")
def test_real_files_get_their_right_results(triton):
    refusals = {
        "skin-wrong-scale.tiff": "implausible", "skin-webp.tiff": "implausible", "jpeg2000-no-scale.svs": "`mpp=`",
        "overview-only-dicom": "too coarse", "pattern.ome.tiff": "no scale", "boxes-72dpi.tiff": "no scale",
        "fluorescence.ndpi": "not brightfield",
    }  # fmt: skip
    with Scorer(triton.address) as scorer:
        for name, cause in refusals.items():
            with pytest.raises(SlideError, match=cause):
                scorer.score(SAMPLES / name)
        skin = scorer.score(SAMPLES / "skin.svs").record.probabilities
        for name, mpp in (("skin-dicom", None), ("skin-wrong-scale.tiff", 0.499), ("skin-webp.tiff", 0.499)):
            assert scorer.score(SAMPLES / name, mpp=mpp).record.probabilities == pytest.approx(skin, abs=0.03)
        assert scorer.score(SAMPLES / "jpeg2000-no-scale.svs", mpp=STARTER_MPP / 4).record.status == "scored"
        assert scorer.score(SAMPLES / "all-tissue-40x.svs").pictures.tissue.mean() > 0.99
        assert scorer.score(SAMPLES / "tiny-jpegls-dicom").record.status == "no_tissue"


def test_dicom_levels_may_have_any_ratio_and_a_padded_one_keeps_its_place(tmp_path):
    pixels = tissue(3, 3)
    write_dicom(tmp_path, pixels, mpp=(0.5, 0.5))
    write_dicom(tmp_path, pixels[::3, ::3], mpp=(1.5, 1.5))
    write_dicom(tmp_path, np.pad(pixels[::8, ::8], [(0, 32), (0, 32), (0, 0)]), mpp=(4, 4))
    with open_slide(tmp_path) as slide:
        assert [level.downsample for level in slide.source.levels] == [1, 3, 8]
    elsewhere = [item(XOffsetInSlideCoordinateSystem=5, YOffsetInSlideCoordinateSystem=5)]
    write_dicom(tmp_path, pixels[:500, :500], mpp=(0.5, 0.5), TotalPixelMatrixOriginSequence=elsewhere)
    with pytest.raises(SlideError, match="several scans"):
        read_whole(tmp_path)
