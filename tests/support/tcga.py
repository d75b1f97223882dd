"""The two files that the GDC portal gives for a cohort."""

import pandas as pd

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
HEADER = "case_submitter_id race gender age_at_index primary_diagnosis"


def write_downloads(folder, header=HEADER):
    patients = [
        (f"TCGA-{site}-A{n:03}", "white", "female", 60 + n % 20, LOBULAR if n < 6 else DUCTAL)
        for site, size in SIZES.items()
        for n in range(size)
    ]
    patients += [(f"TCGA-{site}-X{n:03}", *row) for site in ("BH", "E2") for n, row in enumerate(INELIGIBLE * 5)]
    pd.DataFrame(patients * 2, columns=header.split()).to_csv(folder / "clinical.tsv", sep="\t", index=False)
    names = [f"{row[0]}-{kind}.0a1b.svs" for row in patients for kind in ("01Z-00-DX1", "01Z-00-DX2", "01A-01-TS1")]
    pd.DataFrame({"id": range(len(names)), "filename": names, "md5": "0"}).to_csv(
        folder / "m.txt", sep="\t", index=False
    )
    return [folder / "clinical.tsv", folder / "m.txt"]
