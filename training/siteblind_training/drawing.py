"""The style of every plot."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's set, which colour-blind readers can tell apart.
COLOURS = np.array([
    (213, 94, 0), (0, 114, 178), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233), (240, 228, 66),
]) / 255  # fmt: skip


@contextmanager
def drawing(width: float, height: float) -> Iterator[tuple[Figure, io.BytesIO]]:
    """Yield a figure of this size in inches, and the buffer that holds it as PNG once the block has ended."""
    # Names are the user's text, and a dollar sign must not start a formula.
    with matplotlib.rc_context({"text.parse_math": False, "axes.prop_cycle": cycler(color=list(COLOURS))}):
        figure, png = Figure((width, height), dpi=90, layout="constrained"), io.BytesIO()
        yield figure, png
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            figure.savefig(png, format="png", metadata={"Software": None})
