"""From a model and a labelled cohort to a validation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siteblind._util.tables import write_csv
from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ModelCard, plain_name
from siteblind.types import Floats
from siteblind_training.cohort.fingerprints import were_trained_on
from siteblind_training.model_folder import PATIENTS_FILE, Model
from siteblind_training.validation.findings import Group, Hospital, Mistake, ValidationReport
from siteblind_training.validation.page import write_report
from siteblind_training.validation.slides import DETAILS
from siteblind_training.validation.statistics import Cases, by_patient, cases_of, figures_of

log = logging.getLogger(__name__)

IDS = ["slide", "patient", "site", "label"]
WORST_ERRORS = 20


@dataclass(frozen=True)
class Validation:
    report: ValidationReport
    slides: pd.DataFrame
    """This has a row for each slide, with a column of scores for each class."""
    cases: dict[str, Cases]
    """These are the slides and the patients that the overall figures rest on."""

    def save(self, folder: Path | str) -> None:
        """Write `slides.csv`, `report.json`, `report.html` and its plots."""
        cells = self.slides.astype(object).where(self.slides.notna(), None)
        write_csv(Path(folder, "slides.csv"), list(cells.columns), cells.itertuples(index=False))
        write_report(Path(folder), self.report, self.cases)


def validate_model(
    model: Model,
    cohort: pd.DataFrame,
    features: Floats | None,
    table: Path | str,
    score: Callable[[], list[dict[str, Any]]],
) -> Validation:
    """Check the cohort, have `score` give each of its slides a score, and work out the figures."""
    slides, card = _labelled_slides(model.card, cohort, table), model.card
    _require_external(model, cohort, features, table)
    found = score()
    scores = pd.DataFrame([each["scores"] for each in found], columns=card.classes, dtype=float)
    details = pd.DataFrame(found, columns=list(DETAILS))
    causes = {"no label": slides.label == "", "not scored": scores.isna().any(axis="columns") & (slides.label != "")}
    if not (judged := ~(causes["no label"] | causes["not scored"])).any():
        raise CohortError(f"No labelled slide of {table} could be scored. The first: {details.error.dropna().iloc[0]}")
    known, values = pd.concat([slides, details], axis="columns")[judged], scores[judged].to_numpy()
    target = _Target.of(card)
    report = ValidationReport(
        model=card.identity,
        positive=None if target.positive is None else card.classes[target.positive],
        threshold=target.threshold,
        is_known_external=model.patients is not None,
        unplaced=int(known.unplaced.sum()),
        left_out={cause: int(rows.sum()) for cause, rows in causes.items() if rows.any()},
        overall=Group(**target.group(known, values)),
        hospitals={
            site: Hospital(**target.group(known.iloc[rows], values[rows]), profile=_first(known.profile.iloc[rows]))
            for site, rows in known.groupby("site").indices.items()
        },
        worst_errors=target.mistakes(known, values),
    )
    scores = scores.rename(columns=lambda name: f"p_{name}" if name in (*IDS, *DETAILS) else name)
    details = details.drop(columns="unplaced")
    return Validation(report, pd.concat([slides, scores, details], axis="columns"), target.cases(known, values))


@dataclass(frozen=True)
class _Target:
    """What is judged: one class against the rest, or with `positive` None every class."""

    card: ModelCard
    positive: int | None
    threshold: float | None

    @classmethod
    def of(cls, card: ModelCard) -> _Target:
        """Of two classes without a positive one, the second counts as positive, as in scikit-learn."""
        positive = card.classes.index(card.positive) if card.positive else 1 if len(card.classes) == 2 else None
        return cls(card, positive, card.operating_point.threshold if card.operating_point else None)

    def cases(self, slides: pd.DataFrame, scores: Floats) -> dict[str, Cases]:
        label, patient = pd.Index(self.card.classes).get_indexer(slides.label), pd.factorize(slides.patient)[0]
        cases = partial(cases_of, positive=self.positive, threshold=self.threshold)
        patients = by_patient(label, scores, patient, self.positive if self.card.positive else None)
        return {"slides": cases(label, scores, patient), "patients": cases(*patients)}

    def group(self, slides: pd.DataFrame, scores: Floats) -> dict[str, Any]:
        figures = {level: figures_of(cases) for level, cases in self.cases(slides, scores).items()}
        labels = slides.label.value_counts().sort_index().to_dict()
        return {**figures, "labels": labels, "unfamiliar": int(slides.unfamiliar.sum())}

    def mistakes(self, slides: pd.DataFrame, scores: Floats) -> list[Mistake]:
        cases, classes = self.cases(slides, scores)["slides"], self.card.classes
        own = scores[np.arange(len(scores)), pd.Index(classes).get_indexer(slides.label)]
        wrong, ranks = np.flatnonzero((cases.called != cases.truth).any(axis=1)), scores.copy()
        if self.positive is not None:
            ranks[:, self.positive] = np.where(cases.called[:, 0], np.inf, -np.inf)
        return [
            Mistake(
                **slides.iloc[row][["slide", "site", "label"]], predicted=classes[ranks[row].argmax()], score=own[row]
            )
            for row in wrong[own[wrong].argsort()][:WORST_ERRORS]
        ]


def _labelled_slides(card: ModelCard, cohort: pd.DataFrame, table: Path | str) -> pd.DataFrame:
    """Return a row for each slide, with its label in the model's spelling. Any positive tile makes a slide positive."""
    if not card.classes:
        raise ModelError(f"Model {card.name} gives no scores to validate; train it with labels.")
    spellings = {"": "", **{plain_name(name): name for name in card.classes}}
    label = cohort.label.map({each: spellings.get(plain_name(each)) for each in cohort.label.unique()})
    if label.isna().any():
        raise CohortError(
            f"{table}, line {label.isna().idxmax()}: the label is none of the model's "
            f"({', '.join(card.classes[:20])}); correct it, or choose another column with `label=`."
        )
    if (label == "").all():
        raise CohortError(f"{table} has no labels; add a column `label`, or name another with `label=`.")
    rows = cohort[IDS].assign(label=label.to_numpy()).drop_duplicates(["slide", "label"])
    if not card.positive and (mixed := rows[rows.label != ""].slide.duplicated()).any():
        raise CohortError(
            f"{table}, line {mixed.idxmax()}: this slide has two labels; give it one, or train with `positive=`."
        )
    rank = np.select([rows.label == card.positive, rows.label != ""], [0, 1], 2)
    slides = rows.iloc[rank.argsort(kind="stable")].drop_duplicates("slide").set_index("slide")
    return slides.loc[cohort.slide.unique()].rename_axis("slide").reset_index()


def _require_external(model: Model, cohort: pd.DataFrame, features: Floats | None, table: Path | str) -> None:
    if model.card.patients_sha256 is None:
        log.warning("Model %s did not record its patients, so it is not known whether these are new.", model.card.name)
    elif model.patients is None:
        raise model.lacks(PATIENTS_FILE)
    elif (known := were_trained_on(model.patients, cohort, features)).any():
        lines = cohort[known].drop_duplicates("patient").index
        raise CohortError(
            f"{table}: the model was trained on {len(lines):,} of these patients "
            f"(line {', '.join(map(str, lines[:10]))}{', ...' * (len(lines) > 10)}), so they are not external; "
            "remove them, or if they are other people with the same ids, give them ids of their own."
        )


def _first(names: pd.Series) -> str | None:
    return next(iter(names.dropna()), None)
