"""The one way from a slide to a model's outputs. `score`, `embed` and the gateway all send their slides through it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from siteblind import metrics
from siteblind._util.tls import Tls
from siteblind.scoring.top_tiles import TopTiles
from siteblind.status import Status
from siteblind.tiler.job import PatchJob, Survey, TilingJob
from siteblind.triton import contract
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Integers, Progress, ignore_progress

SLIDES_PER_MACHINE = 2
"""With two slides under way, the engine has tiles of one while the other is opened or written."""


class StartedTriton(Protocol):
    address: str
    engine: str
    stopped: Future[None]
    """This gets a `ServerStoppedError` once the server is gone for good."""


class Sample(NamedTuple):
    """One of the run's own files, on whose tiles a Triton that is being started may try a faster engine."""

    path: Path
    mpp: float | None = None
    scene: int | None = None
    is_patch: bool = False


class TritonStarter(Protocol):
    """Describes a Triton to start for the length of a run. `siteblind_deploy` implements this as `OwnTriton`."""

    def start(
        self, engine: str | None = None, samples: Sequence[Sample] = ()
    ) -> AbstractContextManager[StartedTriton]: ...


@dataclass(frozen=True)
class RunnerSettings:
    servers: Sequence[str] | TritonStarter
    """Without the addresses of running servers, each machine that works starts a Triton of its own."""
    tls: Tls | None = None
    wait_s: float = contract.WAIT_S
    ray: str | None = None
    samples: Sequence[Sample] = ()


@dataclass(frozen=True)
class RunRequest:
    """Asks for the tiles of `job` to be sent to `model`, on servers that all have `version`."""

    job: TilingJob | PatchJob
    version: ModelVersion
    model: str
    outputs: Sequence[str]
    site: int | None = None
    """This is the number of a hospital profile, for a model that has profiles."""
    sample: int = 0
    """The raw features of at most this many tiles are kept as well, evenly spread."""


@dataclass
class RunOutputs:
    """Each of `arrays` has one row for each of `coords`. Patches have no survey, and only they have `errors`."""

    survey: Survey | None
    coords: Integers
    arrays: dict[str, Floats] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    hues: Counter[str] = field(default_factory=Counter)
    errors: dict[int, str] = field(default_factory=dict)
    sample: list[Floats] = field(default_factory=list)
    tissue_scored: float = 0.0
    top_tiles: TopTiles = field(default_factory=TopTiles)
    seconds: dict[str, float] = field(default_factory=dict)


type Steps = Generator[tuple[int, int] | RunOutputs]
"""A run yields the tiles done and their total as it goes, and then its outputs."""


class Runner(ABC):
    """Carries out requests, from any number of threads. Only data passes in and out, so the work can be remote."""

    slides_at_once = SLIDES_PER_MACHINE

    @abstractmethod
    def version(self) -> ModelVersion:
        """Return the version of the model that new work should use."""

    @abstractmethod
    def steps(self, request: RunRequest) -> Steps: ...

    @abstractmethod
    def close(self) -> None: ...

    def run(self, request: RunRequest, progress: Progress = ignore_progress) -> RunOutputs:
        with closing(self.steps(request)) as steps:
            while isinstance(step := next(steps), tuple):
                progress(*step)
        for outcome, count in {Status.SCORED: len(step.coords), **step.dropped}.items():
            metrics.TILES.labels(outcome).inc(count)
        for stage, seconds in step.seconds.items():
            metrics.STAGES.labels(stage).observe(seconds)
        return step
