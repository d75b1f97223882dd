"""From a model and a labelled cohort to a validation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siteblind._util.tables import csv_bytes
from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ModelCard
from siteblind.model.names import find_name
from siteblind.types import Floats
from siteblind_training.cohort.fingerprints import were_trained_on
from siteblind_training.cohort.sites import require_no_unread_sites
from siteblind_training.model_folder import PATIENTS_FILE, Model
from siteblind_training.validation.findings import Calls, Group, Hospital, Mistake, ValidationReport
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
        table = csv_bytes(list(cells.columns), cells.itertuples(index=False))
        write_report(Path(folder), self.report, self.cases, table)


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
    require_no_unread_sites(card, cohort, table)
    found = score()
    scores = pd.DataFrame([each["scores"] for each in found], columns=card.classes, dtype=float)
    details = pd.DataFrame(found, columns=list(DETAILS))
    causes = {"no label": slides.label == "", "not scored": scores.isna().any(axis="columns") & (slides.label != "")}
    if (causes["no label"] | causes["not scored"]).all():
        raise CohortError(f"No labelled slide of {table} could be scored. The first: {details.error.dropna().iloc[0]}")
    judged = ~causes["no label"]
    known, values = pd.concat([slides, details], axis="columns")[judged], scores[judged].to_numpy()
    target = _Target.of(card)
    report = ValidationReport(
        model=card.identity,
        positive=None if target.positive is None else card.classes[target.positive],
        threshold=target.threshold,
        is_known_external=model.patients is not None,
        unplaced=int(known.unplaced.eq(True).sum()),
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
        calls = of_patients = None
        if self.threshold is not None:  # A patient is positive if any slide is, and negative only if all are.
            calls = np.asarray(1 * (slides.call == "positive") - 1 * (slides.call == "negative"))
            of_patients = pd.Series(calls).groupby(patient).max().to_numpy()
        patients = by_patient(label, scores, patient, self.positive if self.card.positive else None)
        return {
            "slides": cases_of(label, scores, patient, self.positive, calls),
            "patients": cases_of(*patients, self.positive, of_patients),
        }

    def group(self, slides: pd.DataFrame, scores: Floats) -> dict[str, Any]:
        levels = self.cases(slides, scores)
        cases, labels = levels["slides"], slides.label.value_counts().sort_index().to_dict()
        truths = {"positive": cases.truth[:, 0], "negative": ~cases.truth[:, 0]}
        return {
            **{level: figures_of(each) for level, each in levels.items()},
            "labels": labels,
            "unfamiliar": int(slides.unfamiliar.eq(True).sum()),
            "calls": None
            if self.threshold is None
            else {name: _calls(cases.subset(own)) for name, own in truths.items()},
        }

    def mistakes(self, slides: pd.DataFrame, scores: Floats) -> list[Mistake]:
        cases, classes = self.cases(slides, scores)["slides"], self.card.classes
        own = scores[np.arange(len(scores)), pd.Index(classes).get_indexer(slides.label)]
        wrong, ranks = np.flatnonzero(np.where(cases.truth, cases.cleared, cases.called).any(axis=1)), scores.copy()
        if self.positive is not None:
            ranks[:, self.positive] = np.where(cases.called[:, 0], np.inf, -np.inf)
        return [
            Mistake(
                **slides.iloc[row][["slide", "site", "label"]], predicted=classes[ranks[row].argmax()], score=own[row]
            )
            for row in wrong[own[wrong].argsort()][:WORST_ERRORS]
        ]


def _calls(cases: Cases) -> Calls:
    positive, negative, scored = (int(each.sum()) for each in (cases.called, cases.cleared, cases.is_scored))
    return Calls(
        positive=positive, negative=negative, no_call=scored - positive - negative, failed=len(cases.truth) - scored
    )


def _labelled_slides(card: ModelCard, cohort: pd.DataFrame, table: Path | str) -> pd.DataFrame:
    """Return a row for each slide, with its label in the model's spelling. Any positive tile makes a slide positive."""
    if not card.classes:
        raise ModelError(f"Model {card.name} gives no scores to validate; train it with labels.")
    label = cohort.label.map({each: find_name(each, ["", *card.classes]) for each in cohort.label.unique()})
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
