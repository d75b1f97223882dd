"""The `Runner` of one machine: it takes batches from a tiler process, streams them to Triton and keeps the replies."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import cast

import numpy as np

from siteblind.errors import NonFiniteError
from siteblind.scoring.runner import Runner, RunnerSettings, RunOutputs, RunRequest, Steps
from siteblind.tiler.job import Batching, PatchJob, Survey, TileBatch
from siteblind.tiler.pool import TilerPool
from siteblind.triton import contract
from siteblind.triton.connection import Connection
from siteblind.triton.engines import REFERENCE
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Pixels


class LocalRunner(Runner):
    def __init__(self, connection: Connection, tilers: TilerPool | None = None) -> None:
        self.connection, self._tilers = connection, tilers or TilerPool()

    def version(self) -> ModelVersion:
        return self.connection.version()

    def close(self) -> None:
        self._tilers.close()
        self.connection.close()

    def steps(self, request: RunRequest) -> Steps:
        job, backbone, start = request.job, request.version.backbone, time.monotonic()
        with closing(self._tilers.run(job, Batching(backbone.encoder.input_px, backbone.batch_size))) as answers:
            if isinstance(job, PatchJob):
                survey, total, is_sample = None, len(job.patches), False
            else:
                survey = cast(Survey, next(answers))
                total, is_sample = survey.candidates, bool(job.sample)
            found, done, surveyed = RunOutputs(survey, np.empty((total, 2), np.int64)), 0, time.monotonic()
            yield 0, total
            sent = deque[TileBatch]()
            batches = _pixels(cast(Iterator[TileBatch], answers), backbone.batch_size, sent, found)
            outputs = list(dict.fromkeys([*request.outputs, *[contract.FEATURES] * bool(request.sample)]))
            with closing(
                self.connection.stream(request.model, batches, outputs, request.version, request.site)
            ) as replies:
                for reply in replies:
                    if request.sample:
                        step = -(-total // request.sample)
                        found.sample.append(reply[contract.FEATURES][-done % step :: step].copy())
                    done = _store(sent.popleft(), {name: reply[name] for name in request.outputs}, found, done)
                    yield done + (0 if is_sample else found.dropped.total()), total
        order = np.lexsort(found.coords[:done].T)  # By rows, however the tiles were read.
        found.coords, found.arrays = found.coords[order], {name: rows[order] for name, rows in found.arrays.items()}
        found.seconds = {"survey": surveyed - start, "tiles": time.monotonic() - surveyed}
        yield found


@contextmanager
def open_local_runner(settings: RunnerSettings, engine: str | None = None) -> Iterator[LocalRunner]:
    """If a Triton has to be started, `engine` overrides its own choice."""
    with ExitStack() as stack:
        tilers, servers = stack.enter_context(closing(TilerPool())), settings.servers  # It warms up while Triton does.
        stopped = None
        if not isinstance(servers, Sequence):
            triton = stack.enter_context(servers.start(engine, settings.samples))
            servers, stopped = [triton.address], triton.stopped
        connection = Connection(servers, settings.tls, settings.wait_s, stopped=stopped)
        yield LocalRunner(stack.enter_context(closing(connection)), tilers)


def _pixels(batches: Iterator[TileBatch], size: int, sent: deque[TileBatch], found: RunOutputs) -> Iterator[Pixels]:
    """Yield the pixels to send, and keep each batch in `sent` until Triton's reply comes."""
    for batch in _filled(_counted(batches, found), size):
        sent.append(batch)
        yield batch.pixels


def _counted(batches: Iterator[TileBatch], found: RunOutputs) -> Iterator[TileBatch]:
    for batch in batches:
        found.dropped.update(batch.dropped)
        found.hues += batch.hues
        found.errors |= batch.errors
        found.tissue_scored = batch.tissue_scored
        if len(batch.coords):
            yield batch


def _filled(batches: Iterator[TileBatch], size: int) -> Iterator[TileBatch]:
    """Merge the batches that quality control has shortened, because an engine pads each to a whole chunk."""
    coords, pixels = np.empty((size, 2), np.int64), np.empty(0, np.uint8)
    waiting = 0
    for batch in batches:
        if len(batch.coords) == size:
            yield batch
            continue
        start = 0
        while count := min(size - waiting, len(batch.coords) - start):
            if not waiting:
                coords, pixels = np.empty_like(coords), np.empty((size, *batch.pixels.shape[1:]), np.uint8)
            rows, places = slice(start, start + count), slice(waiting, waiting + count)
            coords[places], pixels[places] = batch.coords[rows], batch.pixels[rows]
            start, waiting = rows.stop, places.stop % size
            if not waiting:
                yield TileBatch(coords, pixels, Counter())
    if waiting:
        yield TileBatch(coords[:waiting], pixels[:waiting], Counter())


def _store(batch: TileBatch, reply: dict[str, Floats], found: RunOutputs, done: int) -> int:
    """Put a reply into the rows after `done`, and return how many are then filled."""
    rows = slice(done, end := done + len(batch.coords))
    found.coords[rows] = batch.coords
    for name, values in reply.items():
        if not np.isfinite(values).all():
            raise NonFiniteError(f"The server returned non-finite {name}; serve with `engine={REFERENCE}`.")
        if name not in found.arrays:
            found.arrays[name] = np.empty((len(found.coords), *values.shape[1:]), np.float32)
        found.arrays[name][rows] = values
    if (scores := reply.get(contract.EVIDENCE, reply.get(contract.PROBABILITIES))) is not None:
        found.top_tiles.observe(batch.pixels, scores)
    return end
