import pandas as pd
import pytest

from tests.support.programs import run

DUCTAL, LOBULAR = "Infiltrating duct carcinoma, NOS", "Lobular carcinoma, NOS"
SIZES = {"A2": 30, "AR": 28, "BH": 40, "D8": 25, "E2": 12}
INELIGIBLE = [
    ("asian", "female", 70, DUCTAL),
    ("white", "male", 70, DUCTAL),
    ("white", "female", 59, LOBULAR),
    ("white", "female", 80, LOBULAR),
    ("white", "female", "'--", LOBULAR),
    ("white", "female", 70, "Mucinous adenocarcinoma"),
]


@pytest.mark.parametrize(
    "header",
    [
        "case_submitter_id race gender age_at_index primary_diagnosis",
        "cases.submitter_id demographic.race demographic.sex_at_birth demographic.age_at_index "
        "diagnoses.primary_diagnosis",
    ],
)
def test_the_recipe_chooses_the_papers_cohort(tmp_path, header):
    patients = [
        (f"TCGA-{site}-A{n:03}", "white", "female", 60 + n % 20, LOBULAR if n < 6 else DUCTAL)
        for site, size in SIZES.items()
        for n in range(size)
    ]
    patients += [(f"TCGA-{site}-X{n:03}", *row) for site in ("BH", "E2") for n, row in enumerate(INELIGIBLE * 5)]
    pd.DataFrame(patients * 2, columns=header.split()).to_csv(tmp_path / "clinical.tsv", sep="\t", index=False)
    names = [f"{row[0]}-{kind}.0a1b.svs" for row in patients for kind in ("01Z-00-DX1", "01Z-00-DX2", "01A-01-TS1")]
    pd.DataFrame({"id": range(len(names)), "filename": names, "md5": "0"}).to_csv(
        tmp_path / "m.txt", sep="\t", index=False
    )
    run("tcga-cohort", tmp_path / "clinical.tsv", tmp_path / "m.txt", "--out", tmp_path / "out")
    cohort, manifest = pd.read_csv(tmp_path / "out/cohort.csv"), pd.read_csv(tmp_path / "out/manifest.txt", sep="\t")
    assert pd.crosstab(cohort.site, cohort.label).T.to_dict() == {
        site: {"IDC": 14, "ILC": 6} for site in list(SIZES)[:4]
    }
    assert cohort.patient.is_unique
    assert cohort.slide.str.fullmatch(r"TCGA-..-A...-01Z-00-DX\d").all()
    assert list(cohort.path) == [f"slides/{row.id}/{row.filename}" for row in manifest.itertuples()]
