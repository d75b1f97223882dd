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
    from contextlib import closing

    import numpy as np

    from siteblind.cli.terminal import console
    from siteblind.slides.discovery import find_slides
    from siteblind.tiler.job import Batching, TileBatch, TilingJob
    from siteblind.tiler.process import Tilers
    from siteblind.triton.served import BATCH_SIZE
    from siteblind_deploy.engines import int8
    from siteblind_deploy.engines.selection import served_card

    card, paths = served_card(repository), find_slides(slides)[:CALIBRATION_TILES]
    assert card.tiling
    assert card.encoder
    each, batching = CALIBRATION_TILES // len(paths), Batching(card.encoder.input_px, BATCH_SIZE)
    with closing(Tilers()) as tilers:
        jobs = (TilingJob(path.absolute(), card.tiling, mpp, sample=each) for path in paths)
        answers = [answer for job in jobs for answer in tilers.run(job, batching) if isinstance(answer, TileBatch)]
    int8.calibrate(repository, np.array([tile for batch in answers for tile in batch.pixels]))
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
