"""Scenes, planes, channels and levels of TIFF files."""

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from siteblind import SlideError
from siteblind.errors import SeveralScenesError
from siteblind.slides.discovery import find_slides
from siteblind.slides.resampling import resample
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box, on_white
from tests.support.slides import on_glass, read_whole, tiled, tissue

PIXELS, OTHER = on_glass(tissue(2, 2), 128), on_glass(tissue(2, 2, seed=1), 128)[::-1] // 2 + 100
SCALE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


def tagged(mpp=0.5):
    return {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}


def write(path, *pages):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **{"tile": (128, 128), "compression": "zlib", "metadata": None, **options})
    return path


def shrunk(pixels, factor):
    return resample(pixels, (pixels.shape[1] // factor, len(pixels) // factor))


def scene(path, number):
    with open_slide(path, scene=number) as slide:
        return slide.source.read(0, Box(0, 0, slide.width, slide.height))


@pytest.mark.parametrize("second", [OTHER, OTHER[:200, :300], shrunk(OTHER, 2)], ids=["same size", "small", "half"])
@pytest.mark.parametrize(
    ("name", "about"),
    [("a.ome.tif", {"metadata": SCALE}), ("a.tif", tagged()), ("a.tif", {"metadata": {}, **tagged()})],
)
def test_each_scan_in_a_file_is_a_scene(tmp_path, name, about, second):
    path = write(tmp_path / name, (PIXELS, about), (second, about))
    with pytest.raises(SeveralScenesError, match="2 scans"):
        read_whole(path)
    assert np.array_equal(scene(path, 1), PIXELS)
    assert np.array_equal(scene(path, 2), second)
    with pytest.raises(SlideError, match="no scene 3"):
        scene(path, 3)


@pytest.mark.parametrize(("name", "about"), [("a.ome.tif", {"metadata": SCALE}), ("a.tif", tagged())])
def test_undeclared_levels_and_unnamed_labels_are_no_scenes(tmp_path, name, about):
    label = (OTHER[:300, :400], {"tile": None, "metadata": {} if "ome" in name else None})
    with open_slide(write(tmp_path / name, (PIXELS, about), (shrunk(PIXELS, 4), about), label)) as slide:
        assert [level.downsample for level in slide.source.levels] == [1, 4]


def test_a_scan_of_half_the_size_that_is_mostly_glass_is_no_level(tmp_path):
    first, second = (np.full((side, side, 3), 243, np.uint8) for side in (6144, 3072))
    first[:768, :768], second[-512:, -512:] = PIXELS, PIXELS[128:-128, 128:-128]
    with pytest.raises(SeveralScenesError):
        read_whole(write(tmp_path / "a.ome.tif", (first, {"metadata": SCALE}), (second, {"metadata": SCALE})))


@pytest.mark.parametrize("states_spacing", [True, False])
def test_padded_levels_keep_their_place(tmp_path, states_spacing):
    base, pages = np.tile(PIXELS, (3, 3, 1))[:2200, :2100], []
    for factor in (1, 2, 4):
        level = shrunk(base, factor)
        level = np.pad(level, [(0, -side % 256 * (factor > 1)) for side in level.shape[:2]] + [(0, 0)])
        place = {"subfiletype": 1} if pages else {"subifds": 2, "metadata": SCALE}
        pages.append((level, {"tile": (256, 256), **place, **(tagged(0.5 * factor) if states_spacing else {})}))
    with open_slide(write(tmp_path / "a.ome.tif", *pages)) as slide:
        assert [level.downsample for level in slide.source.levels] == [1, 2, 4]
        assert np.array_equal(slide.read(Box(1600, 1600, 400, 400), 2, (100, 100)), shrunk(base, 4)[400:500, 400:500])


def test_the_middle_plane_is_chosen_by_height(tmp_path):
    planes = {0: PIXELS, -4: OTHER, 4: OTHER}
    pages = [(pixels, {"description": f"Aperio Image\n|MPP = 0.5|OffsetZ = {z}"}) for z, pixels in planes.items()]
    about = {"photometric": "rgb", "metadata": {"axes": "ZYXS", **SCALE, "Plane": {"PositionZ": list(planes)}}}
    for path in (
        write(tmp_path / "a.svs", *pages),
        write(tmp_path / "a.ome.tif", (np.stack([*planes.values()]), about)),
    ):
        assert np.array_equal(read_whole(path), PIXELS)


def test_an_ome_image_in_several_files_is_one_slide(tmp_path):
    data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    for z, pixels in enumerate((OTHER, PIXELS, OTHER // 2)):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="768" SizeY="768" '
            'SizeC="3" SizeZ="3" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5" Interleaved="true">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="3"/>{data}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", pixels, description=xml, metadata=None, compression="zlib")
    assert all(np.array_equal(read_whole(path), PIXELS) for path in tmp_path.iterdir())
    assert len(find_slides([tmp_path])) == 1
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(SlideError, match="missing"):
        read_whole(tmp_path / "0.ome.tif")


@pytest.mark.parametrize("names", [None, ["Blue", "Green", "Red"]])
def test_three_channels_are_colours_unless_they_are_dark(tmp_path, names):
    about = {
        "photometric": "minisblack",
        "metadata": {"axes": "CYX", **SCALE, **({"Channel": {"Name": names}} if names else {})},
    }
    channels = PIXELS.transpose(2, 0, 1)[:: -1 if names else 1]
    assert np.array_equal(read_whole(write(tmp_path / "a.ome.tif", (channels, about))), PIXELS)
    with pytest.raises(SlideError, match="fluorescence"):
        tiled(write(tmp_path / "a.ome.tif", ((255 - channels) // 4, about)))


@pytest.mark.parametrize("layout", [{}, {"tile": None, "compression": None}])
@pytest.mark.parametrize("bits", [12, 16])
def test_16_bit_colour_is_read_however_many_bits_are_used(tmp_path, bits, layout):
    path = write(tmp_path / "a.tif", (PIXELS.astype(np.uint16) << (bits - 8), {"photometric": "rgb", **layout}))
    assert np.array_equal(read_whole(path, 0.5), PIXELS)


@pytest.mark.parametrize(("unit", "um"), [("microns", 1), ("um", 1), ("mm", 1e3), ("nm", 1e-3), ("cm", 1e4)])
def test_imagejs_units(tmp_path, unit, um):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, resolution=(2 * um,) * 2, metadata={"unit": unit})
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.scale == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize("mpp", [0.05, 0.5 * 2.54])
def test_a_scale_in_the_wrong_unit_is_refused_with_the_remedy(tmp_path, mpp):
    with pytest.raises(SlideError, match="`mpp=`"):
        tiled(write(tmp_path / "a.tif", (PIXELS, tagged(mpp))))


@given(
    size=st.tuples(st.integers(40, 96), st.integers(40, 96)),
    tile=st.sampled_from([64, 128]),
    missing=st.sets(st.integers(0, 11), max_size=8),
    is_aperio=st.booleans(),
)
def test_openslide_agrees_on_pixels_and_places(tmp_path_factory, size, tile, missing, is_aperio):
    pixels = cv2.blur(PIXELS, (5, 5))[: 8 * size[1], : 8 * size[0]]
    corners = [(y, x) for y in range(0, len(pixels), tile) for x in range(0, pixels.shape[1], tile)]
    tiles = (pixels[y : y + tile, x : x + tile] for y, x in corners)
    about = {"tile": (tile, tile), "description": "Aperio Image\n|MPP = 0.5" if is_aperio else None}
    path = write(
        tmp_path_factory.mktemp("both") / "a.tif",
        (tiles, {"shape": pixels.shape, "dtype": np.uint8, **about}),
        (shrunk(pixels, 2), {"subfiletype": 1, **about}),
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        counts = tiff.pages[0].tags["TileByteCounts"]
        counts.overwrite([count * (index not in missing) for index, count in enumerate(counts.value)])
    with openslide.OpenSlide(path) as theirs, open_slide(path, 0.5) as ours:
        whole = dict(zip(Box._fields, (0, 0, *theirs.dimensions), strict=True))
        bounds = [int(theirs.properties.get(f"openslide.bounds-{key}", value)) for key, value in whole.items()]
        assert [*ours.source.metadata.scan_origin, ours.width, ours.height] == bounds
        assert [level.downsample for level in ours.source.levels] == list(theirs.level_downsamples)
        for index, level in enumerate(ours.source.levels):
            expected = on_white(theirs.read_region(bounds[:2], index, level[:2]))
            found = ours.source.read(index, Box(0, 0, level.width, level.height))
            assert np.abs(found.astype(int) - expected).mean() <= index
