"""Keeps the headers from which a job was planned until it runs, because a PACS may load every level to give them."""

import threading
from typing import Any

from cachetools import TTLCache

from siteblind.gateway.intake.listing import SeriesEntry

KEPT_S = 900
MOST_ITEMS, HEADER_ITEMS = 40_000, 20
"""Memory is counted in the items that describe one frame each, which take a few kilobytes."""


class PlannedHeaders:
    def __init__(self) -> None:
        self._kept: TTLCache[str, tuple[SeriesEntry, list[Any]]] = TTLCache(MOST_ITEMS, KEPT_S, getsizeof=_items)
        self._lock = threading.Lock()

    def keep(self, entry: SeriesEntry, headers: list[Any]) -> None:
        """Keep them if there is room. Those that are there already will be needed sooner."""
        with self._lock:
            if self._kept.currsize + _items((entry, headers)) <= MOST_ITEMS:
                self._kept[entry.uid] = entry, headers

    def take(self, series: str) -> tuple[SeriesEntry, list[Any]] | None:
        with self._lock:
            return self._kept.pop(series, None)


def _items(kept: tuple[SeriesEntry, list[Any]]) -> int:
    return sum(HEADER_ITEMS + len(header.get("PerFrameFunctionalGroupsSequence") or ()) for header in kept[1])
