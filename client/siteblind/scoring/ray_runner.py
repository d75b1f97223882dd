"""The `Runner` of a Ray cluster: it hands each request to the `LocalRunner` of the node with the most room."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from siteblind.errors import ServerError, SiteblindError
from siteblind.scoring.local_runner import open_local_runner
from siteblind.scoring.runner import SLIDES_PER_MACHINE, Runner, RunnerSettings, RunOutputs, RunRequest, Steps
from siteblind.triton.version import ModelVersion

log = logging.getLogger(__name__)

CORES_PER_SLIDE = 4


class RayRunner(Runner):
    def __init__(self, settings: RunnerSettings) -> None:
        if (address := settings.ray) == "local":  # Ray would start a cluster that listens on every interface.
            raise SiteblindError("`ray=` takes the address of a running cluster; start one with `ray start --head`.")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError, RayError) as error:
            raise SiteblindError(f"Cannot join the Ray cluster at {address} ({error}); see `ray status`.") from error
        self._lock = threading.Lock()
        self._version: ModelVersion | None = None
        self._places: dict[Any, int] = {}
        """This says how many more slides each node has room for."""
        for node in ray.nodes():
            if node["Alive"] and (cores := node["Resources"].get("CPU")):
                self._add(node["NodeID"], max(SLIDES_PER_MACHINE, int(cores) // CORES_PER_SLIDE))
        self.slides_at_once = sum(self._places.values())
        self._open(settings)

    def version(self) -> ModelVersion:
        """The same node is asked each time, so that a rollout does not make the answer flicker."""
        while True:
            with self._node(lambda nodes: nodes[0]) as node:
                version: ModelVersion = _answer(node.version.remote())
                break
        with self._lock:
            if version != self._version:
                version.mark_in_use(self._version)
                self._version = version
        return version

    def steps(self, request: RunRequest) -> Steps:
        """If the node is lost, the request starts over on another."""
        while True:
            with self._node(lambda nodes: max(nodes, key=self._places.__getitem__)) as node:
                run, step = _answer(node.start.remote(request)), (0, 0)
                while isinstance(step, tuple):
                    yield (step := _answer(node.advance.remote(run)))
                return

    def close(self) -> None:
        with suppress(RayError):
            ray.get([node.close.remote() for node in self._places], timeout=30)
        ray.shutdown()

    def _add(self, node_id: str, places: int) -> None:
        here = NodeAffinitySchedulingStrategy(node_id, soft=False)
        # No GPU is reserved, but a Triton on the node must still see them.
        visible = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
        options = {"num_cpus": 0, "max_concurrency": 2 * places, "scheduling_strategy": here, "runtime_env": visible}
        self._places[ray.remote(**options)(_Node).remote()] = places

    def _open(self, settings: RunnerSettings) -> None:
        """Open every node on the engine that the first chooses, so that no result depends on its node."""
        if not self._places:
            raise SiteblindError("The Ray cluster has no node with a CPU; add one.")
        first, *others = self._places
        try:
            engine = _answer(first.open.remote(settings, None))
            for opening in [node.open.remote(settings, engine) for node in others]:
                _answer(opening)
        except RayError as error:
            raise ServerError(
                "A node of the Ray cluster cannot run siteblind; install this release on each."
            ) from error

    @contextmanager
    def _node(self, choose: Callable[[list[Any]], Any]) -> Iterator[Any]:
        """Hold a place on a node. If the node is lost meanwhile, it is forgotten and the block ends without error."""
        with self._lock:
            if not self._places:
                raise ServerError("Every node of the Ray cluster was lost; run this again to go on.")
            node = choose(list(self._places))
            self._places[node] -= 1
        try:
            yield node
        except RayActorError:
            with self._lock:
                if self._places.pop(node, None) is not None:
                    log.warning("A node of the Ray cluster was lost; the others take its slides.")
        finally:
            with self._lock:
                if node in self._places:
                    self._places[node] += 1


class _Node:
    """The Ray actor that holds one node's `LocalRunner`. It is asked for each step, as Ray Client cannot stream."""

    def open(self, settings: RunnerSettings, engine: str | None) -> str:
        self._opened, self._runs = ExitStack(), dict[int, Steps]()
        self._runner = self._opened.enter_context(open_local_runner(settings, engine))
        return self.version().backbone.engine

    def version(self) -> ModelVersion:
        return self._runner.version()

    def start(self, request: RunRequest) -> int:
        steps = self._runner.steps(request)
        self._runs[id(steps)] = steps
        return id(steps)

    def advance(self, run: int) -> tuple[int, int] | RunOutputs:
        steps = self._runs.pop(run)
        if isinstance(step := next(steps), tuple):
            self._runs[run] = steps
        return step

    def close(self) -> None:
        self._opened.close()


def _answer(reference: Any) -> Any:
    """Wait for a node's answer. Our own errors lose Ray's traceback, which would end up in a slide's record."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, SiteblindError):
            raise error.cause from None
        raise
