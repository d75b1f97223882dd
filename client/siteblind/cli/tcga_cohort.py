"""`siteblind tcga-cohort`."""

from pathlib import Path

from siteblind.cli._options import NonNegative
from siteblind.cli._terminal import console


def tcga_cohort(clinical: Path, manifest: Path, /, *, out: Path, seed: NonNegative = 0) -> None:
    """Choose the paper's TCGA-BRCA slides.

    Args:
        clinical: clinical.tsv from the Genomic Data Commons.
        manifest: Its manifest of TCGA-BRCA's slide images.
        out: Folder for cohort.csv, and for the manifest.txt of those slides.
        seed: Seed of the choice.
    """
    from siteblind_training.cohort.tcga import write_paper_cohort

    cohort = write_paper_cohort(clinical, manifest, out, seed)
    console.print(cohort.groupby(["site", "label"]).size().unstack(fill_value=0).to_string())
    console.print(f"Wrote {len(cohort)} slides to {out / 'cohort.csv'}.")
