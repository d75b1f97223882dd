"""Picks the fastest engine that passes the parity gate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from siteblind._util.files import file_sha256
from siteblind.errors import ModelError
from siteblind.model.card import ModelCard
from siteblind.triton import contract
from siteblind.triton.engines import REFERENCE, engines_named
from siteblind.triton.repository import graph_path, parameter, read_config
from siteblind.types import Floats
from siteblind_deploy.engines.loading import available_engines, load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.trial import Trials

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    engine: str
    rejected: list[str]
    """These engines were wanted or tried, and could not run or failed the gate."""


def select_engine(repository: Path, choice: str | None = None) -> Selection:
    """`choice` is an engine, a runtime or `auto`; by default, what the repository was exported for."""
    backbone, graph = read_config(repository, contract.BACKBONE), graph_path(repository, contract.BACKBONE)
    choice = choice or parameter(backbone, contract.ENGINE_CHOICE_PARAMETER) or "auto"
    available, named = available_engines(graph), engines_named(choice)
    wanted = available if choice == "auto" else [spec.name for spec in named if spec.name in available]
    # A GPU's plan is made where it is served, so its failure must not take the service down.
    fallbacks = [name for name in available if name not in wanted] if any(s.exported_file for s in named) else []
    if not wanted and not fallbacks:
        raise ModelError(f"This machine cannot run {choice}; set `engine=` to one of {', '.join(available)}.")
    rejected = [] if wanted else [choice]
    if not wanted:
        log.warning("This machine cannot run %s; the next engine serves.", choice)
    trials, outputs_of = Trials(graph, input_px=backbone.input[0].dims[0]), adaptor_outputs(repository)
    reference, speeds = outputs_of(trials.of(REFERENCE).features), dict[str, float]()
    for group in (wanted, fallbacks):
        for name in group:
            try:
                trial = trials.of(name)
                if fault := parity_fault(outputs_of(trial.features), reference):
                    raise ModelError(f"{name} fails the parity gate ({fault})")
                speeds[name] = trial.tiles_per_second
            except ModelError as error:
                log.warning("%s; leaving it out.", error)
                rejected.append(name)
        if speeds:
            return Selection(max(speeds, key=speeds.__getitem__), rejected)
    raise ModelError(f"No engine for `{choice}` passes the parity gate; try `engine=auto`, or export again.")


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
