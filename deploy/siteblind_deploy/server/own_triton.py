"""The Triton that a command starts for itself. Imports come late, as a client-only install lacks them."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from siteblind.scoring.runner import StartedTriton
from siteblind_deploy.server.installation import triton_binary


@dataclass(frozen=True)
class OwnTriton:
    """Serves `encoder` alone if there is one, and otherwise the `model` folder or the starter model."""

    model: Path | None = None
    encoder: str | None = None
    weights: Path | None = None
    engine: str | None = None

    def start(self, engine: str | None = None) -> AbstractContextManager[StartedTriton]:
        triton_binary()  # A client-only install is told to use a running server, and not what else it lacks.
        from siteblind_deploy.server.triton import local_triton
        from siteblind_training.export.backbone import export_backbone
        from siteblind_training.export.repository import cached_backbone_repository, cached_repository

        backbone = export_backbone(self.encoder, self.weights) if self.encoder else None
        repository = cached_backbone_repository(backbone) if backbone else cached_repository(self.model)
        return local_triton(repository, engine=engine or self.engine)
