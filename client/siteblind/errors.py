"""Errors that a user can act on. Each message is one line with the cause and the remedy."""


class SiteblindError(Exception):
    """Base of every expected failure."""

    def __str__(self) -> str:
        # Messages quote libraries, whose own text may span lines.
        return " ".join(super().__str__().split())


class SlideError(SiteblindError):
    """One slide cannot be scored; others may be."""


class ServerError(SiteblindError):
    """Triton cannot be started, reached or used."""


class ModelError(SiteblindError):
    """A model folder, repository or encoder is missing or unusable."""


class CohortError(SiteblindError):
    """A cohort table or its features cannot be used."""
