"""One slide through the tiler and a served model. `score`, `embed` and the gateway all stand on this."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from siteblind import metrics
from siteblind.aliases import Floats, Integers, Pixels, Progress, ignore_progress
from siteblind.errors import NonFiniteError
from siteblind.results.top_tiles import TopTiles
from siteblind.station import Station, Workplace
from siteblind.tiler.job import Batching, Survey, TileBatch, TilingJob
from siteblind.triton.contract import PROBABILITIES
from siteblind.triton.served import Served


@dataclass(frozen=True)
class SlideOutputs:
    survey: Survey
    coords: Integers
    arrays: dict[str, Floats]
    """By output name, with one row for each of `coords`. Empty if there are no tiles."""
    dropped: dict[str, int]
    top_tiles: dict[int, Pixels]
    seconds: dict[str, float]


def infer_slide(
    workplace: Workplace,
    version: Served,
    job: TilingJob,
    model: str,
    outputs: Sequence[str],
    progress: Progress = ignore_progress,
) -> SlideOutputs:
    """The job's tiles are sized and batched for `version`, which answers all of them."""
    found = workplace.call(partial(_infer, version, job, model, outputs), progress)
    metrics.count_tiles(len(found.coords), found.dropped)
    for stage, seconds in found.seconds.items():
        metrics.STAGES.labels(stage).observe(seconds)
    return found


def require_finite(reply: dict[str, Floats]) -> None:
    for name, values in reply.items():
        if not np.isfinite(values).all():
            raise NonFiniteError(f"The server returned non-finite {name}; serve with `--engine onnxruntime-cpu`.")


def _infer(
    version: Served, job: TilingJob, model: str, outputs: Sequence[str], station: Station, progress: Progress
) -> SlideOutputs:
    start, batching = time.monotonic(), Batching(version.backbone.encoder.input_px, version.backbone.batch_size)
    with closing(station.tilers.run(job, batching)) as answers:
        survey, surveyed = next(answers), time.monotonic()
        assert isinstance(survey, Survey)
        in_flight: deque[TileBatch] = deque()
        dropped, top = Counter[str](), TopTiles()

        def batches() -> Iterator[Pixels]:
            for batch in answers:
                assert isinstance(batch, TileBatch)
                dropped.update(batch.dropped)
                if len(batch.coords):
                    in_flight.append(batch)
                    yield batch.pixels

        coords, arrays, done = np.empty((survey.candidates, 2), np.int64), dict[str, Floats](), 0
        progress(0, survey.candidates)
        with closing(station.connection.stream(model, batches(), outputs, version)) as replies:
            for reply in replies:
                batch = in_flight.popleft()
                rows = slice(done, done := done + len(batch.coords))
                coords[rows] = batch.coords
                _store(reply, arrays, rows, survey.candidates)
                if PROBABILITIES in reply:
                    top.observe(batch.pixels, reply[PROBABILITIES])
                progress(done + (0 if job.sample else dropped.total()), survey.candidates)
    arrays = {name: values[:done] for name, values in arrays.items()}
    seconds = {"survey": surveyed - start, "tiles": time.monotonic() - surveyed}
    return SlideOutputs(survey, coords[:done], arrays, dict(sorted(dropped.items())), top.pixels(), seconds)


def _store(reply: dict[str, Floats], arrays: dict[str, Floats], rows: slice, total: int) -> None:
    require_finite(reply)
    for name, values in reply.items():
        if name not in arrays:
            arrays[name] = np.empty((total, *values.shape[1:]), np.float32)
        arrays[name][rows] = values
