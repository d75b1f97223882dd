"""The methods that `train` offers."""

from numbers import Integral

from siteblind.errors import SiteblindError
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.general import GeneralSettings
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.adaptor.reduction import COMPONENTS

type Settings = BlindSettings | PaperSettings
MOST_STEPS = 100_000


def blind_settings(width: int | None = None, steps: int | None = None, seed: int = 0) -> BlindSettings:
    if not all(each is None or isinstance(each, Integral) for each in (width, steps, seed)):
        raise TypeError("`width=`, `steps=` and `seed=` must be whole numbers.")
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise SiteblindError(f"`steps=` must lie between 1 and {MOST_STEPS:,}.")
    if not 0 <= seed < 2**32:
        raise SiteblindError(f"`seed=` must lie between 0 and {2**32 - 1}.")
    if width is not None and width < 1:
        raise SiteblindError("`width=` must be 1 or more.")
    general = GeneralSettings(steps=steps or GeneralSettings.steps)
    return BlindSettings(width=width or BlindSettings.width, seed=seed, general=general)


def require_width(width: int | None, rows: int, columns: int) -> None:
    """Refuse a width that was asked for and cannot be had."""
    if width and width > (most := min(COMPONENTS, rows, columns)):
        raise SiteblindError(f"These features give an embedding of at most {most} columns; choose such a `width=`.")


def choose_settings(method: str, width: int | None = None, steps: int | None = None, seed: int = 0) -> Settings:
    settings = blind_settings(width, steps, seed)
    if method not in ("blind", "paper"):
        raise SiteblindError("`method=` must be blind or paper.")
    if method == "blind":
        return settings
    if width or steps:
        raise SiteblindError("`method=paper` is the paper's recipe exactly; leave out `width=` and `steps=`.")
    return PaperSettings(seed=seed)
