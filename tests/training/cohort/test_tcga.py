import pandas as pd
import pytest

from tests.support.programs import run
from tests.support.tcga import HEADER, SIZES, write_downloads


@pytest.mark.parametrize(
    "header",
    [
        HEADER,
        "cases.submitter_id demographic.race demographic.sex_at_birth demographic.age_at_index "
        "diagnoses.primary_diagnosis",
    ],
)
def test_the_recipe_chooses_the_papers_cohort(tmp_path, header):
    run("tcga-cohort", *write_downloads(tmp_path, header), "--out", tmp_path / "out")
    cohort, manifest = pd.read_csv(tmp_path / "out/cohort.csv"), pd.read_csv(tmp_path / "out/manifest.txt", sep="\t")
    assert pd.crosstab(cohort.site, cohort.label).T.to_dict() == {
        site: {"IDC": 14, "ILC": 6} for site in list(SIZES)[:4]
    }
    assert cohort.patient.is_unique
    assert cohort.slide.str.fullmatch(r"TCGA-..-A...-01Z-00-DX\d").all()
    assert list(cohort.path) == [f"slides/{row.id}/{row.filename}" for row in manifest.itertuples()]
