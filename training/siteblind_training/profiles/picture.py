"""`adapt.png`: how far each joining hospital lay from the training data, before and after its profile."""

import io

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from siteblind.model.card import ProfileCard
from siteblind.results.palette import DISTINCT

BEFORE, AFTER = (np.divide(colour, 255) for colour in DISTINCT[:2])


def shift_picture(others: list[ProfileCard], shifts: dict[str, tuple[float, float]], threshold: float) -> bytes:
    with rc_context({"text.parse_math": False}):  # Names are the user's text.
        figure, png = Figure((8, min(2.2 + 0.4 * len(shifts), 100)), dpi=90, layout="constrained"), io.BytesIO()
        axes, rows = figure.subplots(), np.arange(1, len(shifts) + 1)
        known, (before, after) = (
            [each.shift for each in others if each.shift is not None],
            np.array([*shifts.values()]).T,
        )
        axes.plot(known, np.zeros(len(known)), "o", color="grey", alpha=0.6)
        axes.hlines(rows, before, after, color="lightgrey")
        axes.plot(before, rows, "o", color=BEFORE, label="Before")
        axes.plot(after, rows, "o", color=AFTER, label="After, for patients left out of the profile")
        axes.axvline(threshold, color="black", linestyle=":", label="A shift is reported, without a profile")
        axes.set_yticks([0, *rows], ["The others, without their profiles", *(name[:36] for name in shifts)])
        axes.set(
            xlabel="How alike its slides differ from the training data (0: not at all)", ylim=(len(shifts) + 0.6, -0.6)
        )
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()
