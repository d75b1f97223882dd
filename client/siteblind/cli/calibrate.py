"""`siteblind calibrate`."""

from pathlib import Path

from siteblind.cli._options import Mpp
from siteblind.cli._terminal import console


def calibrate(repository: Path, slides: list[Path], /, *, mpp: Mpp = None) -> None:
    """Add an int8 backbone for the CPU, if it passes the parity gate on your tiles.

    Args:
        repository: Folder written by `export`.
        slides: Slides like those to be scored, or folders to search.
    """
    from siteblind_deploy.engines.calibration import calibrate_on_slides

    calibrate_on_slides(repository, slides, mpp)
    console.print(f"Added an int8 backbone to {repository}; `serve` uses it on a processor that has int8.")
