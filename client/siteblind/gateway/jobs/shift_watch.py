"""Keeps each site's shift from the training data up to date, for Prometheus."""

import heapq
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from siteblind import metrics
from siteblind.model.shift import RECENT_SLIDES, Shift, Signature
from siteblind.results.hdf5 import StoredSignature, read_signature

RECALLED_RESULTS = 1000


class ShiftWatch:
    """It starts from the latest of the stored results, so that a restart forgets nothing."""

    def __init__(self, results: Path) -> None:
        self._lock, self._groups = threading.Lock(), dict[tuple[str, str], tuple[str, deque[Signature]]]()
        with suppress(FileNotFoundError):  # Another worker is removing old results.
            for path in reversed(heapq.nlargest(RECALLED_RESULTS, results.glob("*.h5"), key=os.path.getmtime)):
                self.observe(read_signature(path))

    def observe(self, slide: StoredSignature | None) -> None:
        """Count a scored slide. A new version of a model starts afresh, as it may have a profile for the site."""
        if slide is None or slide.site is None:
            return
        with self._lock:
            if self._groups.get(key := (slide.site, slide.model), ("",))[0] != slide.model_id:
                self._groups[key] = slide.model_id, deque(maxlen=RECENT_SLIDES)
            (signatures := self._groups[key][1]).append(slide.signature)
            metrics.SHIFT.labels(*key).set(Shift.of(slide.site, signatures).ratio)
