"""Puts an int8 backbone into a repository, for servers that have no slides on which to try one."""

import shutil
from pathlib import Path

from siteblind._util.files import temporary_folder
from siteblind.errors import ModelError
from siteblind.results.folder import is_result_picture
from siteblind.scoring.runner import Sample
from siteblind.slides.discovery import find_slides
from siteblind.triton import contract
from siteblind_deploy.engines.int8 import int8_graph
from siteblind_deploy.engines.selection import Gate
from siteblind_deploy.engines.tissue import FEWEST_TILES

ENGINE = "openvino-int8"


def calibrate_on_slides(repository: Path, paths: list[Path], mpp: float | None = None) -> None:
    """The slides only judge the result, so nothing of them goes into the repository."""
    gate = Gate(repository, [Sample(path, mpp) for path in find_slides(paths, is_result_picture)])
    if len(tiles := gate.tissue(explain=True)) < FEWEST_TILES:
        raise ModelError(f"The gate needs {FEWEST_TILES} tiles, and these slides have {len(tiles)}; give more.")
    if fault := gate.fault_on(ENGINE, tiles):
        raise ModelError(f"int8 fails the parity gate on these tiles ({fault}); the repository is as it was.")
    if not (target := gate.graph.parent / contract.INT8_FILE).exists():
        with temporary_folder(gate.graph.parent) as folder:
            staged = shutil.copytree(
                int8_graph(gate.graph).parent, folder / "int8", ignore=shutil.ignore_patterns(".*")
            )
            staged.rename(target.parent)
