"""The Triton that a command starts for itself. Imports come late, as a client-only install lacks them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from siteblind.model.card import ModelCard
from siteblind.scoring.runner import Sample, StartedTriton
from siteblind_deploy.server.installation import require_prerequisites


@dataclass(frozen=True)
class OwnTriton:
    """Serves `encoder` alone if there is one, and otherwise the `model` folder or the starter model."""

    model: Path | None = None
    encoder: str | None = None
    weights: Path | None = None
    engine: str | None = None

    def start(self, engine: str | None = None, samples: Sequence[Sample] = ()) -> AbstractContextManager[StartedTriton]:
        require_prerequisites()  # A client-only install is told to use a running server, and not what else it lacks.
        from siteblind_deploy.server.triton import local_triton
        from siteblind_training.export.backbone import export_backbone
        from siteblind_training.export.repository import cached_backbone_repository, cached_repository

        backbone = export_backbone(self.encoder, self.weights) if self.encoder else None
        repository = cached_backbone_repository(backbone) if backbone else cached_repository(self.model)
        return local_triton(repository, engine=engine or self.engine, samples=samples)


def servable_card(model: Path | None) -> ModelCard:
    """Return a model folder's card if a Triton here could serve it, without starting one or building anything."""
    require_prerequisites()
    from siteblind_training.export.repository import servable_encoder
    from siteblind_training.model_folder import STARTER, read_card

    servable_encoder(card := read_card(model or STARTER))
    return card
