import pytest

from siteblind.errors import StainError
from siteblind.slides.dicom.stains import stated_stain
from tests.support.dicom import item, specimen, write_dicom
from tests.support.slides import on_glass, restained, tiled, tissue, write_svs


@pytest.mark.parametrize(("haematoxylin", "eosin"), [(1, 1), (0.3, 0.3), (2, 2), (2, 0.7), (0.3, 1.5), (1, 0.4)])
def test_pale_dark_and_overstained_h_and_e_pass(tmp_path, haematoxylin, eosin):
    slide = write_svs(tmp_path / "a.svs", on_glass(restained(tissue(3, 2), haematoxylin, eosin)))
    assert len(tiled(slide, stain="H&E")[1]) == 6


@pytest.mark.parametrize("dab", [0, 0.5, 3])
def test_an_immunostain_is_refused_only_by_a_model_for_h_and_e(tmp_path, dab):
    slide = write_svs(tmp_path / "a.svs", on_glass(restained(tissue(3, 2), eosin=0, dab=dab)))
    with pytest.raises(StainError, match="other than H&E"):
        tiled(slide, stain="H&E")
    assert len(tiled(slide, stain="Ki-67")[1]) >= 5


@pytest.mark.parametrize(
    ("name", "stain"),
    [
        *((name, "H&E") for name in ("H&E", "HE", "h + e", "HES", "hematoxylin and eosin stain", "Hämatoxylin-Eosin")),
        *((name, "other") for name in ("Ki-67", "CD20", "HER2", "PAS", "p53", "Masson trichrome", "DAB", "anti-ER")),
        *((name, None) for name in ("hematoxylin stain", "routine", "STD1", "Гематоксилин-эозин", "the usual")),
    ],
)
def test_only_a_clear_name_counts(name, stain):
    assert stated_stain(item(SpecimenDescriptionSequence=[specimen(("1", name))])) == stain


def test_a_slide_that_says_it_is_h_and_e_is_refused_by_a_model_for_another_stain(tmp_path):
    (file,) = write_dicom(tmp_path, tissue(1, 1))
    with pytest.raises(StainError, match="header names H&E"):
        tiled(file, stain="Ki-67")
