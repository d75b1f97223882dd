"""`calibrate` and `plan`."""

from pathlib import Path

from siteblind.errors import ModelError

CALIBRATION_TILES = 400


def calibrate(repository: Path, slides: list[Path], /, *, mpp: float | None = None) -> None:
    """Add an int8 backbone for the CPU, if it passes the parity gate on your tiles.

    Parameters
    ----------
    repository
        Folder written by `export`.
    slides
        Slides like those to be scored, or folders to search.
    mpp
        Micrometres per pixel, in place of what the files state.
    """
    from siteblind.cli.terminal import console, show_log
    from siteblind.slides.discovery import find_slides
    from siteblind.tiler.sampling import sample_tiles
    from siteblind_deploy.engines import int8
    from siteblind_deploy.engines.selection import served_card

    show_log()
    card = served_card(repository)
    assert card.tiling
    assert card.encoder
    tiles = sample_tiles(find_slides(slides), CALIBRATION_TILES, card.tiling, card.encoder.input_px, mpp)
    int8.calibrate(repository, tiles)
    console.print(f"Added an int8 backbone to {repository}; `serve` uses it where it is fastest and passes the gate.")


def plan(repository: Path, /) -> None:
    """Build and check a TensorRT plan on this GPU, for NVIDIA's own TensorRT backend.

    Parameters
    ----------
    repository
        Folder written by `export --engine tensorrt`.
    """
    import shutil

    from siteblind.cli.terminal import console, show_log
    from siteblind.files import atomic_files
    from siteblind.triton import contract
    from siteblind.triton.repository import graph_path
    from siteblind_deploy.engines.selection import select_engine

    show_log()
    if not select_engine(repository, "tensorrt").engine.startswith("tensorrt"):
        raise ModelError("No plan was written; see above, and serve the repository without TensorRT.")
    from siteblind_deploy.engines.tensor_rt import PLAN_FILE, cached_plan

    graph = graph_path(repository, contract.BACKBONE)
    with atomic_files(graph.with_name(PLAN_FILE)) as (staged,):
        shutil.copyfile(cached_plan(graph), staged)
    console.print(f"Wrote {graph.with_name(PLAN_FILE)}; start tritonserver with --model-config-name=tensorrt.")
