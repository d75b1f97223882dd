"""Keeps the tiles that score highest for each class, as they stream past."""

from collections import defaultdict

import numpy as np

from siteblind.results.previews import TOP_TILES
from siteblind.types import Floats, Pixels


class TopTiles:
    def __init__(self) -> None:
        self._best: dict[int, list[tuple[float, Pixels]]] = defaultdict(list)

    def observe(self, tiles: Pixels, rows: Floats) -> None:
        """A tile competes only in its own top class, so a class that the slide lacks shows no tiles."""
        for index, (top, score) in enumerate(zip(rows.argmax(axis=1).tolist(), rows.max(axis=1).tolist(), strict=True)):
            best = self._best[top]
            if len(best) < TOP_TILES or score > best[-1][0]:
                best[:] = sorted([*best, (score, tiles[index].copy())], key=lambda entry: -entry[0])[:TOP_TILES]

    def pixels(self) -> dict[int, Pixels]:
        return {index: np.stack([tile for _, tile in best]) for index, best in self._best.items()}
