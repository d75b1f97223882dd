"""Errors that a user can act on. Each message is one line with the cause and the remedy.

A message names a setting as a Python keyword in backticks, such as `mpp=`. The command line shows it as its own option.
"""


class SiteblindError(Exception):
    """Base of every expected failure."""

    def __str__(self) -> str:
        # Messages quote libraries, whose own text may span lines.
        return " ".join(super().__str__().split())


class SlideError(SiteblindError):
    """One slide cannot be scored; others may be."""


class ScaleError(SlideError):
    """The slide's scale is unknown or in doubt. It is raised with the cause alone."""

    @property
    def cause(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.cause}; give its µm per pixel with `mpp=`."


class TooCoarseError(ScaleError):
    """The slide lacks the detail that the model needs, unless it states its scale in the wrong unit."""

    def __str__(self) -> str:
        return f"{self.cause}, or its true µm per pixel with `mpp=` if the file's is wrong."


class FilteredError(SlideError):
    """Quality control dropped too much of the slide. `dropped` counts the tiles by filter."""

    def __init__(self, message: str, dropped: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.dropped = dropped or {}


class StainError(SlideError):
    """The slide clearly has another stain than the model is for."""


class SeveralScenesError(SlideError):
    """The file holds `count` scans, each of which is a slide of its own."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count

    def __str__(self) -> str:
        return f"It holds {self.count} scans; name the scene to use, from 1 to {self.count}."


class DecoderError(SlideError):
    """The decoder crashed, hung or lost its storage, which the machine can cause as well as the slide."""


class NonFiniteError(SlideError):
    """The engine gave NaN or infinity for a slide's tiles."""


class ServerCrashError(SlideError):
    """Two servers have died while they had the same tiles of a slide."""


class OutageError(SiteblindError):
    """A peer is down or busy. The same work will succeed once it is back."""


class ServerError(SiteblindError):
    """Triton cannot be started, reached or used."""


class ServerOutageError(ServerError, OutageError):
    """Triton is down or overloaded."""


class ServerStoppedError(ServerOutageError):
    """A Triton that this program started is gone for good."""


class PacsError(SiteblindError):
    """A PACS cannot be reached, or refuses a request. That says nothing about the slide."""


class PacsOutageError(PacsError, OutageError):
    """The PACS is down, busy or refuses the credentials."""


class ModelError(SiteblindError):
    """A model folder, repository or encoder is missing or unusable."""


class OutputError(SiteblindError):
    """Writing would replace an input, or a file that the command did not write."""


class CohortError(SiteblindError, ValueError):
    """A cohort table or its features cannot be used."""
