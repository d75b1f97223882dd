"""What is sent to a PACS, judged by dciodvfy and read back with plain pydicom."""

import io
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from siteblind import Scorer
from siteblind.gateway.reports.objects import result_objects
from siteblind.slides.dicom.headers import read_header
from tests.support.dicom import ORIGIN_MM, PATIENT, content, errors_in, header, predecessor, write_dicom
from tests.support.results import as_failed, as_glass, made_up_result
from tests.support.slides import STARTER_MPP, glass, tissue

ALL = {"report", "heatmap", "picture"}


def objects_of(source, result, kinds):
    return result_objects(source, result, kinds)[1]


def stored(objects):
    def copy(dataset):
        dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
        return pydicom.dcmread(io.BytesIO(file.getvalue()))

    return {kind: copy(dataset) for kind, dataset in objects.items()}


def centre_mm(image, column, row):
    """By the standard's formula, and not by highdicom, which wrote the object."""
    origin, (across, down) = image.TotalPixelMatrixOriginSequence[0], np.reshape(image.ImageOrientationSlide, (2, 3))
    height, width = map(float, image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing)
    start = np.array([origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem], float)
    return start + (column * width * across + row * height * down)[:2].astype(float)


def layers(heatmap):
    """(class, row, column), with each frame where its own functional groups put it."""
    height, width = heatmap.TotalPixelMatrixRows, heatmap.TotalPixelMatrixColumns
    whole = np.zeros((len(heatmap.SegmentSequence), height + heatmap.Rows, width + heatmap.Columns))
    for frame, about in zip(heatmap.pixel_array, heatmap.PerFrameFunctionalGroupsSequence, strict=True):
        place, segment = about.PlanePositionSlideSequence[0], about.SegmentIdentificationSequence[0]
        row, column = place.RowPositionInTotalImagePixelMatrix - 1, place.ColumnPositionInTotalImagePixelMatrix - 1
        stated = [place.XOffsetInSlideCoordinateSystem, place.YOffsetInSlideCoordinateSystem]
        assert stated == pytest.approx(centre_mm(heatmap, column, row), abs=1e-5)
        whole[segment.ReferencedSegmentNumber - 1, row : row + heatmap.Rows, column : column + heatmap.Columns] = frame
    return whole[:, :height, :width] / heatmap.MaximumFractionalValue


def made_up_header(**changes):
    source = header(1000, 500, 1, (0.5, 0.5), "1.2.3", "VOLUME", "RGB")
    source.update({"NumberOfFrames": 32, **changes})
    return source


@pytest.fixture(scope="module")
def spot(tmp_path_factory, triton):
    """A slide of glass with one tile of tissue, whose corner is at (768, 256)."""
    pixels = glass(1400, 900)
    pixels[256:512, 768:1024] = tissue(1, 1)
    (file,) = write_dicom(tmp_path_factory.mktemp("spot"), pixels)
    with Scorer(triton.address) as scorer:
        return file, scorer.score(file)


def test_dciodvfy_finds_no_error(spot, tmp_path):
    file, result = spot
    assert errors_in(file) == []
    for each, kinds in ((result, ALL), (as_failed(result), ALL), (as_failed(result), {"picture"})):
        for kind, dataset in objects_of(read_header(file), each, kinds).items():
            dataset.save_as(tmp_path / "object.dcm", enforce_file_format=True)
            assert errors_in(tmp_path / "object.dcm") == [], kind


def test_the_heatmap_has_a_known_spot_in_the_right_place(spot):
    file, result = spot
    heatmap = stored(objects_of(read_header(file), result, ALL))["heatmap"]
    ((row, column),) = np.argwhere(layers(heatmap).sum(axis=0))
    # The slide's columns run against Y, and its rows against X.
    expected = np.array(ORIGIN_MM) - np.array([256 + 127.5, 768 + 127.5]) * STARTER_MPP / 1000
    assert centre_mm(heatmap, column, row) == pytest.approx(expected, abs=1e-6)
    assert layers(heatmap)[:, row, column] == pytest.approx(result.tiles.probabilities[0], abs=1 / 255)
    assert [segment.SegmentLabel for segment in heatmap.SegmentSequence] == list(result.record.probabilities)


