"""All that is measured on one feature set."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from siteblind.types import Floats
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.audit import plots
from siteblind_training.audit.compared_methods import TITLES, Method
from siteblind_training.audit.cross_validation import STRENGTHS, Fold, audit_fold, summarise, sweep_point
from siteblind_training.audit.findings import FeatureSet, MethodFindings
from siteblind_training.audit.joining import SETTINGS, can_judge, judge_half, summarise_halves
from siteblind_training.audit.transfer import confounded_training, hospital_groups, leave_out
from siteblind_training.audit.verdict import on_profiles, verdict
from siteblind_training.cohort.rows import Rows

type Key = tuple[str, str, Hashable]
"""A key holds the kind of experiment, its method, and its fold, hospital or λ."""
PICTURED: tuple[Method, ...] = ("raw", "paper", "blind")


class Experiments:
    """Hands out independent jobs, and makes findings of their results."""

    def __init__(
        self, name: str, rows: Rows, settings: BlindSettings, folds: int, tasks: dict[str, Floats] | None = None
    ) -> None:
        """The methods are compared on the labelled rows, and the profiles tested on all, with each of the `tasks`."""
        self._name, self._all, self._settings, self._tasks = name, rows, settings, tasks or {}
        self._rows = rows = rows.labelled()
        self._methods = TITLES if rows.classes else {}
        held_out = rows.folds(folds, settings.seed) if rows.classes else []
        self._splits = [(rows.subset(~fold).filtered(), rows.subset(fold)) for fold in held_out]

    def jobs(self) -> dict[Key, Callable[[], Any]]:
        rows, settings = self._rows, self._settings
        jobs: dict[Key, Callable[[], Any]] = {}
        for setting, half in product(reversed(SETTINGS), (0, 1)) if can_judge(self._all) else ():
            jobs["profiles", setting, half] = partial(judge_half, setting, self._all, self._tasks, half, settings)
        for method in reversed(self._methods):  # The slowest first, so that no core idles at the end.
            for index, (train, test) in enumerate(self._splits):
                audit = _audit_and_lay_out if index == 0 and method in PICTURED else audit_fold
                jobs["fold", method, index] = partial(audit, method, train, test, settings)
            jobs["confounded", method, None] = partial(confounded_training, method, rows, settings)
            for name, group in hospital_groups(rows).items():
                jobs["left out", method, name] = partial(leave_out, method, rows, name, group, settings)
            for strength in STRENGTHS if method == "paper" else ():
                jobs["sweep", method, strength] = partial(sweep_point, *self._splits[0], strength, settings.seed)
        return jobs

    def conclude(self, results: dict[Key, Any]) -> tuple[FeatureSet, dict[str, bytes]]:
        def of(kind: str, method: str) -> list[Any]:
            return [result for key, result in results.items() if key[:2] == (kind, method)]

        methods: dict[str, MethodFindings] = {}
        for method in self._methods:
            figures, (confounded,) = summarise(of("fold", method)), of("confounded", method)
            methods[method] = MethodFindings(figures=figures, left_out=of("left out", method), confounded=confounded)
        profiles = {setting: summarise_halves(halves) for setting in SETTINGS if (halves := of("profiles", setting))}
        on_methods = [verdict(*(methods[name].figures for name in ("raw", "blind", "named")))] if methods else []
        findings = FeatureSet(
            name=self._name,
            width=self._rows.width,
            verdict=" ".join([*on_methods, on_profiles(profiles)]),
            methods=methods,
            sweep=of("sweep", "paper"),
            profiles=profiles,
        )
        if not methods:
            return findings, {}
        layouts: dict[str, Floats] = {TITLES[method]: results["fold", method, 0].embeddings for method in PICTURED}
        pictured = self._splits[0][1].thinned(plots.TSNE_ROWS, self._settings.seed)
        return findings, {"tsne": plots.tsne_picture(layouts, pictured), "curves": plots.curves_picture(findings)}


def _audit_and_lay_out(method: Method, train: Rows, test: Rows, settings: BlindSettings) -> Fold:
    """The fold's embeddings are replaced by their t-SNE layout."""
    fold = audit_fold(method, train, test, settings)
    pictured = np.isin(test.position, test.thinned(plots.TSNE_ROWS, settings.seed).position)
    return replace(fold, embeddings=plots.tsne_layout(fold.embeddings[pictured], settings.seed))
