"""Files that were once passed over, refused, or scored by their preview."""

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from siteblind import SlideError
from siteblind.slides.discovery import find_slides
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from tests.support.dicom import TILE, write_dicom
from tests.support.slides import read_whole, tissue, ycbcr

PIXELS = cv2.blur(tissue(3, 2), (5, 5))


@pytest.mark.parametrize(("name", "kind", "cause"), [("a.vsi", "TIFF", "format"), ("a.mrxs", "JPEG", "preview")])
def test_a_container_is_never_scored_by_its_preview(tmp_path, name, kind, cause):
    Image.fromarray(PIXELS).save(tmp_path / name, kind)
    with pytest.raises(SlideError, match=cause):
        read_whole(*find_slides([tmp_path]), mpp=0.5)


def test_jpeg_2000_is_read_and_an_unsupported_folder_is_listed(tmp_path):
    (tmp_path / "a.JP2").write_bytes(imagecodecs.jpeg2k_encode(PIXELS, codecformat="jp2", reversible=True))
    (tmp_path / "b.ome.zarr").mkdir()
    picture, folder = find_slides([tmp_path])
    assert np.array_equal(read_whole(picture, 0.5), PIXELS)
    with pytest.raises(SlideError, match="convert it"):
        read_whole(folder)


def test_aperios_layout_under_another_makers_name_has_its_scale(tmp_path):
    tifffile.imwrite(tmp_path / "a.svs", PIXELS, tile=(256, 256), metadata=None, description="Motic V1|MPP = 0.26")
    with open_slide(tmp_path / "a.svs") as slide:
        assert slide.scale == (0.26, 0.26)


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("photometric", "planar"), [("RGB", 1), ("YBR_FULL", 0), ("YBR_FULL", 1)])
def test_plain_dicom_in_any_order_and_colour_space(tmp_path, photometric, planar, is_compressed):
    stored = PIXELS if photometric == "RGB" else ycbcr(PIXELS)
    dataset = pydicom.dcmread(file := write_dicom(tmp_path, stored, PhotometricInterpretation=photometric)[0])
    frames = np.frombuffer(dataset.PixelData, np.uint8).reshape(-1, TILE, TILE, 3)
    if is_compressed:
        dataset.compress(pydicom.uid.RLELossless, frames, encoding_plugin="pydicom")
    elif planar:
        dataset.PixelData = frames.transpose(0, 3, 1, 2).tobytes()
    dataset.PlanarConfiguration = planar
    dataset.save_as(file)
    assert np.abs(read_whole(file).astype(int) - PIXELS).mean() < 1


def test_plain_dicom_with_half_the_colour(tmp_path):
    dataset = pydicom.dcmread(file := write_dicom(tmp_path, ycbcr(PIXELS), PhotometricInterpretation="YBR_FULL_422")[0])
    dataset.PixelData = np.frombuffer(dataset.PixelData, np.uint8).reshape(-1, 6)[:, [0, 3, 1, 2]].tobytes()
    dataset.save_as(file)
    assert np.abs(read_whole(file).astype(int) - PIXELS).mean() < 2


def write_bif(path, across, down):
    """Two scanned areas of 2 by 2 tiles of 256 px, which overlap by 32 px across and 16 px down."""
    joints = "".join(
        f'<TileJointInfo Direction="{direction}" Tile1="{first}" Tile2="{second}" '
        f'OverlapX="{x}" OverlapY="{y}" Confidence="90"/>'
        for direction, first, second, x, y in ((across, 1, 2, 32, 0), (down, 2, 3, 0, 16))
    )
    grid = 'Width="256" Height="256" NumCols="2" NumRows="2"'
    area = '<ImageInfo AOIScanned="1" ' + grid + ' Pos-X="{}" Pos-Y="{}">{}</ImageInfo>'
    areas = area.format(0, 64, joints) + area.format(512, 0, joints)
    origins = '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/><AOI1 OriginX="512" OriginY="0"/></AoiOrigin>'
    stitching = f"<EncodeInfo><SlideStitchInfo>{areas}</SlideStitchInfo>{origins}</EncodeInfo>"
    scene = cv2.blur(tissue(4, 2), (5, 5))
    stored = scene[np.r_[:256, 240:496]][:, np.r_[:256, 224:480, 512:768, 736:992]]

    def page(pixels, description, xml=None, **options):
        tags = [(700, "B", len(xml), xml.encode())] if xml else []
        tiff.write(pixels, description=description, metadata=None, compression="deflate", extratags=tags, **options)

    with tifffile.TiffWriter(path) as tiff:
        page(stored[:32, :32], "Label Image", '<Metadata><iScan Magnification="20" ScanRes="0.465"/></Metadata>')
        page(stored, "level=0 mag=20 quality=95", stitching, tile=(256, 256))
        page(
            cv2.resize(stored, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
            "level=1 mag=10 quality=95",
            tile=(256, 256),
        )
    return path


@pytest.mark.parametrize("level", [0, 1])
def test_ventana_joined_leftward_reads_as_openslide_reads_it_joined_rightward(tmp_path, level):
    with (
        open_slide(write_bif(tmp_path / "right.bif", "RIGHT", "UP")) as right,
        open_slide(write_bif(tmp_path / "left.bif", "LEFT", "DOWN")) as left,
    ):
        assert (left.width, left.height, left.scale) == (right.width, right.height, (0.465, 0.465))
        for box in (Box(0, 0, *left.source.levels[level][:2]), Box(101, 93, 250, 170)):
            assert np.array_equal(left.source.read(level, box), right.source.read(level, box))
