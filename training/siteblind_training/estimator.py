"""The Python interface to a model, in scikit-learn's manner. Only `fit` and `audit` need PyTorch."""

import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, metadata_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from siteblind._util.tables import csv_bytes
from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ModelCard
from siteblind.model.choices import NOTICE
from siteblind.triton import contract
from siteblind.types import Floats, Progress, ignore_progress
from siteblind_training.adapt import Reference, adapt_model, references_in
from siteblind_training.cohort.arrays import ONE_HOSPITAL, ORIGIN, as_features, as_matrix, as_text
from siteblind_training.cohort.features import Features
from siteblind_training.cohort.sites import profile_numbers
from siteblind_training.model_folder import OUT_OF_FOLD_FILE, SHIFT_PICTURE, STARTER, Model
from siteblind_training.profiles.belonging import require_belonging
from siteblind_training.profiles.graph import GraphOutput
from siteblind_training.validation.slides import score_features

if TYPE_CHECKING:
    from siteblind_training.audit.findings import Report
    from siteblind_training.validation.validate import Validation


class SiteBlind(ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Takes the hospital out of tile features and, if it was given labels, scores tiles and slides.

    The parameters are the options of `siteblind train`. In every method, `X` is an array or data frame with a row for
    each tile, and `y`, `site`, `slide` and `patient` each have a value for each row, or one text for all. What
    `open_features` yields can take the place of all five. Without `slide`, each row is a slide.

    With scikit-learn's metadata routing on, pipelines and searches pass `site`, `slide` and `patient` on by themselves.
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(("site", "slide", "patient"), True) | {
        "progress": metadata_routing.UNUSED
    }
    __metadata_request__transform: ClassVar = {"site": True}
    __metadata_request__predict: ClassVar = {"site": True}
    __metadata_request__predict_proba: ClassVar = {"site": True}
    __metadata_request__score: ClassVar = {"site": True}

    def __init__(
        self,
        *,
        positive: Any = None,
        sensitivity: float | None = None,
        stain: str | None = None,
        method: str = "blind",
        width: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        name: str = "model",
        notice: str = NOTICE,
        licence: str | None = None,
        encoder: str | None = None,
        weights: Path | str | None = None,
        tile_px: int | None = None,
        tile_mpp: float | None = None,
    ) -> None:
        self.positive, self.sensitivity, self.stain = positive, sensitivity, stain
        self.method, self.width, self.steps, self.seed = method, width, steps, seed
        self.name, self.notice, self.licence = name, notice, licence
        self.encoder, self.weights, self.tile_px, self.tile_mpp = encoder, weights, tile_px, tile_mpp

    @classmethod
    def load(cls, folder: Path | str = STARTER) -> Self:
        """Read a model folder, by default the starter model's."""
        card = (model := Model.read(Path(folder))).card
        sensitivity = card.operating_point.sensitivity if card.operating_point else None
        about = {"name": card.name, "notice": card.notice, "licence": card.licence, "positive": card.positive}
        loaded: Self = cls(sensitivity=sensitivity, stain=card.stain, method=card.training.method).set_params(**about)
        return loaded._holding(model)

    def save(self, folder: Path | str) -> None:
        """Write the model folder that the commands read. No patient's or slide's id goes into it."""
        model, more = self._model(), {}
        if self.out_of_fold_ is not None:
            scores = self.out_of_fold_.iloc[:, 2:]
            more[OUT_OF_FOLD_FILE] = csv_bytes(["line", *scores.columns], scores.itertuples())
        if self.shifts_:
            from siteblind_training.profiles.picture import shift_picture

            more[SHIFT_PICTURE] = shift_picture(self.shifts_)
        model.write(Path(folder), more)

    @property
    def card_(self) -> ModelCard:
        return self._model().card

    def fit(
        self, X: Any, y: Any = None, *, site: Any = None, slide: Any = None, patient: Any = None,
        progress: Progress = ignore_progress,
    ) -> Self:  # fmt: skip
        """Train on features of at least two hospitals. Labels are optional, and None or NaN means unknown."""
        from siteblind_training.adaptor.methods import choose_settings, require_width
        from siteblind_training.profiles import picture  # noqa: F401  `save` needs it, so its lack must show now.
        from siteblind_training.train import ModelDescription, train_model

        settings = choose_settings(self.method, self.width, self.steps, self.seed)
        if site is None and not isinstance(X, Features):
            warnings.warn("Without `site`, all rows count as one hospital's, and none is removed.", stacklevel=2)
            site = ONE_HOSPITAL
        features = as_features(
            X, for_training=True, label=(y := _checked_labels(y)), site=site, slide=slide, patient=patient
        )
        require_width(self.width, *features.values.shape)
        about = {each.name: getattr(self, each.name) for each in fields(ModelDescription)}
        about["positive"] = None if self.positive is None else as_text([self.positive], "positive", 1)[0]
        about["weights"] = self.weights and Path(self.weights)
        model, out_of_fold = train_model(features, settings, ModelDescription(**about), progress)
        self._holding(model).out_of_fold_ = out_of_fold
        validate_data(self, features.values if isinstance(X, Features) else X, skip_check_array=True)
        if y is not None and model.card.classes:  # The labels keep their type, in scikit-learn's order.
            labels = pd.Series(y, features.cohort.label.to_numpy())
            labels = labels[~labels.index.duplicated()][model.card.classes].infer_objects().to_numpy()
            self._order = labels.argsort()
            self.classes_ = labels[self._order]
        return self

    def fit_transform(self, X: Any, y: Any = None, *, site: Any = None, slide: Any = None, patient: Any = None) -> Any:
        embeddings = self.fit(X, y, site=site, slide=slide, patient=patient).transform(X, site=site)
        self._needs_site = site is not None
        return embeddings

    def adapt(self, X: Any, *, site: Any = None, slide: Any = None, patient: Any = None) -> Self:
        """Return a new model that also has the profiles of these hospitals, from their unlabelled features."""
        return self.adapt_to(references_in(self._features(X, site=site, slide=slide, patient=patient), self._model()))

    def adapt_to(self, references: Iterable[Reference]) -> Self:
        model, shifts = adapt_model(self._model(), references)
        adapted: Self = clone(self)._holding(model)
        adapted.shifts_, adapted.classes_, adapted._order = shifts, self.classes_, self._order
        if hasattr(self, "feature_names_in_"):
            adapted.feature_names_in_ = self.feature_names_in_
        return adapted

    def transform(self, X: Any, *, site: Any = None) -> Any:
        """Return the debiased embedding of each row, as a data frame if `X` is one."""
        self._model()
        if self._needs_site and site is None and not isinstance(X, Features):
            raise CohortError(
                "`fit_transform` used the hospitals' profiles, so what follows was fitted on those; give `site` here "
                "too, or an empty one for an unnamed hospital. A pipeline passes it on if metadata routing is enabled."
            )
        embeddings = self._output(contract.EMBEDDING, X, site)
        return (
            pd.DataFrame(embeddings, X.index, self.get_feature_names_out())
            if isinstance(X, pd.DataFrame)
            else embeddings
        )

    def predict_proba(self, X: Any, *, site: Any = None) -> Any:
        """Return each row's own probabilities, in the order of `classes_`. For slides, see `predict_slides`."""
        return self._output(contract.PROBABILITIES, X, site)[:, self._order]

    def predict(self, X: Any, *, site: Any = None) -> Any:
        """Return each row's most probable class."""
        best = self.predict_proba(X, site=site).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, site: Any = None) -> float:
        """Return the share of rows whose most probable class is their label."""
        return float(accuracy_score(y, self.predict(X, site=site), sample_weight=sample_weight))

    def predict_slides(self, X: Any, *, slide: Any = None, site: Any = None) -> pd.DataFrame:
        """Return a row for each slide, with its score for each class, its call, and whether it is unfamiliar."""
        if slide is None and not isinstance(X, Features):
            raise TypeError("Give the slide that each row belongs to as `slide`.")
        features = self._features(X, site=site, slide=slide)
        self._require_classes()
        profile_numbers(self.card_, features.cohort.site, features.table)
        found = pd.DataFrame(
            score_features(self._model(), features), pd.Index(features.cohort.slide.unique(), name="slide")
        )
        scores = pd.DataFrame(list(found.scores), found.index)
        return pd.concat([scores, found[["call", "unfamiliar", "tiles", "no_call"]]], axis="columns")

    def validate(
        self, X: Any, y: Any = None, *, site: Any = None, slide: Any = None, patient: Any = None,
        progress: Progress = ignore_progress,
    ) -> Validation:  # fmt: skip
        """Measure the model on labelled slides of patients that it was not trained on."""
        from siteblind_training.validation.validate import validate_model

        model, features = self._model(), self._features(X, label=y, site=site, slide=slide, patient=patient)
        score = partial(score_features, model, features, progress)
        return validate_model(model, features.cohort, features.values, features.table, score)

    def audit(
        self, X: Any, y: Any = None, *, site: Any = None, slide: Any = None, patient: Any = None,
        out: Path | str | None = None, max_rows: int = 10_000, folds: int | None = None,
        progress: Progress = ignore_progress,
    ) -> Report:  # fmt: skip
        """Cross-validate these settings against other methods, as `siteblind evaluate` does. This needs no `fit`.

        `X` may be a dictionary of named feature sets. The report's files are written into `out`, if that is given.
        """
        from siteblind_training.adaptor.methods import blind_settings, require_width
        from siteblind_training.audit.evaluate import evaluate_features

        columns = {"label": y, "site": site, "slide": slide, "patient": patient}
        named = X if isinstance(X, dict) else {"features": X}
        sets = {name: as_features(each, True, **columns) for name, each in named.items()}
        settings = blind_settings(self.width, self.steps, self.seed)
        for each in sets.values():
            require_width(self.width, *each.values.shape)
        return evaluate_features(sets, Path(out) if out else None, settings, max_rows, folds, progress)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return np.array([f"siteblind{column}" for column in range(self.card_.embedding_width)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.transformer_tags.preserves_dtype = False, ["float32"]
        return tags

    def _holding(self, model: Model) -> Self:
        self.model_, self.n_features_in_ = model, model.card.feature_width
        self.classes_, self._order = np.array(model.card.classes, object), np.arange(len(model.card.classes))
        self.out_of_fold_: pd.DataFrame | None = None
        self.shifts_: dict[str, tuple[float, float]] = {}
        self._needs_site = False
        return self

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _require_classes(self) -> None:
        if not self.card_.classes:
            raise ModelError(f"Model {self.card_.name} gives embeddings alone; train it with labels for scores.")

    def _matrix(self, X: Any) -> Floats:
        """Check the number of columns, and for a data frame their names and order."""
        values, width = as_matrix(X), self.card_.feature_width
        if values.shape[1] != width:
            raise CohortError(
                f"X has {values.shape[1]} features, but SiteBlind is expecting {width} features as input; use the "
                "model's encoder."
            )
        if isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        return values

    def _features(self, X: Any, **columns: Any) -> Features:
        return as_features(X if isinstance(X, Features) else self._matrix(X), **columns)

    def _output(self, output: str, X: Any, site: Any) -> Floats:
        if output == contract.PROBABILITIES:
            self._require_classes()
        features = X if isinstance(X, Features) else Features(pd.DataFrame(), self._matrix(X), None, ORIGIN)
        if site is not None or features is not X:
            sites = as_text("" if site is None else site, "site", len(features.values))
            features = replace(features, cohort=pd.DataFrame({"site": sites}))
        require_belonging(self._model(), features)
        numbers = profile_numbers(self.card_, features.cohort.site, features.table)
        if not np.isfinite(found := GraphOutput(self.model_.graph, output)(features.values, numbers)).all():
            raise CohortError("The features have values that are not finite (NaN or inf); extract them again.")
        return found


def _checked_labels(y: Any) -> Any:
    """Refuse what scikit-learn takes for no classes, though some of the labels may be missing."""
    if y is None or isinstance(y, str):
        return y
    y = column_or_1d(np.asarray(y, object if isinstance(y, list) else None), warn=True)
    if y.dtype.kind == "f":
        check_classification_targets(y[known] if (known := ~np.isnan(y)).any() else y)
    return y
