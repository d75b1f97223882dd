"""Class colours, the same in the heatmap and in QuPath."""

import colorsys

# Okabe and Ito's set, which colour-blind readers can tell apart.
DISTINCT = [(213, 94, 0), (0, 114, 178), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233), (240, 228, 66)]


def class_colours(count: int) -> list[tuple[int, ...]]:
    if count <= len(DISTINCT):
        return list(DISTINCT[:count])
    hues = (colorsys.hsv_to_rgb(index / count, 0.9, 0.9 - 0.3 * (index % 2)) for index in range(count))
    return [tuple(round(255 * channel) for channel in hue) for hue in hues]
