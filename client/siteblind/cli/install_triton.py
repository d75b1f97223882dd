"""`siteblind install-triton`."""

from pathlib import Path

from siteblind.cli._terminal import console


def install_triton(folder: Path, /) -> None:
    """Put Triton and its backend into a folder, for machines without internet or a compiler.

    Args:
        folder: Where to put them. A Triton that is already there is kept.
    """
    from siteblind_deploy.server import installation

    installation.install_triton(folder)
    console.print(f"Triton is in {folder}. To use it, set {installation.HOME_VARIABLE} to that folder, or to a copy.")
