"""Puts a TensorRT plan into a repository, for NVIDIA's own TensorRT backend."""

import shutil
from pathlib import Path

from siteblind._util.outputs import Output
from siteblind.errors import ModelError
from siteblind.triton import contract
from siteblind.triton.repository import graph_path
from siteblind_deploy.engines.selection import select_engine


def write_plan(repository: Path) -> Path:
    """Build the plan on this GPU, and write it only if it passes the parity gate."""
    if not select_engine(repository, "tensorrt").engine.startswith("tensorrt"):
        raise ModelError("No plan was written; see above, and serve the repository without TensorRT.")
    from siteblind_deploy.engines.runtimes.tensorrt import PLAN_FILE, cached_plan  # This needs torch.

    graph = graph_path(repository, contract.BACKBONE)
    output = Output(repository, "plan", recognise=lambda path: True)  # Earlier releases kept no ledger.
    with output.locked(), output.replacing(str(graph.with_name(PLAN_FILE).relative_to(repository))) as (staged,):
        shutil.copyfile(cached_plan(graph), staged)
    return graph.with_name(PLAN_FILE)
