"""A DICOM level is read whole and in its place, however it is split, or else the slide is refused."""

import numpy as np
import pydicom
import pytest
from pydicom import encaps

from siteblind import SlideError
from tests.support.dicom import ORIGIN_MM, TILE, item, write_dicom
from tests.support.slides import on_glass, read_whole, tiled, tissue

PIXELS, OTHER = tissue(2, 2), tissue(2, 2, seed=1)
CONCATENATION = ("ConcatenationUID", "InConcatenationNumber", "ConcatenationFrameOffsetNumber")
SOURCE_UID = "SOPInstanceUIDOfConcatenationSource"


def rewrite(files, change):
    for file in files:
        change(dataset := pydicom.dcmread(file))
        dataset.save_as(file)


def without(*keywords):
    return lambda dataset: [delattr(dataset, keyword) for keyword in keywords]


def positions(dataset):
    return [frame.PlanePositionSlideSequence[0] for frame in dataset.PerFrameFunctionalGroupsSequence]


@pytest.mark.parametrize(
    ("missing", "absent"), [(None, [SOURCE_UID]), ((), [SOURCE_UID]), ((), [SOURCE_UID, *CONCATENATION])]
)
def test_a_level_in_several_instances_is_read_whole(tmp_path, missing, absent):
    rewrite(write_dicom(tmp_path, PIXELS, missing=missing, parts=3), without(*absent))
    assert np.array_equal(read_whole(tmp_path), PIXELS)


@pytest.mark.parametrize(("missing", "parts"), [((), 2), ((), 3), ((), 8), ([(0, 0)], 3)])
def test_a_sparse_concatenation_without_its_last_part_is_refused(tmp_path, missing, parts):
    files = write_dicom(tmp_path, PIXELS, missing=missing, parts=parts)
    assert np.array_equal(read_whole(tmp_path)[TILE:], PIXELS[TILE:])
    files[-1].unlink()
    with pytest.raises(SlideError, match="frames are missing"):
        read_whole(tmp_path)


def test_frames_that_only_a_coarser_level_shows_are_not_taken_for_glass(tmp_path, monkeypatch):
    monkeypatch.setattr("siteblind.tiler.overview.LONGEST_SIDE_PX", 384)
    pixels = on_glass(tissue(4, 4))
    write_dicom(tmp_path, pixels, missing=[(x, y) for x in range(12) for y in range(4, 12)])
    write_dicom(tmp_path, pixels[::4, ::4], mpp=(4 * 0.7778,) * 2)
    with pytest.raises(SlideError, match="missing at the scale"):
        tiled(tmp_path)


@pytest.mark.parametrize("second", [OTHER, OTHER[:300], OTHER[:256, :256] // 2], ids=["same size", "other", "half"])
def test_two_scans_with_one_origin_are_refused_but_a_copy_is_not(tmp_path, second):
    for name in ("first", "copy"):
        write_dicom(tmp_path, PIXELS)[0].rename(tmp_path / f"{name}.dcm")
    assert np.array_equal(read_whole(tmp_path), PIXELS)
    write_dicom(tmp_path, second)
    with pytest.raises(SlideError, match="several scans"):
        read_whole(tmp_path)


def test_a_level_may_round_its_orientation_otherwise_but_not_be_turned(tmp_path):
    write_dicom(tmp_path, PIXELS)
    coarse = {"planes": PIXELS[::2, ::2], "mpp": (2 * 0.7778,) * 2}
    write_dicom(tmp_path, **coarse, ImageOrientationSlide=["6.1e-17", "-0.999999", 0, -1, 0, 0])
    assert np.array_equal(read_whole(tmp_path), PIXELS)
    write_dicom(tmp_path, **coarse, ImageOrientationSlide=[1, 0, 0, 0, -1, 0])
    with pytest.raises(SlideError, match="several scans"):
        read_whole(tmp_path)


@pytest.mark.parametrize("planes", [[PIXELS], [OTHER, PIXELS, OTHER]], ids=["one", "three"])
def test_a_plane_whose_height_follows_the_tissue_is_one_plane(tmp_path, planes):
    def tilt(dataset):
        for at in positions(dataset):
            at.ZOffsetInSlideCoordinateSystem += at.ColumnPositionInTotalImagePixelMatrix // 64

    rewrite(write_dicom(tmp_path, planes, missing=()), tilt)
    assert np.array_equal(read_whole(tmp_path), PIXELS)
    assert tiled(tmp_path)[0].geometry.focal_planes == len(planes)


@pytest.mark.parametrize("counted", [1, 3])
def test_with_a_file_for_each_plane_the_middle_one_is_chosen_by_height(tmp_path, counted):
    for name, (z, pixels) in enumerate({2: PIXELS, 0: OTHER, 4: OTHER}.items()):
        origin = item(**{f"{a}OffsetInSlideCoordinateSystem": mm for a, mm in zip("XYZ", (*ORIGIN_MM, z), strict=True)})
        (file,) = write_dicom(
            tmp_path, pixels, TotalPixelMatrixOriginSequence=[origin], TotalPixelMatrixFocalPlanes=counted
        )
        file.rename(tmp_path / f"{name}.dcm")
    assert np.array_equal(read_whole(tmp_path), PIXELS)


def test_frames_off_the_grid_may_overlap(tmp_path):
    corners = [(x, y) for y in (-20, 90, 200, 310, 384) for x in (0, 100, 215, 300, 400)]
    padded = np.pad(PIXELS, [(TILE, TILE), (TILE, TILE), (0, 0)])

    def scatter(dataset):
        dataset.PixelData = b"".join(padded[y + TILE :, x + TILE :][:TILE, :TILE].tobytes() for x, y in corners)
        dataset.TotalPixelMatrixColumns = dataset.TotalPixelMatrixRows = 512
        for at, (x, y) in zip(positions(dataset), corners, strict=True):
            at.ColumnPositionInTotalImagePixelMatrix, at.RowPositionInTotalImagePixelMatrix = x + 1, y + 1

    rewrite(write_dicom(tmp_path, np.zeros((640, 640, 3), np.uint8), missing=()), scatter)
    assert np.array_equal(read_whole(tmp_path), PIXELS)


@pytest.mark.parametrize("table", ["basic", "extended", "none"])
@pytest.mark.parametrize("codec", ["jpeg", "jpeg2000", "jpeg-ls"])
def test_frames_in_fragments_with_any_offset_table(tmp_path, codec, table):
    def split(dataset):
        frames = list(encaps.generate_frames(dataset.PixelData, number_of_frames=dataset.NumberOfFrames))
        dataset.PixelData = encaps.encapsulate(frames, fragments_per_frame=3, has_bot=table == "basic")
        if table == "extended":
            dataset.PixelData, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = (
                encaps.encapsulate_extended(frames)
            )

    files = write_dicom(tmp_path, PIXELS, codec)
    expected = read_whole(tmp_path)
    rewrite(files, split)
    assert np.array_equal(read_whole(tmp_path), expected)


@pytest.mark.parametrize("tag", ["YBR_ICT", "YBR_RCT"])
def test_ycbcr_without_a_colour_transform_is_read_whatever_its_tag(tmp_path, tag):
    write_dicom(tmp_path, PIXELS, "jpeg2000-ycbcr", PhotometricInterpretation=tag)
    assert np.abs(read_whole(tmp_path).astype(int) - PIXELS).mean() < 2
