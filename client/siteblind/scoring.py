"""From a slide file to its result."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Self

import numpy as np

from siteblind.aliases import Floats, Progress, ignore_progress
from siteblind.card import ModelCard
from siteblind.errors import ServerError, SlideError
from siteblind.overview import read_overview
from siteblind.pooling import pool, slide_distance
from siteblind.results.record import Geometry, Provenance, SlideRecord, SlideResult, TileResults
from siteblind.slides.discovery import slide_name
from siteblind.slides.slide import open_slide
from siteblind.tiling import lay_grid, read_tiles, require_detail
from siteblind.tissue import find_tissue
from siteblind.triton import contract
from siteblind.triton.connection import Connection


class Scorer:
    """Scores slides on the Triton server at `address` (HOST:PORT), which tells it all it needs of the model."""

    def __init__(self, address: str = f"{contract.LOOPBACK}:{contract.GRPC_PORT}") -> None:
        self._connection = Connection(address)
        self.card: ModelCard = self._connection.card()
        if self.card.tiling is None:
            raise ServerError(f"The model at {address} states no tiling; export it again.")
        self._tiling = self.card.tiling
        self._backbone = self._connection.backbone()
        self.engine: str = self._backbone.engine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def score(
        self,
        slide: Path | str,
        *,
        mpp: float | None = None,
        raw_features: bool = False,
        progress: Progress = ignore_progress,
    ) -> SlideResult:
        """Score one slide, or raise `SlideError` or `ServerError`. `mpp` replaces the scale that the file states."""
        path = Path(slide)
        outputs = [*contract.ADAPTOR_OUTPUTS, *([contract.FEATURES] if raw_features else [])]
        with open_slide(path, mpp) as opened:
            require_detail(opened, self._tiling)
            overview = read_overview(opened)
            grid = lay_grid(opened, self._tiling, find_tissue(overview))
            known = self._record(path, geometry=Geometry.of(opened, grid, mpp_given=mpp is not None))
            if not len(grid):
                return SlideResult(known.model_copy(update={"status": "no_tissue"}))
            tiles = read_tiles(opened, grid, self._backbone.encoder.input_px, self._backbone.batch_size)
            # Closed in this order, no thread is still reading when the slide closes.
            with closing(tiles), closing(self._connection.stream(contract.ENSEMBLE, tiles, outputs)) as replies:
                arrays = _gather(replies, len(grid), progress)
        self._require_same_model()
        scores = TileResults(
            coords=grid.coords,
            embeddings=arrays[contract.EMBEDDING],
            probabilities=arrays[contract.PROBABILITIES],
            distances=arrays[contract.DISTANCE][:, 0],
            raw_features=arrays.get(contract.FEATURES),
        )
        tile_mm2 = grid.tile_width * opened.scale.x * grid.tile_height * opened.scale.y / 1e6
        return SlideResult(self._scored(known, scores, tile_mm2), scores, overview)

    def failure(self, slide: Path | str, error: SlideError) -> SlideResult:
        """The result that records why a slide could not be scored."""
        return SlideResult(self._record(Path(slide), error=str(error)))

    def _record(self, path: Path, geometry: Geometry | None = None, error: str | None = None) -> SlideRecord:
        """A record counts as failed until it is shown to be anything else."""
        return SlideRecord(
            name=slide_name(path),
            status="failed",
            error=error,
            model=self.card.identity,
            geometry=geometry,
            provenance=Provenance.now(path, self.engine, self._tiling),
        )

    def _scored(self, known: SlideRecord, tiles: TileResults, tile_mm2: float) -> SlideRecord:
        def by_class(values: Floats) -> dict[str, float]:
            return dict(zip(self.card.classes, values.tolist(), strict=True))

        counts = np.bincount(tiles.probabilities.argmax(axis=1), minlength=len(self.card.classes))
        unfamiliarity = slide_distance(tiles.distances) / self.card.familiarity.threshold
        findings = {
            "status": "scored",
            "tiles": len(tiles.coords),
            "probabilities": by_class(pool(tiles.probabilities, self.card.pooling)),
            "area_mm2": by_class(counts * tile_mm2) if self.card.labels == "tile" else None,
            "unfamiliar": unfamiliarity > 1,
            "unfamiliarity": unfamiliarity,
        }
        return known.model_copy(update=findings)

    def _require_same_model(self) -> None:
        # gRPC reconnects in silence, perhaps to a server that was restarted with something else.
        if (self._connection.card(), self._connection.backbone()) != (self.card, self._backbone):
            raise ServerError(f"The model at {self._connection.address} changed during the run; score again.")


def _gather(replies: Iterable[dict[str, Floats]], total: int, progress: Progress) -> dict[str, Floats]:
    arrays: dict[str, Floats] = {}
    done = 0
    progress(done, total)
    for reply in replies:
        for name, values in reply.items():
            if not np.isfinite(values).all():
                raise SlideError(f"The server returned non-finite {name}; serve with `--engine onnxruntime-cpu`.")
            if name not in arrays:
                arrays[name] = np.empty((total, *values.shape[1:]), np.float32)
            arrays[name][done : done + len(values)] = values
        done += len(reply[contract.PROBABILITIES])
        progress(done, total)
    return arrays
