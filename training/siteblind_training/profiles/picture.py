"""`adapt.png`: how far each joining hospital lay from the others, before and after its profile."""

import numpy as np

from siteblind_training.drawing import COLOURS, drawing

LABELS = ("Before", "After, for patients left out of the profile")


def shift_picture(shifts: dict[str, tuple[float, float]]) -> bytes:
    with drawing(8, min(1.8 + 0.7 * len(shifts), 100)) as (figure, png):
        axes, rows = figure.subplots(), np.arange(len(shifts))
        axes.axvspan(0, 1, color="0.9", label="Like the training hospitals")
        for index, (label, ratios) in enumerate(zip(LABELS, np.array([*shifts.values()]).T, strict=True)):
            bars = axes.barh(rows + 0.4 * index - 0.2, ratios, 0.36, color=COLOURS[index], label=label)
            axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set_yticks(rows, [name[:36] for name in shifts])
        axes.set(
            xlabel="Shift from the training hospitals, as a multiple of the threshold", ylim=(len(shifts) - 0.4, -0.6)
        )
        axes.set_xlim(0, 1.1 * max(1.5, *map(max, shifts.values())))
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return png.getvalue()
