"""The files that a cohort table names, checked as far as they can be before an encoder is started."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from siteblind.errors import CohortError, SlideError
from siteblind.scoring.folder_run import SlideTask
from siteblind.scoring.scorer import ScoreOptions
from siteblind.slides.discovery import PICTURE_SUFFIXES, TIFF_SUFFIXES
from siteblind.slides.identity import slide_stamp
from siteblind.slides.image_source import ImageSource, open_picture
from siteblind.slides.slide import is_plausible
from siteblind_training.cohort.columns import KNOWN_COLUMNS, plain_column, read_cohort, require_one_per_slide
from siteblind_training.cohort.table import read_table

LARGEST_PATCH_PX = 1024
FILES_LOOKED_AT = 9


@dataclass(frozen=True)
class Source:
    line: int
    path: Path
    slide: str
    label: str
    mpp: float | None
    mask: Path | None
    scene: int | None = None

    def stamp(self) -> tuple[object, ...]:
        mask = self.mask and slide_stamp(self.mask)
        return str(self.path.resolve()), slide_stamp(self.path), self.slide, self.mpp, mask, self.scene


@dataclass(frozen=True)
class Sources:
    table: Path
    cohort: pd.DataFrame
    files: list[Source]
    are_patches: bool
    """This is True if each file is one tile, and False if each is a slide to be tiled."""


def list_sources(table: Path, mpp: float | None = None, label: str | None = None) -> Sources:
    """Read the table and check its files. `mpp` applies to the rows that state no scale."""
    cohort = read_cohort(table, also_required=["path"], for_training=False, label=label)
    paths, masks = (_existing(cohort, column, table) for column in ("path", "mask"))
    scales, scenes = _scales(cohort, mpp, table), _scenes(cohort, table)
    files = [
        Source(line, paths[line], slide, diagnosis, scales.get(line), masks.get(line), scenes.get(line))
        for line, slide, diagnosis in cohort[["slide", "label"]].itertuples()
    ]
    sizes = [is_patch for source in files[:FILES_LOOKED_AT] if (is_patch := _is_patch(source.path)) is not None]
    are_patches = 2 * sum(sizes) > len(sizes)
    _require_once(files, table)
    if not are_patches:
        require_one_per_slide(cohort, "label", table)
    elif scales and (unscaled := next((source for source in files if source.mpp is None), None)):
        raise CohortError(
            f"{table}, line {unscaled.line}: no mpp, which other patches have; fill it in, or give `mpp=`."
        )
    return Sources(table, cohort, files, are_patches)


def scoring_tasks(sources: Sources, options: ScoreOptions) -> list[SlideTask]:
    """List a table's slides for `score`. A row's own site and scale take the place of those in the `options`."""
    if options.mask:
        raise CohortError("With a table, give each slide's mask in a column `mask`.")
    cells = read_table(sources.table, ["path"], plain_column, KNOWN_COLUMNS).drop(columns="site", errors="ignore")
    return [
        SlideTask(
            each.path,
            replace(options, mpp=each.mpp, mask=each.mask, scene=each.scene, site=site or options.site),
            columns=columns,
        )
        for each, site, columns in zip(sources.files, sources.cohort.site, cells.to_dict("records"), strict=True)
    ]


def _existing(cohort: pd.DataFrame, column: str, table: Path) -> dict[int, Path]:
    paths = {
        line: table.parent.absolute() / text.replace("\\", "/") for line, text in cohort.get(column, {}).items() if text
    }
    for line, path in paths.items():
        if not path.exists():
            raise CohortError(
                f"{table}, line {line}: no such file under {column}; paths are relative to the table's folder."
            )
    return paths


def _scales(cohort: pd.DataFrame, mpp: float | None, table: Path) -> dict[int, float]:
    stated = cohort.get("mpp", pd.Series("", cohort.index)).replace("", "" if mpp is None else str(mpp))
    scales = pd.to_numeric(stated[stated != ""].str.replace(",", "."), errors="coerce")
    if not (plausible := scales.map(is_plausible)).all():
        raise CohortError(f"{table}, line {plausible.idxmin()}: no plausible mpp; give µm per pixel, such as 0.5.")
    return dict(scales.astype(float).items())


def _scenes(cohort: pd.DataFrame, table: Path) -> dict[int, int]:
    stated = cohort.get("scene", pd.Series("", cohort.index))
    scenes = pd.to_numeric(stated[stated != ""].str.replace(",", "."), errors="coerce")
    if not (is_valid := (scenes >= 1) & (scenes % 1 == 0)).all():
        raise CohortError(f"{table}, line {is_valid.idxmin()}: no valid scene; count a file's scans from 1.")
    return {line: int(scene) for line, scene in scenes.items()}


def _require_once(files: list[Source], table: Path) -> None:
    first: dict[tuple[Path, int | None], Source] = {}
    for source in files:
        if (earlier := first.setdefault((source.path.resolve(), source.scene), source)) is not source:
            how = "again" if earlier.label == source.label else "under another label"
            raise CohortError(
                f"{table}, line {source.line}: the file of line {earlier.line} is listed {how}; remove one."
            )


def _is_patch(path: Path) -> bool | None:
    """Tell whether a file is a patch. For a picture that cannot be opened, return None."""
    if path.suffix.lower() not in PICTURE_SUFFIXES + TIFF_SUFFIXES or not path.is_file():
        return False
    try:
        with open_picture(path) as picture:
            return max(picture.size) <= LARGEST_PATCH_PX
    except SlideError, OSError:
        return None if path.suffix.lower() in PICTURE_SUFFIXES else False


def first_patch(patches: list[Source]) -> tuple[int, float | None]:
    """Return the size and scale of the first readable patch, whose field of view all must share."""
    for patch in patches:
        with suppress(SlideError):
            return len(ImageSource(patch.path).pixels), patch.mpp
    raise SlideError("No patch can be read; give colour pictures.")
