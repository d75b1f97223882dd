"""The paper's TCGA-BRCA cohort, from the clinical table and the manifest of the Genomic Data Commons."""

from pathlib import Path

import pandas as pd

from siteblind._util.outputs import Output
from siteblind._util.tables import csv_bytes
from siteblind.errors import CohortError
from siteblind_training.cohort.table import read_table

HOSPITALS, SLIDES_EACH, AGES = 4, 20, (60, 79)
LABELS = {"infiltrating duct carcinoma, nos": "IDC", "lobular carcinoma, nos": "ILC"}
DIAGNOSTIC_SLIDE = r"^(?P<patient>TCGA-(?P<site>\w{2})-\w{4})-01\w-\w+-DX\w*\..*SVS$"
REQUIRED = ("patient", "race", "gender", "age_at_index", "primary_diagnosis")
RENAMED = {"case_submitter_id": "patient", "cases.submitter_id": "patient", "sex_at_birth": "gender"}


def write_paper_cohort(clinical: Path, manifest: Path, out: Path, seed: int = 0) -> pd.DataFrame:
    """Write `cohort.csv`, and a `manifest.txt` with which `gdc-client` fetches those slides into `out/slides`."""
    files = read_table(manifest, ["id", "filename"])
    slides = files.join(files.filename.str.upper().str.extract(DIAGNOSTIC_SLIDE)).dropna().sort_values("filename")
    eligible = slides.merge(_eligible_patients(clinical), on="patient").sample(frac=1, random_state=seed)
    eligible = eligible.drop_duplicates("patient")
    largest = eligible.site.value_counts().sort_index().nlargest(HOSPITALS).index
    if len(largest) < HOSPITALS:
        raise CohortError(
            f"Only {len(largest)} hospitals have eligible slides; give all of TCGA-BRCA's diagnostic slides."
        )
    eligible = eligible[eligible.site.isin(largest)]
    # The classes take turns, so each hospital is as balanced as its rarer class allows.
    in_turns = eligible.assign(turn=eligible.groupby(["site", "label"]).cumcount()).sort_values("turn", kind="stable")
    chosen = in_turns.groupby("site").head(SLIDES_EACH).sort_values("filename")
    cohort = chosen.assign(
        slide=chosen.filename.str.partition(".")[0], path="slides/" + chosen.id + "/" + chosen.filename
    )
    cohort = cohort[["slide", "patient", "site", "label", "path"]]
    listing = chosen[files.columns].to_csv(sep="\t", index=False).encode()
    table = csv_bytes(list(cohort.columns), cohort.itertuples(index=False))
    Output(out, "tcga-cohort", [clinical, manifest]).write({"manifest.txt": listing, "cohort.csv": table})
    return cohort


def _eligible_patients(clinical: Path) -> pd.DataFrame:
    """Select White women aged 60 to 79 with one of the two diagnoses. The table has several rows for a patient."""
    table = read_table(clinical, REQUIRED, _plain_name)
    if "diagnosis_is_primary_disease" in table:
        table = table[table.diagnosis_is_primary_disease.str.lower() != "false"]
    table = table.assign(
        patient=table.patient.str.upper(), label=table.primary_diagnosis.str.lower().map(LABELS).fillna("")
    )
    age = pd.to_numeric(table.age_at_index.str.replace(",", "."), errors="coerce")
    is_eligible = (table.race.str.lower() == "white") & (table.gender.str.lower() == "female") & age.between(*AGES)
    has_one_diagnosis = table.groupby("patient").label.transform("nunique") == 1
    return table.loc[is_eligible & has_one_diagnosis & (table.label != ""), ["patient", "label"]].drop_duplicates()


def _plain_name(column: str) -> str:
    """Return the plain name of a wanted column, or "". Newer downloads add a prefix, as in `demographic.race`."""
    name = RENAMED.get(column) or RENAMED.get(last := column.rpartition(".")[2], last)
    return name if name in (*REQUIRED, "diagnosis_is_primary_disease") else ""
