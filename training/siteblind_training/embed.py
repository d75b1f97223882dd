"""Turns a cohort of patch images into features, through the tiler and the engines that serving uses."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from siteblind.aliases import Pixels, Progress, ignore_progress
from siteblind.card import Tiling
from siteblind.errors import CohortError, SlideError
from siteblind.files import atomic_files
from siteblind.slides.image_source import read_image
from siteblind.slides.slide import is_plausible, resample
from siteblind.spreadsheet import write_csv
from siteblind.tiling import read_batches
from siteblind.triton import contract
from siteblind.triton.connection import Connection
from siteblind_training.cohort import read_cohort
from siteblind_training.features import FeatureCard

FIELD_TOLERANCE = 0.03


@dataclass(frozen=True)
class Patches:
    """A cohort in which each row is one tile. All must show the same field of view as the first."""

    table: Path
    cohort: pd.DataFrame
    files: list[Path]
    scales: list[float] | None

    def read(self, index: int) -> Pixels:
        try:
            pixels = read_image(self.files[index])
        except SlideError as error:
            raise self.fault(index, str(error)) from error
        if pixels.shape[0] != pixels.shape[1]:
            raise self.fault(index, f"The patch is {pixels.shape[1]} by {pixels.shape[0]} px; give square patches.")
        return pixels

    def field_of_view(self, index: int, pixels: Pixels) -> float:
        return len(pixels) * (self.scales[index] if self.scales else 1)

    def fault(self, index: int, message: str) -> CohortError:
        return CohortError(f"{self.table}, line {self.cohort.index[index]}: {message}")


def list_patches(table: Path, mpp: float | None = None) -> Patches:
    """Check all that can be checked before an encoder is started. `mpp` stands for rows that state none."""
    cohort = read_cohort(table, also_required=["path"])
    files = [table.parent / path.replace("\\", "/") for path in cohort.path]
    for line, file in zip(cohort.index, files, strict=True):
        if not file.is_file():
            raise CohortError(f"{table}, line {line}: no such file; paths are relative to the table's folder.")
    stated = cohort.get("mpp", pd.Series("", cohort.index))
    if mpp is None and (stated == "").all():
        return Patches(table, cohort, files, None)
    scales = pd.to_numeric(stated.str.replace(",", ".").replace("", str(mpp)), errors="coerce")
    if not (plausible := scales.map(is_plausible)).all():
        raise CohortError(f"{table}, line {plausible.idxmin()}: no plausible mpp; give µm per pixel, such as 0.5.")
    return Patches(table, cohort, files, scales.tolist())


def embed_patches(patches: Patches, address: str, out: Path, progress: Progress = ignore_progress) -> FeatureCard:
    """Write `cohort.csv`, `features.npy` and `features.json` into `out`, using the Triton server at `address`."""
    if (out / "cohort.csv").resolve() == patches.table.resolve():
        raise CohortError(f"Writing to {out} would replace the cohort table; choose another --out.")
    first = patches.read(0)
    tiling = Tiling(mpp=patches.scales[0], tile_px=len(first)) if patches.scales else None
    targets = (out / name for name in ("cohort.csv", "features.json", "features.npy"))
    with closing(Connection(address)) as connection, atomic_files(*targets) as (table, card_file, array):
        backbone = connection.backbone()

        def read(index: int) -> Pixels:
            pixels = patches.read(index)
            if abs(patches.field_of_view(index, pixels) / patches.field_of_view(0, first) - 1) > FIELD_TOLERANCE:
                raise patches.fault(index, "The patch shows another field of view than the first; cut all alike.")
            return resample(pixels, (backbone.encoder.input_px,) * 2)

        total, done = len(patches.files), 0
        features = np.lib.format.open_memmap(array, "w+", np.float32, (total, backbone.encoder.width))
        batches = read_batches(read, total, backbone.batch_size)
        for reply in connection.stream(contract.BACKBONE, batches, [contract.FEATURES]):
            values = reply[contract.FEATURES]
            features[done : done + len(values)] = values
            done += len(values)
            progress(done, total)
        features.flush()
        card = FeatureCard(encoder=backbone.encoder, tiling=tiling, engine=backbone.engine)
        card_file.write_text(card.to_json(), encoding="utf-8")
        cohort = patches.cohort.assign(path=[os.path.relpath(file, out) for file in patches.files])
        write_csv(table, list(cohort.columns), cohort.itertuples(index=False))
    return card
