"""One slide through the tiler and a served model. `score` and `embed` both stand on this."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from siteblind.aliases import Floats, Integers, Pixels, Progress, ignore_progress
from siteblind.errors import SlideError
from siteblind.tiler.job import Survey, TileBatch, TilingJob
from siteblind.tiler.process import Tilers
from siteblind.triton.connection import Connection


@dataclass(frozen=True)
class SlideOutputs:
    survey: Survey
    coords: Integers
    arrays: dict[str, Floats]
    """By output name, with one row for each of `coords`. Empty if there are no tiles."""
    dropped: dict[str, int]


def infer_slide(
    tiler: Tilers,
    connection: Connection,
    job: TilingJob,
    model: str,
    outputs: Sequence[str],
    progress: Progress = ignore_progress,
    observe: Callable[[TileBatch, dict[str, Floats]], None] = lambda batch, reply: None,
) -> SlideOutputs:
    """`observe` sees each batch with its reply, after which the pixels are let go."""
    with closing(tiler.run(job)) as answers:
        survey = next(answers)
        assert isinstance(survey, Survey)
        in_flight: deque[TileBatch] = deque()
        dropped: Counter[str] = Counter()

        def batches() -> Iterator[Pixels]:
            for batch in answers:
                assert isinstance(batch, TileBatch)
                dropped.update(batch.dropped)
                if len(batch.coords):
                    in_flight.append(batch)
                    yield batch.pixels

        coords, arrays, done = np.empty((survey.candidates, 2), np.int64), dict[str, Floats](), 0
        progress(0, survey.candidates)
        with closing(connection.stream(model, batches(), outputs)) as replies:
            for reply in replies:
                batch = in_flight.popleft()
                rows = slice(done, done := done + len(batch.coords))
                coords[rows] = batch.coords
                _store(reply, arrays, rows, survey.candidates)
                observe(batch, reply)
                progress(done + (0 if job.sample else dropped.total()), survey.candidates)
    arrays = {name: values[:done] for name, values in arrays.items()}
    return SlideOutputs(survey, coords[:done], arrays, dict(sorted(dropped.items())))


def require_finite(reply: dict[str, Floats]) -> None:
    for name, values in reply.items():
        if not np.isfinite(values).all():
            raise SlideError(f"The server returned non-finite {name}; serve with `--engine onnxruntime-cpu`.")


def _store(reply: dict[str, Floats], arrays: dict[str, Floats], rows: slice, total: int) -> None:
    require_finite(reply)
    for name, values in reply.items():
        if name not in arrays:
            arrays[name] = np.empty((total, *values.shape[1:]), np.float32)
        arrays[name][rows] = values
