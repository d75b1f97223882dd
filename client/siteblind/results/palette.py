"""Class colours, the same in the heatmap, in QuPath and in a PACS."""

import colorsys
from collections.abc import Collection

WARM, COOL = (213, 94, 0), (0, 114, 178)
NEUTRAL = [(106, 61, 154), (0, 150, 160), (130, 130, 40), (86, 160, 233), (70, 70, 70), (190, 130, 220)]
"""None of these is red or green, which would read as bad and good."""


def class_colours(classes: Collection[str], positive: str | None) -> list[tuple[int, ...]]:
    """Give the positive class the one warm colour."""
    count, others = len(classes), list[tuple[int, ...]]([COOL, *NEUTRAL] if positive else NEUTRAL)
    if count > len(NEUTRAL):
        hues = (
            colorsys.hsv_to_rgb(0.42 + 0.4 * index / count, 0.9, 0.9 - 0.35 * (index % 2)) for index in range(count)
        )
        others = [tuple(round(255 * channel) for channel in hue) for hue in hues]
    return [WARM if name == positive else others.pop(0) for name in classes]
