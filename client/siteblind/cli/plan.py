"""`siteblind plan`."""

from pathlib import Path

from siteblind.cli._terminal import console


def plan(repository: Path, /) -> None:
    """Build and check a TensorRT plan on this GPU, for NVIDIA's own TensorRT backend.

    Args:
        repository: Folder written by `export --engine tensorrt`.
    """
    from siteblind_deploy.engines.plan import write_plan

    console.print(f"Wrote {write_plan(repository)}; start tritonserver with --model-config-name=tensorrt.")
