"""Remembers the planner's decisions, so that the database and the PACS are not asked again on every round."""

import logging

from cachetools import TLRUCache
from sqlalchemy.exc import SQLAlchemyError

from siteblind.errors import OutageError, ServerError
from siteblind.gateway.jobs.planner import Decision, FoundSeries, Planner
from siteblind.gateway.jobs.retries import safe_message

log = logging.getLogger(__name__)

REMEMBERED = 1_000_000

RECHECK_S = {None: 300, Decision.UNSCORED: 3600}


class DecisionCache:
    def __init__(self, planner: Planner, seconds: float) -> None:
        self._planner = planner
        self._known: TLRUCache[tuple[str, str], tuple[int, Decision | None]] = TLRUCache(
            REMEMBERED, lambda key, known, now: now + min(seconds, RECHECK_S.get(known[1], seconds))
        )

    def of(self, seen: FoundSeries, model_ids: dict[str, str | None], is_queued: bool) -> Decision | None:
        """Return the decision, or None if the series could not be looked at and needs another try."""
        key, basis = (
            (seen.pacs, seen.series),
            hash((seen.stamp, seen.listed_patient, seen.is_overdue, *model_ids.values())),
        )
        if is_queued:
            self._known.pop(key, None)
            return Decision.QUEUED
        if (known := self._known.get(key)) and known[0] == basis:
            return known[1]
        try:
            decision: Decision | None = self._planner.consider(seen)
        except ServerError:
            return None
        except SQLAlchemyError:
            raise
        except Exception as error:  # noqa: BLE001  # A header can fail in any way at all.
            log.warning("Series %s cannot be examined: %s", seen.series, safe_message(error))
            if not isinstance(error, OutageError):
                self._known[key] = basis, None
            return None
        if decision != Decision.QUEUED:
            self._known[key] = basis, decision
        return decision
