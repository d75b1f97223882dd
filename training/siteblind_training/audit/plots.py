"""The report's figures, as PNG."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.manifold import TSNE

from siteblind.types import Floats, Integers
from siteblind_training.audit.compared_methods import TITLES
from siteblind_training.audit.findings import FeatureSet
from siteblind_training.cohort.rows import Rows
from siteblind_training.drawing import COLOURS, drawing

TSNE_ROWS = 2000
BELOW: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "ncols": 2, "frameon": False}


def tsne_layout(embeddings: Floats, seed: int) -> Floats:
    if len(embeddings) < 4 or not embeddings.std(axis=0).any():
        return np.zeros((len(embeddings), 2))
    tsne = TSNE(perplexity=min(30, len(embeddings) / 3), max_iter=500, random_state=seed)
    return np.asarray(tsne.fit_transform(embeddings))


def tsne_picture(layouts: dict[str, Floats], rows: Rows) -> bytes:
    with drawing(4 * len(layouts) + 2.5, 8) as (figure, png):
        by_site, by_label = figure.subplots(2, len(layouts), squeeze=False)
        for panels, codes, names, what in (
            (by_site, rows.site, rows.sites, "hospital"),
            (by_label, rows.label, rows.classes, "disease"),
        ):
            for axes, (title, layout) in zip(panels, layouts.items(), strict=True):
                _scatter(axes, layout, codes, names, legend=axes is panels[-1])
                axes.set(title=f"{title}, by {what}", xticks=[], yticks=[])
    return png.getvalue()


def curves_picture(findings: FeatureSet) -> bytes:
    with drawing(11, 4.6) as (figure, png):
        sweep, confounded = figure.subplots(1, 2)
        strengths = [point.strength for point in findings.sweep]
        for name, label in (
            ("probe_auc", "Hospital AUC, fresh MLP"),
            ("adversary_auc", "Hospital AUC, its own adversary"),
            ("disease_accuracy", "Disease accuracy"),
        ):
            sweep.plot(
                strengths, np.array([getattr(point, name) for point in findings.sweep], float), "o-", label=label
            )
        sweep.set(title="The paper's adaptor as λ grows", xlabel="λ")
        sweep.legend(**BELOW)
        for method, title in TITLES.items():
            if curve := findings.methods[method].confounded:
                confounded.plot(curve.confounding, curve.accuracy, "o-", label=title)
                confounded.legend(**BELOW)
        confounded.set(
            title="Confounded training", xlabel="Confounding of class with hospital", ylabel="Balanced accuracy"
        )
    return png.getvalue()


def _scatter(axes: Axes, layout: Floats, codes: Integers, names: list[str], legend: bool) -> None:
    """The largest groups get a colour each; the rest are grey."""
    largest = np.argsort(-np.bincount(codes), kind="stable")[: min(len(COLOURS), len(np.unique(codes)))]
    colours = np.full((len(names), 3), 0.8)
    colours[largest] = COLOURS[: len(largest)]
    order = np.random.default_rng(0).permutation(len(codes))  # No group is drawn on top of the others.
    axes.scatter(layout[order, 0], layout[order, 1], c=colours[codes[order]], s=7, linewidths=0)
    if legend:
        dots = [axes.scatter([], [], color=colours[code]) for code in largest]
        axes.legend(
            dots, [names[code][:36] for code in largest], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
