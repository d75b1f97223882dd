"""Picks the fastest engine that passes the parity gate."""

import logging
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from siteblind._util.cache import cached_folder, whole_cached_folder
from siteblind._util.files import file_sha256, short_digest
from siteblind.errors import ModelError
from siteblind.model.card import ModelCard, Tiling
from siteblind.scoring.runner import Sample
from siteblind.triton import contract
from siteblind.triton.engines import ENGINES, REFERENCE, EngineSpec, engines_named
from siteblind.triton.repository import graph_path, parameter, read_config
from siteblind.types import Floats, Pixels
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.tissue import FEWEST_TILES, sample_tiles
from siteblind_deploy.engines.trial import Trials

log = logging.getLogger(__name__)

GPU_VARIABLE = "SITEBLIND_NEEDS_GPU"
"""Where this is set, as in the GPU image, a CPU serves only if it is asked for by name."""
TO_USE_THE_CPU = "check the driver and the container's access to the GPU, or serve on the CPU with `engine=cpu`"
USUAL_TILING = Tiling(mpp=0.5, tile_px=256)
PASSED = "passed"
LEAST_BYTES = 64 * 2**20
"""On fewer bytes of slides, a quantised engine would not win back the time of a trial that serves only this run."""


@dataclass(frozen=True)
class Selection:
    engine: str
    rejected: list[str]
    """These engines were wanted or tried, and could not run or failed the gate."""


class Gate:
    """Judges the engines of one repository. `samples` are the user's files, on which a quantised one is tried."""

    def __init__(self, repository: Path, samples: Sequence[Sample] = ()) -> None:
        self.graph, self._samples = graph_path(repository, contract.BACKBONE), samples
        self._input_px = read_config(repository, contract.BACKBONE).input[0].dims[0]
        self._card = served_card(repository) if (repository / contract.ENSEMBLE).exists() else None
        self._trials, self._outputs_of = Trials(self.graph, self._input_px), adaptor_outputs(repository)
        self._reference = self._outputs_of(self._trials.of(REFERENCE))

    def fault_on(self, engine: str, tiles: Pixels | None = None) -> str | None:
        """Say how the engine fails the gate on these tiles, by default on drawn ones, or return None if it passes."""
        reference = self._reference if tiles is None else self._outputs_of(self._trials.on(REFERENCE, tiles))
        features = self._trials.of(engine) if tiles is None else self._trials.on(engine, tiles)
        return parity_fault(self._outputs_of(features), reference)

    def may_be_proved(self, engine: str) -> bool:
        if self._verdict(engine) is not None:
            return True
        files = (each for sample in self._samples for each in (sample.path, *sample.path.glob("*")) if each.is_file())
        return any(total >= (LEAST_BYTES if self._card else 0) for total in accumulate(map(os.path.getsize, files)))

    def passes_on_tissue(self, engine: str) -> bool:
        """Tell whether the engine passes on real tiles, trying it now if need be. Only the verdict is kept.

        An adaptor magnifies errors more on one tissue than on another, so with one, a pass holds for this run alone.
        """
        if self._verdict(engine) is not None or len(tiles := self.tissue()) < FEWEST_TILES:
            return bool(self._verdict(engine))
        fault = self.fault_on(engine, tiles)
        log.info(
            "On your tiles, %s %s.", engine, f"fails the parity gate ({fault})" if fault else "passes the parity gate"
        )
        if fault or not self._card:
            name = "failed" if fault else PASSED
            cached_folder("verdicts", self._key(engine), lambda folder: (folder / name).touch())
        return not fault

    def tissue(self, explain: bool = False) -> Pixels:
        return sample_tiles(self._samples, (self._card and self._card.tiling) or USUAL_TILING, self._input_px, explain)

    def _verdict(self, engine: str) -> bool | None:
        if engine.endswith("int8") and (self.graph.parent / contract.INT8_FILE).exists():  # `calibrate` has passed it.
            return True
        folder = whole_cached_folder("verdicts", self._key(engine))
        return (folder / PASSED).exists() if folder else None

    def _key(self, engine: str) -> str:
        return short_digest(self._trials.key, engine, self._card and self._card.adaptor_sha256)


def select_engine(
    repository: Path, choice: str | None = None, samples: Sequence[Sample] = (), failed: Collection[str] = ()
) -> Selection:
    """`choice` is an engine, a runtime, a device or `auto`; by default, what the repository was exported for.

    A quantised engine must pass on real tissue too, unless it is named. The `failed` engines are passed over.
    """
    choice = choice or parameter(read_config(repository, contract.BACKBONE), contract.ENGINE_CHOICE_PARAMETER) or "auto"
    candidates, rejected = _candidates(choice)
    gate = Gate(repository, samples)
    for spec in (each for each in candidates if each.name not in failed):
        is_optional = spec.is_quantised and spec.name != choice
        if is_optional and not gate.may_be_proved(spec.name):
            continue
        try:
            if fault := gate.fault_on(spec.name):
                raise ModelError(f"{spec.name} fails the parity gate ({fault})")
            if not is_optional or gate.passes_on_tissue(spec.name):
                return Selection(spec.name, [*rejected, *failed])
        except ModelError as error:
            if not is_optional:  # Many models are too sensitive for a quantised engine, and that is no fault.
                log.warning("%s; leaving it out.", error)
                rejected.append(spec.name)
    remedy = TO_USE_THE_CPU if all(each.on_gpu for each in candidates) else "try `engine=auto`, or export again"
    raise ModelError(f"No engine for `{choice}` runs and passes the parity gate; {remedy}.")


def _candidates(choice: str) -> tuple[list[EngineSpec], list[str]]:
    """Return the engines to try in order, and the choice if it cannot run here."""
    named, names = engines_named(choice), available_engines()
    needs_gpu = choice == "gpu" or (bool(os.environ.get(GPU_VARIABLE)) and any(spec.on_gpu for spec in named))
    available = [spec for spec in ENGINES if spec.name in names and (spec.on_gpu or not needs_gpu)]
    wanted = [spec for spec in named if spec in available]
    # A GPU's plan is made where it is served, so its failure must not take the service down.
    fallbacks = [spec for spec in available if spec not in wanted] if any(s.exported_file for s in named) else []
    if needs_gpu and not (wanted or fallbacks):
        raise ModelError(f"This server is meant for a GPU, and finds none that it can use; {TO_USE_THE_CPU}.")
    if not (wanted or fallbacks):
        raise ModelError(f"This machine cannot run {choice}; set `engine=` to one of {', '.join(names)}.")
    if not wanted:
        log.warning("This machine cannot run %s; the next engine serves.", choice)
    return [*wanted, *fallbacks], [] if wanted else [choice]


def adaptor_outputs(repository: Path) -> Callable[[Floats], dict[str, Floats]]:
    """Return a function from features to all outputs, so that the gate judges what users receive."""
    if not (repository / contract.ENSEMBLE).exists():
        return lambda features: {contract.FEATURES: features}
    graph = graph_path(repository, contract.ADAPTOR)
    if served_card(repository).adaptor_sha256 != file_sha256(graph):
        raise ModelError(f"{graph} is not the adaptor that the model card describes; export the model again.")
    adaptor = load_engine(REFERENCE, graph)
    return lambda features: {contract.FEATURES: features, **adaptor.run(features)}


def served_card(repository: Path) -> ModelCard:
    text = parameter(read_config(repository, contract.ENSEMBLE), contract.CARD_PARAMETER) or ""
    return ModelCard.parse(text, f"The model card in {repository}", ModelError)
