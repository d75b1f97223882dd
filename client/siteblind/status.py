"""The states of a slide and of a gateway's job, as users see them in results, listings and metrics."""

from enum import StrEnum, auto


class Status(StrEnum):
    """How a slide ended. Only the gateway skips slides."""

    SCORED = auto()
    NO_TISSUE = auto()
    FAILED = auto()
    SKIPPED = auto()


class JobState(StrEnum):
    """How far the gateway has got with a slide. A waiting slide has no job yet."""

    WAITING = auto()
    QUEUED = auto()
    SCORING = auto()
    DELIVERING = auto()
    DELIVERED = auto()
    SKIPPED = auto()
    SET_ASIDE = auto()