@settings(max_examples=12)
@given(st.floats(0, 2 * np.pi), st.booleans(), st.integers(2, 300), st.integers(1, 300), st.floats(0.2, 0.4))
def test_tiles_lie_on_the_slide_however_it_is_turned_or_sampled(angle, is_mirrored, columns, rows, mpp_y):
    across, down = np.array([np.cos(angle), np.sin(angle), 0]), np.array([-np.sin(angle), np.cos(angle), 0])
    width, height, mpp_y = 100 * columns + 7, 150 * rows + 31, round(mpp_y, 4)
    source = header(width, height, 1, (0.5, mpp_y), "1.2.3", "VOLUME", "RGB")
    source.NumberOfFrames = -(-width // 128) * -(-height // 128)
    source.ImageOrientationSlide = [f"{value:.10f}" for value in (*across, *(-down if is_mirrored else down))]
    result, coords = made_up_result(), np.array([[0, 0], [100 * (columns - 1), 150 * (rows - 1)]])
    sizes = {"width": width, "height": height, "mpp_y": mpp_y, "tile_height": 150}
    record = result.record.model_copy(update={"geometry": result.record.geometry.model_copy(update=sizes)})
    result = replace(result, record=record, tiles=replace(result.tiles, coords=coords))
    heatmap = stored(objects_of(source, result, {"heatmap"}))["heatmap"]
    for layer, (x, y) in zip(layers(heatmap), coords, strict=True):
        ((row, column),) = np.argwhere(layer)
        assert centre_mm(heatmap, column, row) == pytest.approx(centre_mm(source, x + 49.5, y + 74.5), abs=1e-5)


def test_every_object_is_the_patients_and_says_that_it_is_not_for_diagnosis(spot):
    file, result = spot
    source, objects = read_header(file), stored(objects_of(read_header(file), result, ALL))
    for dataset in objects.values():
        assert {keyword: dataset[keyword].value for keyword in PATIENT} == PATIENT
        assert dataset.StudyInstanceUID == source.StudyInstanceUID
        assert source.FrameOfReferenceUID in [each.value for each in dataset.iterall() if each.VR == "UI"]
        assert "NOT FOR DIAGNOSIS" in dataset.SeriesDescription
        assert result.record.model.notice in [each.value for each in dataset.iterall() if each.VR in ("LT", "UT")]
    said = content(objects["report"])
    assert objects["report"].ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert said["Probability of cancer"] == pytest.approx(result.record.probabilities["cancer"])
    assert said["Area of cancer"] + said["Area of non-cancer"] == pytest.approx((256 * STARTER_MPP / 1000) ** 2)
    assert said["Unlike the model's training data"] == ("Yes" if result.record.unfamiliar else "No")
    assert (said["Algorithm Name"], said["Algorithm Version"]) == ("ocelot-starter", result.record.model.id)


def test_other_content_has_other_uids_and_names_the_report_that_it_replaces(tmp_path):
    def changed(result, **fields):
        return replace(result, record=result.record.model_copy(update=fields))

    result, source = made_up_result(), made_up_header()
    first, objects = result_objects(source, result, ALL)
    later = changed(result, provenance=result.record.provenance.model_copy(update={"created": datetime.now(UTC)}))
    assert result_objects(source, later, ALL, first)[0] == first
    corrected = made_up_header(SOPInstanceUID=source.SOPInstanceUID, PatientID="OTHER")
    others = [
        (corrected, result),
        (source, changed(result, provenance=result.record.provenance.model_copy(update={"inputs_id": "new tiler"}))),
        (source, changed(result, probabilities={"a": 0.4, "b": 0.6})),
        (source, replace(result, tiles=replace(result.tiles, probabilities=result.tiles.probabilities[::-1]))),
        (source, as_failed(result)),
        (source, as_glass(result)),
        (source, result),
    ]
    last, seen = first, [*objects.values()]
    for each_source, each in others:
        before, (last, objects) = seen[-1], result_objects(each_source, each, ALL, last)
        assert predecessor(objects["report"]) == (
            before.StudyInstanceUID,
            before.SeriesInstanceUID,
            before.SOPInstanceUID,
        )
        seen += objects.values()
    assert len({uid for each in seen for uid in (each.SOPInstanceUID, each.SeriesInstanceUID)}) == 2 * len(seen)
    seen[-1].save_as(tmp_path / "report.dcm", enforce_file_format=True)
    assert errors_in(tmp_path / "report.dcm") == []


@pytest.mark.parametrize("outcome", [lambda result: result, as_failed, as_glass])
@pytest.mark.parametrize("lacks", [(), ("SpecimenDescriptionSequence", "ContainerIdentifier")])
def test_a_report_has_what_slim_and_ohif_look_for(outcome, lacks):
    def named(parent, value):
        return [each for each in parent.ContentSequence if each.ConceptNameCodeSequence[0].CodeValue == value]

    source = made_up_header()
    for keyword in lacks:
        del source[keyword]
    report = stored(objects_of(source, outcome(made_up_result()), {"report"}))["report"]
    assert named(report, "121024")[0].ConceptCodeSequence[0].CodeValue == "121027"  # The subject is a specimen.
    assert [len(named(report, value)) for value in ("121039", "121041", "111700")] == [1, 1, 1]
    (group,) = named(*named(report, "126010"), "125007")
    assert [len(named(group, value)) for value in ("112040", "121071", "111030")] == [1, 1, 1]
    assert named(group, "111030")[0].ReferencedFrameOfReferenceUID == source.FrameOfReferenceUID


def test_the_slides_of_a_case_get_series_that_tell_them_apart():
    headers = [
        made_up_header(SeriesInstanceUID=f"1.2.{n}", ContainerIdentifier=f"{'Case ' * 12}A{n}") for n in range(9)
    ]
    series = [each for source in headers for each in objects_of(source, made_up_result(), ALL).values()]
    assert len({each.SeriesNumber for each in series}) == len({each.SeriesDescription for each in series}) == 27
    assert max(len(each.SeriesDescription) for each in series) <= 64


def test_the_report_gives_the_call_and_calls_a_share_a_share():
    def said(**fields):
        result = replace(made_up_result(), record=made_up_result().record.model_copy(update=fields))
        return content(objects_of(made_up_header(), result, {"report"})["report"])

    called = said(positive="a", threshold=0.3, call="positive", largest_focus_mm=1.5)
    assert [called[name] for name in ("Call for a", "Threshold of the call", "Largest focus of a")] == [
        "Positive",
        0.3,
        1.5,
    ]
    assert said(positive="a", threshold=0.3, unfamiliar=True)["Call for a"] == "No call"
    assert [name for name in said(score_kind="share") if name and name.endswith(" of a")] == ["Share of a"]


def test_class_names_stay_text(tmp_path):
    result = made_up_result(classes=("肿瘤" * 40, "a\\b\nc"))
    result = replace(result, record=result.record.model_copy(update={"unfamiliar": True, "unfamiliarity": 2.0}))
    for kind, dataset in objects_of(made_up_header(), result, ALL).items():
        dataset.save_as(tmp_path / f"{kind}.dcm", enforce_file_format=True)
        assert errors_in(tmp_path / f"{kind}.dcm") == []
    labels = [segment.SegmentLabel for segment in pydicom.dcmread(tmp_path / "heatmap.dcm").SegmentSequence]
    assert labels == ["肿瘤" * 10 + "肿", "a b c"]


@pytest.mark.filterwarnings("ignore")
def test_a_careless_header_still_gets_its_report_and_no_misplaced_heatmap():
    source = made_up_header(PatientBirthDate="unknown", PatientSex="FEMALE")
    for keyword in ("ImageOrientationSlide", "StudyID", "SpecimenDescriptionSequence", "ContainerIdentifier"):
        del source[keyword]
    objects = stored(objects_of(source, made_up_result(), ALL))
    assert set(objects) == {"picture", "report"}
    assert "no heatmap" in content(objects["report"])["Comment"]
