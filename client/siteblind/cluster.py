"""Spreads slides over the nodes of a Ray cluster, with a `Station` on each."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeAlias

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from siteblind import metrics
from siteblind.aliases import Progress, ignore_progress
from siteblind.errors import ServerError, SiteblindError
from siteblind.station import Result, Station
from siteblind.triton.served import Served

log = logging.getLogger(__name__)

Opener: TypeAlias = Callable[[str | None], AbstractContextManager[Station]]
"""Runs on a node. If it starts a Triton there, it is told the engine, once the first node has chosen that."""
CORES_PER_SLIDE = 4


class Cluster:
    def __init__(self, address: str, opener: Opener) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError, RayError) as error:
            raise SiteblindError(f"Cannot join the Ray cluster at {address} ({error}); see `ray status`.") from error
        self._lock = threading.Lock()
        self._version: Served | None = None
        self._places: dict[Any, int] = {}
        """How many more slides each node has room for."""
        for node in ray.nodes():
            if node["Alive"] and (cores := node["Resources"].get("CPU")):
                self._add(node["NodeID"], max(Station.slides_at_once, int(cores) // CORES_PER_SLIDE))
        self.slides_at_once = sum(self._places.values())
        self._open(opener)

    def served(self) -> Served:
        """The same node is asked each time, so that a rollout does not make the answer flicker."""
        version = self._on_a_node(lambda station, _: station.served(), lambda nodes: nodes[0])
        with self._lock:
            if version != self._version:
                metrics.mark_version(version, self._version)
                self._version = version
        return version

    def call(self, work: Callable[[Station, Progress], Result], progress: Progress = ignore_progress) -> Result:
        return self._on_a_node(work, lambda nodes: max(nodes, key=self._places.__getitem__))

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

    def _open(self, opener: Opener) -> None:
        """All on one engine, so that no result depends on the node that made it."""
        if not self._places:
            raise SiteblindError("The Ray cluster has no node with a CPU; add one.")
        first, *others = self._places
        try:
            engine = _answer(first.open.remote(opener, None))
            for opening in [node.open.remote(opener, engine) for node in others]:
                _answer(opening)
        except RayError as error:
            raise ServerError(
                "A node of the Ray cluster cannot run siteblind; install this release on each."
            ) from error

    def _on_a_node(self, work: Callable[[Station, Progress], Result], choose: Callable[[list[Any]], Any]) -> Result:
        while True:
            with self._lock:
                if not self._places:
                    raise ServerError("Every node of the Ray cluster was lost; run this again to go on.")
                node = choose(list(self._places))
                self._places[node] -= 1
            try:
                result: Result = _answer(node.call.remote(work))
            except RayActorError:
                with self._lock:
                    if self._places.pop(node, None) is not None:
                        log.warning("A node of the Ray cluster was lost; the others take its slides.")
            else:
                return result
            finally:
                with self._lock:
                    if node in self._places:
                        self._places[node] += 1


class _Node:
    def __init__(self) -> None:
        self._opened = ExitStack()

    def open(self, opener: Opener, engine: str | None) -> str:
        self._station = self._opened.enter_context(opener(engine))
        return self._station.served().backbone.engine

    def call(self, work: Callable[[Station, Progress], Result]) -> Result:
        return self._station.call(work)

    def close(self) -> None:
        self._opened.close()


def _answer(reference: Any) -> Any:
    """Our own errors come without Ray's traceback, which would end up in a slide's record."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, SiteblindError):
            raise error.cause from None
        raise
